import { spawnSync } from 'node:child_process';
import { existsSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SHIM_FILE } from '../../host/control.js';
import { createRoot } from '../../host/daemon/root.js';
import { describeTightLimits, LIMIT_ADVICE, limitInTheWay } from '../../host/daemon-limits.js';
import { fetchSnapshot } from '../../host/launcher/connection.js';
import { needsPort } from '../../host/launcher/run.js';
import { interfaceFor } from '../../links/netdev.js';
import { UdpLink } from '../../links/udp.js';
import type { Gid } from '../../model/gid.js';
import { builtFile, errorCodeOf } from '../../os/addon.js';
import { hardLimits } from '../../os/limits.js';
import { loadLibrary } from '../../providers/system/foreign.js';
import { largestMtuOn, ROCE_PORT } from '../../wire/ip.js';
import { ok, problem, type Verdict, warning } from './verdict.js';

/** The link keeps no more than this in flight. */
const ENOUGH_BUFFER_BYTES = 2 << 20;
const TRIAL_MS = 60_000;
const OTHER_ADDRESS = 'choose another with --address, such as 127.0.0.2';

export const examineShim = (): Verdict =>
  existsSync(builtFile(SHIM_FILE))
    ? ok(builtFile(SHIM_FILE))
    : problem(`${builtFile(SHIM_FILE)} is missing`, 'run `npm run build` in the clone');

export function examineTemporaryFolder(): Verdict {
  try {
    const { path, passedOver } = createRoot(() => {});
    rmSync(path, { recursive: true });
    return ok(`${dirname(path)} is writable${passedOver.length > 0 ? ` (passed over ${passedOver.join('; ')})` : ''}`);
  } catch (error) {
    return problem((error as Error).message, 'set TMPDIR to one that can be written');
  }
}

export function examineLimits(): Verdict {
  const [inTheWay, tight] = [limitInTheWay(), describeTightLimits(hardLimits())];
  if (inTheWay) return problem(inTheWay, LIMIT_ADVICE);
  if (tight)
    return warning(`${tight}, also for a daemon that starts here and for the runs that share it`, LIMIT_ADVICE);
  return ok('no resource limit is tight');
}

function loads(file: string): boolean {
  try {
    loadLibrary(file, '', {});
    return true;
  } catch {
    return false;
  }
}

export const examineVerbsLibrary = (): Verdict =>
  loads('libibverbs.so.1')
    ? ok('libibverbs.so.1 loads')
    : problem(
        'libibverbs.so.1 does not load',
        'apt-get install libibverbs1 ibverbs-providers, or dnf install libibverbs',
      );

export const examineConnectionLibrary = (): Verdict =>
  loads('librdmacm.so.1')
    ? ok('librdmacm.so.1 loads')
    : warning(
        'librdmacm.so.1 does not load; programs that use the connection manager need it',
        'apt-get install librdmacm1, or dnf install librdmacm',
      );

export function examineAddress(address: Gid): Verdict {
  try {
    const { name, mtu, isUp, hasCarrier } = interfaceFor(address);
    if (!hasCarrier)
      return warning(
        `${address} is on ${name}, which ${isUp ? 'has no carrier' : 'is down'}`,
        isUp ? 'connect it, or bring its peer up' : `ip link set ${name} up`,
      );
    return ok(`${address} is on ${name}, which carries an RDMA MTU of ${largestMtuOn(mtu)}`);
  } catch (error) {
    return problem((error as Error).message, OTHER_ADDRESS);
  }
}

export async function examinePort(address: Gid): Promise<Verdict> {
  const port = `UDP port ${ROCE_PORT} of ${address}`;
  try {
    const daemon = await fetchSnapshot(address);
    if (daemon?.link === 'udp') return ok(`your daemon, process ${daemon.pid}, has ${port}`);
    new UdpLink(address).close();
    return ok(`${port} is free`);
  } catch (error) {
    if (errorCodeOf(error) !== 'EADDRINUSE') return problem((error as Error).message, OTHER_ADDRESS);
    const mend = `\`ss -ulpn sport = ${ROCE_PORT}\` names its user; if it names none, it is the kernel's: \`modprobe -r rdma_rxe\``;
    return needsPort({ addresses: [address], link: 'auto' })
      ? problem(`${port} is in use`, mend)
      : warning(`${port} is in use, so only programs on this NIC reach each other`, mend);
  }
}

export function examineBuffers(grantedBytes: number): Verdict {
  const size = `a UDP socket gets ${Math.floor(grantedBytes / 1024)} KiB of buffer`;
  return grantedBytes >= ENOUGH_BUFFER_BYTES
    ? ok(size)
    : warning(
        `${size}; RC is slower for it, and bursts of UC and UD are lost sooner`,
        'sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304',
      );
}

/** Has libibverbs open the device under a real run, to catch what the other checks miss. */
export function tryRun(addresses: readonly Gid[]): Verdict {
  const verbwire = [process.execPath, fileURLToPath(new URL('../main.js', import.meta.url))];
  const words = [
    verbwire[1],
    'run',
    ...addresses.map((address) => `--address=${address}`),
    '--',
    ...verbwire,
    'devices',
    '--json',
  ];
  const { status, stdout, stderr } = spawnSync(verbwire[0], words, { encoding: 'utf8', timeout: TRIAL_MS });
  const complaints = stderr.split('\n').filter(Boolean);
  const lookCloser = '`verbwire run --explain -- ibv_devinfo` shows more';
  if (status !== 0) return problem(['a trial run fails', ...complaints].join(': '), lookCloser);
  const { devices, problems }: { devices: { device: string | null }[]; problems: string[] } = JSON.parse(stdout);
  const opened = devices.flatMap(({ device }) => device ?? []);
  if (opened.length >= addresses.length) return ok(`libibverbs opens ${opened.join(', ')} in a trial run`);
  if (problems.length > 0) return problem([...problems, ...complaints].join('; '), lookCloser);
  return problem('libibverbs finds no provider for the device of a trial run', 'apt-get install ibverbs-providers');
}

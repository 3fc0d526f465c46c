import { checkAddresses } from '../host/devices.js';
import { surveyAll } from '../host/launcher/survey.js';
import type { Gid } from '../model/gid.js';
import { printable } from '../model/text.js';
import type { Snapshot } from '../nic/observation/snapshot.js';
import { UdpSocket } from '../os/udp.js';
import * as machine from './doctor/machine.js';
import { examineProgram } from './doctor/program.js';
import type { Verdict } from './doctor/verdict.js';
import { table } from './output.js';

type Check = { readonly name: string } & Verdict;
type RunningNic = Pick<Snapshot, 'address' | 'runsIn' | 'pid'>;

const stopsRun = ({ status }: Verdict): boolean => status === 'problem';

/** A check that depends on others is left out once one of those has failed. */
async function examine(program: string | undefined, addresses: readonly Gid[]): Promise<Check[]> {
  const verdicts: Record<string, Verdict> = {
    shim: machine.examineShim(),
    libibverbs: machine.examineVerbsLibrary(),
    librdmacm: machine.examineConnectionLibrary(),
    tmpdir: machine.examineTemporaryFolder(),
    limits: machine.examineLimits(),
    buffers: machine.examineBuffers(UdpSocket.grantedBufferBytes()),
  };
  const checks = Object.entries(verdicts).map(([name, verdict]): Check => ({ name, ...verdict }));
  for (const address of addresses) {
    const verdict = machine.examineAddress(address);
    checks.push({ name: 'address', ...verdict });
    if (!stopsRun(verdict)) checks.push({ name: 'port', ...(await machine.examinePort(address)) });
  }
  if (!checks.some(stopsRun)) checks.push({ name: 'provider', ...machine.tryRun(addresses) });
  if (program !== undefined) checks.push({ name: 'program', ...examineProgram(program) });
  return checks;
}

function render(checks: readonly Check[], nics: readonly RunningNic[]): string {
  const rows = checks.flatMap(({ status, name, detail, mend }) => [
    [status, name, printable(detail)],
    ...(mend === null ? [] : [['', '', `to mend: ${mend}`]]),
  ]);
  const problems = checks.filter(stopsRun).map(({ name }) => name);
  const summary = problems.length > 0 ? `A run would be stopped by: ${problems.join(', ')}.` : 'Nothing stops a run.';
  const running = nics.map(({ address, runsIn, pid }) => `Your NIC ${address} runs in ${runsIn} ${pid}.\n`);
  return [running.join(''), `${table(rows, 3)}\n`, summary].filter(Boolean).join('\n');
}

export async function doctor(
  program: string | undefined,
  options: { addresses: Gid[]; json?: boolean },
): Promise<void> {
  const addresses = checkAddresses(options.addresses);
  // Before the trial run adds its own.
  const nics = (await surveyAll('stat')).found.map(({ address, runsIn, pid }) => ({ address, runsIn, pid }));
  const checks = await examine(program, addresses);
  const ok = !checks.some(stopsRun);
  console.log(options.json ? JSON.stringify({ ok, checks, nics }, null, 2) : render(checks, nics));
  process.exitCode = ok ? 0 : 1;
}

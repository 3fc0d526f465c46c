/** Finds or starts the device that the virtio driver drives. */

import { randomInt } from 'node:crypto';
import { runAt, sendFaultCommand } from '../../host/launcher/live-faults.js';
import { LaunchedRun } from '../../host/launcher/run.js';
import { checkChoice, checkRange, invalid, quote, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { Provider } from '../../model/provider.js';
import { ownUid, peerOf } from '../../os/local-socket.js';
import { StreamSocket } from '../../os/stream-socket.js';
import type { NicOptions } from '../../providers/nic-options.js';
import { pin } from '../../providers/pin.js';
import { stepRunning } from '../../providers/running.js';
import type { Bus } from './driver/bus.js';
import { VirtioDriver } from './driver/driver.js';
import { findPciDevices, PciBus } from './driver/pci-bus.js';
import { attachFrontEnd, checkSocketPath } from './launcher.js';
import { USUAL_LIMITS } from './limits.js';
import { FrontEnd } from './vhost-user/front-end.js';

const PCI_ADDRESS = /^([\da-f]{4}:)?[\da-f]{2}:[\da-f]{2}\.[0-7]$/i;

/** The devices that a process starts share a NIC, away from the addresses that people choose. */
const OWN_ADDRESS = `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}`;

type Found = { bus: Bus } & Pick<Provider, 'changeFaults'>;

async function startDevice(options: NicOptions): Promise<Found> {
  const { address = OWN_ADDRESS, link = 'auto', faults, seed, capture, strict = false, explain = false } = options;
  const nic = Gid.parse(address, 'address');
  const run = await LaunchedRun.begin({
    addresses: [nic],
    link: checkChoice('link', link, ['auto', 'udp'] as const),
    fault: faults,
    seed: seed === undefined ? seed : checkRange('seed', seed, 0, 0xffffffff),
    capture,
    strict: checkChoice('strict', strict, [true, false]),
    explain: typeof explain === 'function' || checkChoice('explain', explain, [true, false]),
    warn: typeof explain === 'function' ? explain : (text) => process.stderr.write(`verbwire: ${text}\n`),
  });
  run.connection.unref();
  const [ours, theirs] = StreamSocket.pair();
  attachFrontEnd(run, theirs, USUAL_LIMITS);
  const bus = new FrontEnd(ours, () => run.connection.close());
  return { bus, changeFaults: (command) => sendFaultCommand(runAt(nic, run.id), command) };
}

/** The back end is given this process's memory, so it must be of the same user. */
function connectTo(path: string): Bus {
  checkSocketPath(path);
  let socket: StreamSocket;
  try {
    socket = StreamSocket.connect(path);
  } catch (error) {
    throw new VerbsError('ENODEV', `no \`verbwire virtio\` listens on ${path}: ${(error as Error).message}`);
  }
  const { uid } = peerOf(socket.fd);
  if (uid === ownUid()) return new FrontEnd(socket);
  socket.close();
  throw new VerbsError(
    'EACCES',
    `the back end on ${path} belongs to user ${uid}, and cannot have this process's memory`,
  );
}

function openNamed(name: string): Bus {
  if (typeof name !== 'string') throw invalid(`device is ${quote(name)}; it must be a socket's path or a PCI address`);
  if (!PCI_ADDRESS.test(name.trim())) return connectTo(name);
  const device = findPciDevices().find(({ address }) => address.endsWith(name.trim().toLowerCase()));
  if (!device) throw new VerbsError('ENODEV', `there is no virtio-rdma device at the PCI address ${name}`);
  return new PciBus(device);
}

async function findBus({ device, ...settings }: NicOptions & { device?: string }): Promise<Found> {
  const [setting] = Object.keys(settings);
  if (device !== undefined) {
    if (setting)
      throw invalid(`"${setting}" cannot be set for a device that runs already; give it to \`verbwire virtio\``);
    return { bus: openNamed(device) };
  }
  const [inGuest] = setting ? [] : findPciDevices();
  return inGuest ? { bus: new PciBus(inGuest) } : startDevice(settings);
}

export async function openVirtio(options: NicOptions & { device?: string }): Promise<Provider> {
  const { bus, changeFaults } = await findBus(options);
  try {
    return Object.assign(new VirtioDriver(bus, pin, stepRunning), { changeFaults });
  } catch (error) {
    bus.close();
    throw error;
  }
}

import type { GuestLimits } from '../../adapters/virtio/limits.js';
import type { BackEnd } from '../../adapters/virtio/vhost-user/back-end.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Run } from '../../nic/run.js';
import { peerOf } from '../../os/local-socket.js';
import { StreamSocket } from '../../os/stream-socket.js';
import type { Daemon } from './daemon.js';

/** Each takes hundreds of descriptors, and up to a terabyte of the daemon's addresses. */
const MAX_GUESTS = 32;

interface Guest {
  readonly run: Run;
  /** Of its front end. */
  readonly pid: number;
  /** Absent while the device's code is loaded, which most daemons never need. */
  backEnd?: BackEnd;
}

const guests = new Set<Guest>();

/** Gives the vhost-user front end at the other end of `fd` a virtio-rdma device, for as long as it and the run last. */
export function attachGuest(
  daemon: Daemon,
  run: Run,
  fd: number,
  limits: GuestLimits,
  warn: (text: string) => void,
): void {
  const socket = new StreamSocket(fd);
  if (guests.size === MAX_GUESTS) {
    socket.close();
    warn(`a front end was turned away: one NIC serves ${MAX_GUESTS} at most`);
    return;
  }
  const guest: Guest = { run, pid: peerOf(fd).pid };
  const runEngine = (): void => daemon.runEngine();
  const host = { nic: daemon.nic, run, limits, warn, runEngine, onClosed: () => guests.delete(guest) };
  guests.add(guest);
  import('../../adapters/virtio/vhost-user/back-end.js').then(
    ({ BackEnd }) => {
      if (guests.has(guest)) guest.backEnd = new BackEnd(socket, host);
      else socket.close();
    },
    (error: Error) => {
      warn(`the daemon cannot load the virtio device: ${error.message}`);
      guests.delete(guest);
      socket.close();
    },
  );
}

export function detachGuests(run: Run): void {
  for (const guest of guests) if (guest.run === run && guests.delete(guest)) guest.backEnd?.close();
}

export const listGuests = (): { pid: number; queuePairs: QueuePair[] }[] =>
  [...guests].map(({ pid, backEnd }) => ({ pid, queuePairs: backEnd?.device.queuePairs ?? [] }));

import { closeSync } from 'node:fs';
import type { GuestLimits } from '../../adapters/virtio/limits.js';
import { BackEnd } from '../../adapters/virtio/vhost-user/back-end.js';
import type { QueuePair } from '../../nic/queue-pair.js';
import type { Run } from '../../nic/run.js';
import { peerOf } from '../../os/local-socket.js';
import { StreamSocket } from '../../os/stream-socket.js';
import type { Daemon } from './daemon.js';

/** Each takes hundreds of descriptors, and up to a terabyte of the daemon's addresses. */
const MAX_GUESTS = 32;

const guests = new Map<BackEnd, { readonly run: Run; readonly pid: number }>();

/** Gives the vhost-user front end at the other end of `fd` a virtio-rdma device, for as long as both it and the run last. */
export function attachGuest(
  daemon: Daemon,
  run: Run,
  fd: number,
  limits: GuestLimits,
  warn: (text: string) => void,
): void {
  if (guests.size === MAX_GUESTS) {
    closeSync(fd);
    warn(`a front end was turned away: one NIC serves ${MAX_GUESTS} at most`);
    return;
  }
  const { pid } = peerOf(fd);
  const runEngine = (): void => daemon.runEngine();
  const onClosed = (): void => void guests.delete(backEnd);
  const backEnd = new BackEnd(new StreamSocket(fd), { nic: daemon.nic, run, limits, warn, runEngine, onClosed });
  guests.set(backEnd, { run, pid });
}

export function detachGuests(run: Run): void {
  for (const [backEnd, guest] of guests) if (guest.run === run) backEnd.close();
}

/** Each is known by the process of its front end. */
export const listGuests = (): { pid: number; queuePairs: QueuePair[] }[] =>
  [...guests].map(([{ device }, { pid }]) => ({ pid, queuePairs: device.queuePairs }));

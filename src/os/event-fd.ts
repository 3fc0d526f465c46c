import { readlinkSync } from 'node:fs';
import { CLOSE_ON_EXEC, closeDescriptor, NON_BLOCKING, syscall, trySyscall } from './addon.js';

const F_SETFL = 4;
const POLLIN = 1;
const ONE = BigUint64Array.of(1n);
const drained = new BigUint64Array(1);

/** Also true of the end of a pipe, which can be used in the same way. */
export const isEventFd = (fd: number): boolean =>
  /^(anon_inode:\[eventfd\]|pipe:)/.test(readlinkSync(`/proc/self/fd/${fd}`));

/** A counter by which two processes wake each other. */
export class EventFd {
  private readonly isForeign: boolean;
  readonly fd: number;

  /** Makes a new one, or takes over one that another process made. */
  constructor(foreignFd?: number) {
    this.isForeign = foreignFd !== undefined;
    this.fd = foreignFd ?? syscall('eventfd2', 0, CLOSE_ON_EXEC | NON_BLOCKING);
  }

  signal(): void {
    this.transfer('write', ONE);
  }

  /** False if it is a pipe that nobody can write to any more. */
  clear(): boolean {
    return this.transfer('read', drained) !== 0;
  }

  close(): void {
    closeDescriptor(this.fd);
  }

  /** Another process's eventfd shares its flags with that process, which may have made it blocking. */
  private transfer(call: 'read' | 'write', count: BigUint64Array): number {
    if (this.isForeign) trySyscall('fcntl', this.fd, F_SETFL, NON_BLOCKING);
    return trySyscall(call, this.fd, count, count.byteLength);
  }
}

/** Blocks the thread until one of `fds` can be read or has hung up, a signal comes, or the time is over. Says which can. */
export function awaitReadable(fds: readonly number[], seconds: number): boolean[] {
  const requests = Int32Array.from(fds.flatMap((fd) => [fd, POLLIN]));
  trySyscall('ppoll', requests, fds.length, BigInt64Array.of(BigInt(seconds), 0n), 0, 0);
  return fds.map((_, index) => requests[2 * index + 1] >>> 16 !== 0);
}

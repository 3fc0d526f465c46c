import { readlinkSync } from 'node:fs';
import { closeDescriptor, syscall, trySyscall } from './addon.js';
import { CLOSE_ON_EXEC, F_DUPFD_CLOEXEC, F_SETFL, NON_BLOCKING, POLLIN, POLLOUT } from './constants.js';

const ONE = BigUint64Array.of(1n);
const drained = new BigUint64Array(1);

/** The end of a pipe can be used in the same way. */
export function isEventFd(fd: number, orPipe = true): boolean {
  const name = readlinkSync(`/proc/self/fd/${fd}`);
  return name === 'anon_inode:[eventfd]' || (orPipe && name.startsWith('pipe:'));
}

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

/** A copy of a program's eventfd. Its flags stay as they are, since the program may block on it. */
export class LentEventFd {
  private readonly fd: number;

  constructor(fd: number) {
    this.fd = syscall('fcntl', fd, F_DUPFD_CLOEXEC, 0);
  }

  /** A counter that is full would block us. */
  signal(): void {
    const hasRoom = trySyscall('ppoll', Int32Array.of(this.fd, POLLOUT), 1, BigInt64Array.of(0n, 0n), 0, 0) === 1;
    if (hasRoom) trySyscall('write', this.fd, ONE, ONE.byteLength);
  }

  close(): void {
    closeDescriptor(this.fd);
  }
}

/** Blocks the thread until one of `fds` can be read or has hung up, a signal comes, or the time is over. Says which can. */
export function awaitReadable(fds: readonly number[], seconds: number): boolean[] {
  const requests = Int32Array.from(fds.flatMap((fd) => [fd, POLLIN]));
  trySyscall('ppoll', requests, fds.length, BigInt64Array.of(BigInt(seconds), 0n), 0, 0);
  return fds.map((_, index) => requests[2 * index + 1] >>> 16 !== 0);
}

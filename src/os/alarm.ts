import { closeSync } from 'node:fs';
import { syscall, trySyscall } from './addon.js';
import { CLOSE_ON_EXEC, NON_BLOCKING } from './constants.js';
import { Watcher } from './watch.js';

const CLOCK_MONOTONIC = 1;

/** Where `struct itimerspec` has the nanoseconds to the next expiry, in words. */
const NANOSECONDS_AT = 6;

/** A timer for pauses of less than a second, which unlike Node's can be shorter than a millisecond. */
export class Alarm {
  private readonly fd = syscall('timerfd_create', CLOCK_MONOTONIC, CLOSE_ON_EXEC | NON_BLOCKING);
  private readonly itimerspec = new Int32Array(8);
  private readonly watcher: Watcher;

  /** `onExpiry` returns the next pause. */
  constructor(milliseconds: number, onExpiry: () => number) {
    this.watcher = new Watcher(this.fd, () => this.start(onExpiry()));
    this.start(milliseconds);
  }

  /** Restarts the timer with a new pause. */
  start(milliseconds: number): void {
    this.itimerspec[NANOSECONDS_AT] = Math.max(1, milliseconds * 1e6);
    trySyscall('timerfd_settime', this.fd, 0, this.itimerspec, 0);
  }

  close(): void {
    this.watcher.stop();
    closeSync(this.fd);
  }
}

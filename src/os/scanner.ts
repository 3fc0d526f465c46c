import { addon } from './addon.js';
import { EventFd } from './event-fd.js';
import { Watcher } from './watch.js';

/** Calls back while one of some words of memory is not zero. A thread of the addon looks at them after each pause. */
export class Scanner {
  private readonly signal = new EventFd();
  private readonly watcher: Watcher;
  /** Negative if the process may have no more threads. It then never calls back. */
  private readonly handle: number;

  constructor(milliseconds: number, onFound: () => void) {
    this.watcher = new Watcher(this.signal.fd, () => {
      this.signal.clear();
      onFound();
    });
    this.handle = addon.scanStart(this.signal.fd, Math.round(milliseconds * 1e6));
  }

  get isRunning(): boolean {
    return this.handle > 0;
  }

  /** The earlier words may be unmapped once this returns. */
  setWords(addresses: readonly number[]): void {
    if (this.isRunning) addon.scanSet(this.handle, Float64Array.from(addresses));
  }

  close(): void {
    this.watcher.stop();
    if (this.isRunning) addon.scanStop(this.handle);
    else this.signal.close();
  }
}

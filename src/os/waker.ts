import { closeSync, constants, openSync } from 'node:fs';
import { closeDescriptor, syscall, trySyscall } from './addon.js';
import { CLOSE_ON_EXEC } from './constants.js';
import { Watcher } from './watch.js';

const wakeUps = new Uint8Array(256);

/**
 * A descriptor by which another process wakes this one. It is a pipe and no eventfd, since Linux then prefers to run
 * the woken process on the writer's core. It reads and writes both, so that a write never raises SIGPIPE.
 */
export class Waker {
  readonly fd: number;
  private readonly watcher: Watcher;

  constructor(onWake: () => void) {
    const ends = new Int32Array(2);
    syscall('pipe2', ends, CLOSE_ON_EXEC);
    try {
      this.fd = openSync(`/proc/self/fd/${ends[0]}`, constants.O_RDWR | constants.O_NONBLOCK);
    } finally {
      for (const end of ends) closeDescriptor(end);
    }
    this.watcher = new Watcher(this.fd, () => {
      trySyscall('read', this.fd, wakeUps, wakeUps.length);
      onWake();
    });
  }

  close(): void {
    this.watcher.stop();
    closeSync(this.fd);
  }
}

import { trySyscall } from './addon.js';
import { POLLIN } from './constants.js';
import { Watcher } from './watch.js';

const NO_WAIT = new BigInt64Array(2);

/** Descriptors that are served from the event loop, or on request. They do not keep the process alive. */
export class ReadinessSet {
  private readonly members = new Map<number, { watcher: Watcher; onReady: () => void }>();
  /** `struct pollfd`s: a descriptor, then the events asked for and those found, in one word. */
  private polled: Int32Array | undefined = undefined;

  /** `afterwards` follows each call from the event loop. */
  constructor(private readonly afterwards: () => void) {}

  add(fd: number, onReady: () => void): void {
    const watcher = new Watcher(fd, () => {
      onReady();
      this.afterwards();
    });
    watcher.hold(false);
    this.members.set(fd, { watcher, onReady });
    this.polled = undefined;
  }

  delete(fd: number): void {
    this.members.get(fd)?.watcher.stop();
    this.members.delete(fd);
    this.polled = undefined;
  }

  serveReady(): void {
    this.polled ??= Int32Array.from([...this.members.keys()].flatMap((fd) => [fd, POLLIN]));
    if (trySyscall('ppoll', this.polled, this.polled.length / 2, NO_WAIT, 0, 0) > 0) this.serve(this.polled);
  }

  private serve(polled: Int32Array): void {
    const ready = [...this.members].filter((_, index) => polled[2 * index + 1] >>> 16 !== 0);
    for (const [fd, member] of ready) if (this.members.get(fd) === member) member.onReady();
  }
}

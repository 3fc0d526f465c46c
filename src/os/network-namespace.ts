import { openSync } from 'node:fs';
import { syscall } from './addon.js';

const CLONE_NEWNET = 0x40000000;

/** A socket stays in the namespace that it was made in, so one thread can serve the networks of several hosts. */
export class NetworkNamespace {
  /** That of the process, as it was started. */
  static readonly own = new NetworkNamespace('self');
  private static entered = NetworkNamespace.own;
  private fd: number | undefined = undefined;

  constructor(private readonly pid: number | 'self') {}

  /** The thread's. An object that makes sockets after its constructor keeps this, and enters it then. */
  static get current(): NetworkNamespace {
    return NetworkNamespace.entered;
  }

  /** Calls `action` with the thread in this namespace. Entering another than the current one takes CAP_SYS_ADMIN. */
  enter<T>(action: () => T): T {
    const before = NetworkNamespace.entered;
    if (before === this) return action();
    // Once the thread has left it, /proc no longer shows the way back.
    before.open();
    this.join();
    try {
      return action();
    } finally {
      before.join();
    }
  }

  private open(): number {
    this.fd ??= openSync(`/proc/${this.pid}/ns/net`, 'r');
    return this.fd;
  }

  private join(): void {
    syscall('setns', this.open(), CLONE_NEWNET);
    NetworkNamespace.entered = this;
  }
}

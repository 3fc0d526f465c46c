import { Fifo } from '../../model/collections.js';
import type { Steps } from '../call.js';

const SLICE_MS = 2;

function* calling(callback: () => void): Steps {
  yield callback();
}

/** Jobs that grow with a client's size. They run in order, a slice at a time, and the engine runs in between. */
export class JobQueue {
  private readonly jobs = new Fifo<Steps>();
  private isScheduled = false;

  constructor(private readonly afterSlice: () => void) {}

  get isBusy(): boolean {
    return this.jobs.size > 0;
  }

  add(job: Steps): void {
    this.jobs.push(job);
    this.schedule();
  }

  /** Calls back once the jobs so far are done, and at once if there are none. */
  afterwards(callback: () => void): void {
    if (this.isBusy) this.add(calling(callback));
    else callback();
  }

  private schedule(): void {
    if (this.isScheduled || !this.isBusy) return;
    this.isScheduled = true;
    setImmediate(() => {
      for (const end = performance.now() + SLICE_MS; this.jobs.oldest && performance.now() < end; ) {
        if (this.jobs.oldest.next().done) this.jobs.shift();
      }
      this.isScheduled = false;
      this.schedule();
      this.afterSlice();
    });
  }
}

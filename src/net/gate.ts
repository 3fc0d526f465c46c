import { Fifo } from '../model/collections.js';

/** Lets so many jobs run at once, and starts the others in the order in which they came. */
export class Gate {
  running = 0;
  /** Called when the last job has ended. */
  onIdle: (() => void) | undefined = undefined;
  private readonly waiting = new Fifo<() => void>();

  constructor(private readonly width: number) {}

  run<T>(job: () => Promise<T>): Promise<T> {
    if (this.running < this.width) return this.start(job);
    return new Promise((resolve) => this.waiting.push(() => resolve(this.start(job))));
  }

  private async start<T>(job: () => Promise<T>): Promise<T> {
    this.running++;
    try {
      return await job();
    } finally {
      this.running--;
      this.waiting.shift()?.();
      if (this.running === 0) this.onIdle?.();
    }
  }
}

import { Fifo } from '../model/collections.js';

/** Runs at most `limit` jobs at once, and queues the others in order. */
export class Limiter {
  running = 0;
  /** Called when the last job has ended. */
  onIdle: (() => void) | undefined = undefined;
  private readonly waiting = new Fifo<() => void>();

  constructor(private readonly limit: number) {}

  run<T>(job: () => Promise<T>): Promise<T> {
    if (this.running < this.limit) return this.start(job);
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

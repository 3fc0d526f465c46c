import { randomInt } from 'node:crypto';
import { addon } from './addon.js';

/** The monotonic clock, read without allocating. */
export class SystemClock {
  private readonly reading = new Float64Array(1);

  get now(): number {
    return this.reading[0];
  }

  refresh(): void {
    addon.readClock(this.reading);
  }
}

export const secureRandom = (): number => randomInt(2 ** 32);

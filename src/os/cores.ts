import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';

const ASK_EVERY_MS = 20;

/** Whether this process can spin without keeping another from a core. */
export class Cores {
  private readonly count = availableParallelism();
  private nextAsk = 0;
  private wasOneSpare = false;

  constructor(private readonly clock: { readonly now: number }) {}

  get isOneSpare(): boolean {
    if (this.clock.now >= this.nextAsk) this.ask();
    return this.wasOneSpare;
  }

  private ask(): void {
    this.nextAsk = this.clock.now + ASK_EVERY_MS;
    this.wasOneSpare = runnableThreads() <= this.count;
  }
}

/** Of the whole machine, this one among them. */
function runnableThreads(): number {
  try {
    return Number.parseInt(readFileSync('/proc/loadavg', 'latin1').split(' ')[3], 10) || Number.POSITIVE_INFINITY;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}

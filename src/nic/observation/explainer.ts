import type { HeapTimer, Timers } from '../datapath/timers.js';

const WINDOW_MS = 1000;
const MAX_LINES_IN_WINDOW = 500;

/** A retry or a flush says the same thing thousands of times, so a line's repeats within a second are only counted. */
export class Explainer {
  private readonly repeats = new Map<string, number>();
  private leftOut = 0;
  private readonly timer: HeapTimer;

  constructor(
    timers: Timers,
    private readonly print: (line: string) => void,
  ) {
    this.timer = timers.create(() => this.flush());
  }

  say(line: string): void {
    const repeats = this.repeats.get(line);
    if (!this.timer.running) this.timer.startFromNow(WINDOW_MS);
    if (repeats !== undefined) {
      this.repeats.set(line, repeats + 1);
    } else if (this.repeats.size === MAX_LINES_IN_WINDOW) {
      this.leftOut++;
    } else {
      this.repeats.set(line, 0);
      this.print(line);
    }
  }

  flush(): void {
    this.timer.dispose();
    for (const [line, count] of this.repeats) if (count > 0) this.print(`${line} (${count} more)`);
    if (this.leftOut > 0) this.print(`${this.leftOut} further lines came within a second, and are left out`);
    this.repeats.clear();
    this.leftOut = 0;
  }
}

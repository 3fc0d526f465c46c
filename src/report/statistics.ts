import type { Row } from './row.js';
import { type Bin, MARKS, Mark, type Totals } from './view/data.js';

const MAX_BINS = 160;

/** Counts, and a timeline whose bins double in width as it grows. Only bins with a packet exist. */
export class Statistics {
  packets = 0;
  start = Number.POSITIVE_INFINITY;
  private end = Number.NEGATIVE_INFINITY;
  private bytes = 0;
  private readonly counts = MARKS.map(() => 0);
  private width = 1;
  private bins: Bin[] = [];

  add({ time, marks, fillsGap }: Row, bytes: number): void {
    const resent = marks & Mark.Resent && !fillsGap ? bytes : 0;
    this.packets++;
    this.bytes += bytes - resent;
    this.cover(time, time);
    this.pour(time, bytes - resent, resent, 0);
    if (marks) this.mark(time, marks);
  }

  /** Counts marks, also for a packet that was added earlier. */
  mark(time: number, marks: number): void {
    for (let bit = 0; marks >> bit; bit++) this.counts[bit] += (marks >> bit) & 1;
    this.pour(time, 0, 0, marks);
  }

  countOf(mark: Mark): number {
    return this.counts[31 - Math.clz32(mark)];
  }

  absorb(other: Statistics): void {
    this.packets += other.packets;
    this.bytes += other.bytes;
    for (const [bit, count] of other.counts.entries()) this.counts[bit] += count;
    this.cover(other.start, other.end);
    for (const [index, ...contents] of other.bins) this.pour(index * other.width, ...contents);
  }

  toData(): Totals {
    const { packets, bytes, counts, width, bins } = this;
    return { packets, bytes, counts, duration: Math.max(0, this.end - this.start), timeline: { width, bins } };
  }

  private cover(start: number, end: number): void {
    this.start = Math.min(this.start, start);
    this.end = Math.max(this.end, end);
    const { width, bins } = this;
    while (this.end - this.start > MAX_BINS * this.width) this.width *= 2;
    if (this.width === width) return;
    this.bins = [];
    for (const [index, ...contents] of bins) this.pour(index * width, ...contents);
  }

  private pour(time: number, fresh: number, resent: number, marks: number): void {
    const { bins } = this;
    const index = Math.floor(time / this.width);
    let at = bins.length - 1;
    while (at >= 0 && bins[at][0] > index) at--;
    if (at < 0 || bins[at][0] < index) bins.splice(++at, 0, [index, 0, 0, 0]);
    bins[at][1] += fresh;
    bins[at][2] += resent;
    bins[at][3] |= marks;
  }
}

import { type Psn, psnAdd, psnDistance } from '../wire/psn.js';

const MAX_RANGES = 128;

interface Range {
  readonly psn: Psn;
  readonly count: number;
  /** They were skipped. Others may only be older than the capture. */
  readonly isGap: boolean;
}

/** The latest PSNs that the capture has passed without showing them, and that may yet come. */
export class UnseenPsns {
  private readonly ranges: Range[] = [];

  /** The `count` PSNs before `next`. */
  add(next: Psn, count: number, isGap: boolean): void {
    if (this.ranges.length >= MAX_RANGES) this.ranges.shift();
    this.ranges.push({ psn: psnAdd(next, -count), count, isGap });
  }

  /** Returns the range that had it, if this is its first sighting. */
  take(psn: Psn): Range | undefined {
    const { ranges } = this;
    const at = ranges.findIndex((each) => psnDistance(each.psn, psn) >>> 0 < each.count);
    if (at < 0) return undefined;
    const range = ranges[at];
    const before = psnDistance(range.psn, psn);
    const rest = [
      { ...range, count: before },
      { ...range, psn: psnAdd(psn, 1), count: range.count - before - 1 },
    ];
    ranges.splice(at, 1, ...rest.filter(({ count }) => count > 0));
    if (ranges.length > MAX_RANGES) ranges.shift();
    return range;
  }
}

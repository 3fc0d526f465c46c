interface Change {
  readonly start: number;
  readonly end: number;
  readonly time: number;
}

/** When each address of a process last lost its page. Time counts the changes. */
export class ReplacedPages {
  now = 0;
  /** In order, and without overlap. */
  private readonly changes: Change[] = [];

  add(start: number, end: number): void {
    const { changes } = this;
    const first = this.firstEndingAfter(start);
    let last = first;
    while (last < changes.length && changes[last].start < end) last++;
    const before = last > first && changes[first].start < start ? [{ ...changes[first], end: start }] : [];
    const after = last > first && changes[last - 1].end > end ? [{ ...changes[last - 1], start: end }] : [];
    changes.splice(first, last - first, ...before, { start, end, time: ++this.now }, ...after);
  }

  hasChangedSince(time: number, start: number, end: number): boolean {
    const { changes } = this;
    if (time === this.now) return false;
    for (let index = this.firstEndingAfter(start); index < changes.length && changes[index].start < end; index++)
      if (changes[index].time > time) return true;
    return false;
  }

  private firstEndingAfter(address: number): number {
    let [low, high] = [0, this.changes.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.changes[middle].end > address) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

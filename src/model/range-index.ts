import type { Segment } from './mapping.js';

interface Entry<T> {
  readonly start: number;
  readonly end: number;
  readonly items: Set<T>;
}

/** Ranges that are at most `width` long, by the multiple of that at which they start. */
type Buckets<T> = Map<number, Entry<T>[]>;

const widthFor = (length: number): number => 2 ** (32 - Math.clz32(length));

/** Items by their ranges of addresses, which may overlap. A range has less than 2^32 bytes. */
export class RangeIndex<T extends Segment> {
  /** Most items go before anyone searches, so they are sorted in only then. */
  private readonly unsorted = new Set<T>();
  private readonly byWidth = new Map<number, Buckets<T>>();

  get isEmpty(): boolean {
    return this.byWidth.size === 0 && this.unsorted.size === 0;
  }

  add(item: T): void {
    this.unsorted.add(item);
  }

  delete(item: T): void {
    if (this.unsorted.delete(item)) return;
    const { address: start, length } = item;
    const [width, end] = [widthFor(length), start + length];
    const buckets = this.byWidth.get(width);
    const bucket = buckets?.get(Math.floor(start / width));
    const entry = bucket?.find((each) => each.start === start && each.end === end);
    if (!buckets || !bucket || !entry?.items.delete(item) || entry.items.size > 0) return;
    bucket.splice(bucket.indexOf(entry), 1);
    if (bucket.length === 0) buckets.delete(Math.floor(start / width));
    if (buckets.size === 0) this.byWidth.delete(width);
  }

  /** The items whose ranges share a byte with this one. */
  *overlapping(start: number, length: number): Generator<T> {
    const end = start + length;
    for (const item of this.unsorted) this.sortIn(item);
    if (this.unsorted.size > 0) this.unsorted.clear();
    for (const [width, buckets] of this.byWidth) {
      const first = Math.floor(start / width) - 1;
      const count = Math.floor((end - 1) / width) + 1 - first;
      const near = count < buckets.size ? Array.from({ length: count }, (_, at) => buckets.get(first + at)) : undefined;
      for (const bucket of near ?? buckets.values())
        for (const entry of bucket ?? []) if (entry.start < end && entry.end > start) yield* entry.items;
    }
  }

  private sortIn(item: T): void {
    const { address: start, length } = item;
    const [width, end] = [widthFor(length), start + length];
    const buckets: Buckets<T> = this.byWidth.get(width) ?? new Map();
    const bucket = buckets.get(Math.floor(start / width)) ?? [];
    const entry = bucket.find((each) => each.start === start && each.end === end);
    if (entry) entry.items.add(item);
    else bucket.push({ start, end, items: new Set<T>().add(item) });
    this.byWidth.set(width, buckets.set(Math.floor(start / width), bucket));
  }
}

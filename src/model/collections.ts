/** First in, first out. Unlike an array, it allocates only to grow past its largest size so far. */
export class Fifo<T> {
  private slots = new Array<T | undefined>(4).fill(undefined);
  private first = 0;
  size = 0;

  get oldest(): T | undefined {
    return this.slots[this.first];
  }

  push(item: T): void {
    if (this.size === this.slots.length) this.grow();
    this.slots[(this.first + this.size++) & (this.slots.length - 1)] = item;
  }

  shift(): T | undefined {
    if (this.size === 0) return undefined;
    const item = this.slots[this.first];
    this.slots[this.first] = undefined;
    this.first = (this.first + 1) & (this.slots.length - 1);
    this.size--;
    return item;
  }

  private grow(): void {
    const { slots, first } = this;
    this.slots = [...slots.slice(first), ...slots.slice(0, first), ...slots.map(() => undefined)];
    this.first = 0;
  }
}

/** An empty array starts as one of integers, and code that V8 has compiled for others is discarded when it meets one. */
export const listOfObjects = <T>(): T[] => [undefined as T].slice(1);

/** Records that are handed out in order and taken back all at once. */
export class Batch<T> {
  readonly items = listOfObjects<T>();
  count = 0;

  constructor(private readonly make: () => T) {}

  add(): T {
    if (this.count === this.items.length) this.items.push(this.make());
    return this.items[this.count++];
  }
}

/** Records that are handed out and taken back one by one. */
export class Pool<T extends { next: T | undefined }> {
  private free: T | undefined = undefined;

  constructor(private readonly make: () => T) {}

  take(): T {
    const item = this.free ?? this.make();
    this.free = item.next;
    item.next = undefined;
    return item;
  }

  give(item: T): void {
    item.next = this.free;
    this.free = item;
  }
}

/** Hands out the numbers of a range in turn, so that a freed one stays unused for as long as possible. */
export class NumberTable<T> {
  private readonly entries = new Map<number, T>();
  private readonly reserved = new Set<number>();
  private next: number;
  private nextLow: number;

  constructor(
    private readonly first: number,
    private readonly last: number,
  ) {
    this.next = first;
    this.nextLow = first;
  }

  /** The number leaves `remainder` when divided by `alignment`. The caller's quota keeps the range from filling. */
  add(entry: T, alignment = 1, remainder = 0): number {
    const number = this.nextFree(alignment, remainder);
    this.entries.set(number, entry);
    return number;
  }

  /** For fields that are too narrow for the whole range: a free number up to `last`, for `addAs`. These too go in turn. */
  findFreeUpTo(last: number): number | undefined {
    for (let left = last - this.first; left >= 0; left--) {
      if (this.nextLow > last) this.nextLow = this.first;
      if (!this.entries.has(this.nextLow) && !this.reserved.has(this.nextLow)) return this.nextLow;
      this.nextLow++;
    }
    return undefined;
  }

  addAs(number: number, entry: T): number {
    this.entries.set(number, entry);
    this.nextLow = number + 1;
    return number;
  }

  /** A number that no entry gets until `release`. */
  reserve(): number {
    const number = this.nextFree(1, 0);
    this.reserved.add(number);
    return number;
  }

  release(number: number): void {
    this.reserved.delete(number);
  }

  get(number: number): T | undefined {
    return this.entries.get(number);
  }

  delete(number: number): void {
    this.entries.delete(number);
  }

  values(): Iterable<T> {
    return this.entries.values();
  }

  private nextFree(alignment: number, remainder: number): number {
    for (;;) {
      const number = this.next;
      this.next = number === this.last ? this.first : number + 1;
      if (number % alignment === remainder && !this.entries.has(number) && !this.reserved.has(number)) return number;
    }
  }
}

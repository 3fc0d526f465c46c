const WAYS = 8;

/** A cache of fixed size, by hashed keys. A new entry takes the place of the oldest in its set. */
export class Cache<Value> {
  private readonly keys: Float64Array;
  private readonly values: (Value | undefined)[];
  private readonly oldest: Uint8Array;

  /** `capacity` is a power of two. */
  constructor(capacity: number) {
    this.keys = new Float64Array(capacity).fill(-1);
    this.values = new Array(capacity).fill(undefined);
    this.oldest = new Uint8Array(capacity / WAYS);
  }

  get(key: number): Value | undefined {
    const slot = this.slotOf(key);
    return slot < 0 ? undefined : this.values[slot];
  }

  set(key: number, value: Value): void {
    const set = key & (this.oldest.length - 1);
    let slot = this.slotOf(key);
    if (slot < 0) slot = set * WAYS + (this.oldest[set]++ % WAYS);
    this.keys[slot] = key;
    this.values[slot] = value;
  }

  private slotOf(key: number): number {
    const first = (key & (this.oldest.length - 1)) * WAYS;
    for (let slot = first; slot < first + WAYS; slot++) if (this.keys[slot] === key) return slot;
    return -1;
  }
}

/** A map that remembers at least its `capacity` latest entries, and at most twice as many. */
export class Recent<Value> {
  private young = new Map<string, Value>();
  private old = new Map<string, Value>();

  constructor(private readonly capacity: number) {}

  get(key: string): Value | undefined {
    return this.young.get(key) ?? this.old.get(key);
  }

  set(key: string, value: Value): void {
    if (this.young.size === this.capacity) [this.old, this.young] = [this.young, new Map()];
    this.young.set(key, value);
  }
}

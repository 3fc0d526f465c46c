import { LITTLE } from '../entries.js';
import { passesEvent, RING_QUIET, type RingParts, RingWord, UsedAt, usedEntryAt, wrap } from '../layout.js';
import type { Chain } from './chain.js';
import type { GuestMemory } from './guest-memory.js';

/** The memory of a virtqueue that runs. */
export class Rings {
  readonly descriptors: DataView;
  readonly available: Uint16Array;
  readonly used: Uint16Array;
  readonly usedEntries: DataView;

  constructor(
    parts: RingParts<ArrayBuffer>,
    readonly size: number,
    readonly hasEventIndex: boolean,
    readonly interrupt: () => void,
  ) {
    this.descriptors = new DataView(parts.descriptors);
    this.available = new Uint16Array(parts.available);
    this.used = new Uint16Array(parts.used);
    this.usedEntries = new DataView(parts.used);
  }

  headAt(index: number): number {
    return this.available[RingWord.Entries + (index & (this.size - 1))];
  }
}

/** The device's side of a split virtqueue. One that is stopped or broken looks empty. */
export class Virtqueue {
  /** Set by the object that the queue belongs to. */
  onKick: (() => void) | undefined = undefined;
  rings: Rings | undefined = undefined;
  nextAvailable = 0;
  private nextUsed = 0;
  /** The newest used entries, which the driver must not see yet. */
  private withheld = 0;
  private published = 0;
  /** Of the used entry that was put last, or 0. */
  private lastLength = 0;
  private isNew = true;
  private isBroken = false;

  constructor(
    private readonly memory: GuestMemory,
    private readonly onBroken: (why: string) => void,
  ) {}

  /** A queue that starts at the index where it stopped keeps the buffers that it holds. At any other it starts afresh. */
  start(rings: Rings, base: number): void {
    this.rings = rings;
    if (base !== this.nextAvailable || this.isNew) {
      this.nextUsed = this.published = rings.used[RingWord.Index];
      this.withheld = 0;
    }
    this.nextAvailable = base;
    this.isNew = false;
  }

  /** Whether it goes on where it stopped. At index 0, a new ring differs from one that has wrapped by its empty entries. */
  isResumedBy({ used, usedEntries, size }: Rings, base: number): boolean {
    if (base !== this.nextAvailable) return false;
    if (base !== 0) return true;
    const length = usedEntries.getUint32(usedEntryAt(wrap(this.nextUsed - 1), size) + UsedAt.Length, LITTLE);
    return length > 0 && length === this.lastLength && used[RingWord.Index] === this.published;
  }

  /** Forgets the queue's owner and state when the whole device is reset. No buffer is returned to the driver. */
  reset(): void {
    this.onKick = undefined;
    this.withheld = 0;
    this.lastLength = 0;
    this.isNew = this.rings === undefined;
    this.isBroken = false;
  }

  /** 0 while it is stopped. */
  get size(): number {
    return this.rings?.size ?? 0;
  }

  get isLive(): boolean {
    return this.liveRings !== undefined;
  }

  /** How many buffers wait, as far as a ring can hold them. */
  get unread(): number {
    const { rings } = this;
    return rings ? Math.min(rings.size, wrap(Atomics.load(rings.available, RingWord.Index) - this.nextAvailable)) : 0;
  }

  /** The driver need not kick again before `take` has found the queue empty. */
  suppressKicks(): void {
    const rings = this.liveRings;
    if (rings && !rings.hasEventIndex) rings.used[RingWord.Flags] = RING_QUIET;
  }

  take(chain: Chain): boolean {
    const rings = this.liveRings;
    if (!rings) return false;
    let end = Atomics.load(rings.available, RingWord.Index);
    if (end === this.nextAvailable) {
      // A buffer that comes just before we ask for kicks brings none, so look again afterwards.
      if (rings.hasEventIndex) Atomics.store(rings.used, rings.used.length - 1, end);
      else Atomics.store(rings.used, RingWord.Flags, 0);
      end = Atomics.load(rings.available, RingWord.Index);
      if (end === this.nextAvailable) return false;
    }
    if (wrap(end - this.nextAvailable) > rings.size || wrap(end - this.published) > rings.size) {
      return this.break(
        `the available index has moved from ${this.nextAvailable} to ${end}, in a ring of ${rings.size}`,
      );
    }
    const head = rings.headAt(this.nextAvailable);
    this.nextAvailable = wrap(this.nextAvailable + 1);
    return this.load(chain, head);
  }

  /** Finds the chain that `take` would, and changes nothing. */
  peek(chain: Chain): boolean {
    const { rings, memory } = this;
    if (!rings || !memory.isReachable || this.unread === 0) return false;
    return chain.load(memory, rings.descriptors, rings.size, rings.headAt(this.nextAvailable)) === undefined;
  }

  /** Finds again the buffers of a chain that was taken earlier. */
  load(chain: Chain, head: number): boolean {
    const rings = this.liveRings;
    if (!rings) return false;
    const problem = chain.load(this.memory, rings.descriptors, rings.size, head);
    return problem === undefined || this.break(problem);
  }

  /** Gives back a chain that was just taken or loaded, with the number of bytes written to it. */
  put(chain: Chain, length: number): void {
    const { usedEntries, size } = this.rings as Rings;
    const at = usedEntryAt(this.nextUsed, size);
    usedEntries.setUint32(at + UsedAt.Head, chain.head, LITTLE);
    usedEntries.setUint32(at + UsedAt.Length, length, LITTLE);
    this.lastLength = length;
    this.nextUsed = wrap(this.nextUsed + 1);
  }

  /** Keeps the entry that was put last from the driver, until `release` has come to it. */
  withhold(): void {
    this.withheld++;
  }

  release(): void {
    if (this.withheld > 0) this.withheld--;
  }

  /** Shows the driver what was put, and interrupts it if it wants that. */
  publish(): void {
    const rings = this.liveRings;
    const before = this.published;
    const now = wrap(this.nextUsed - this.withheld);
    if (!rings || now === before) return;
    const { available, used } = rings;
    this.published = now;
    Atomics.store(used, RingWord.Index, now);
    const isWanted = rings.hasEventIndex
      ? passesEvent(Atomics.load(available, available.length - 1), before, now)
      : !(Atomics.load(available, RingWord.Flags) & RING_QUIET);
    if (isWanted) rings.interrupt();
  }

  /** Gives back every buffer, untouched. */
  discard(chain: Chain): void {
    this.withheld = 0;
    while (this.take(chain)) this.put(chain, 0);
    this.publish();
  }

  break(why: string): false {
    this.isBroken = true;
    this.onBroken(why);
    return false;
  }

  private get liveRings(): Rings | undefined {
    if (this.isBroken || !this.memory.isOpen) return undefined;
    if (this.memory.isIntact) return this.rings;
    this.break("the file of the guest's RAM was shrunk");
    return undefined;
  }
}

import { TWO_TO_32 } from '../../../model/work.js';
import { LITTLE } from '../entries.js';
import {
  DescriptorAt,
  mapParts,
  passesEvent,
  type RingParts,
  RingWord,
  ringBytes,
  UsedAt,
  usedEntryAt,
  wrap,
} from '../layout.js';
import type { Bus, DmaArea } from './bus.js';

/** The driver's side of a split virtqueue, with event indices. */
export class DriverQueue {
  readonly size: number;
  readonly parts: RingParts<DmaArea>;
  /** The index of the next buffer to offer, and of the next used one to read. */
  offered = 0;
  lastUsed = 0;
  /** For queues whose every descriptor has a buffer of its own: where those lie, `stride` bytes apart. */
  entries: DmaArea;
  private stride = 0;
  private published = 0;
  private readonly available: Uint16Array;
  private readonly used: Uint16Array;

  constructor(
    private readonly bus: Bus,
    private readonly kick: () => void,
  ) {
    const bytes = ringBytes(bus.queueSize);
    this.size = bus.queueSize;
    this.parts = mapParts(bytes, (length) => bus.allocate(length));
    this.entries = this.parts.descriptors;
    this.available = new Uint16Array(this.parts.available.buffer, 0, bytes.available / 2);
    this.used = new Uint16Array(this.parts.used.buffer, 0, bytes.used / 2);
  }

  get usedIndex(): number {
    return Atomics.load(this.used, RingWord.Index);
  }

  /** How many buffers the device has not given back. */
  get outstanding(): number {
    return wrap(this.offered - this.usedIndex);
  }

  describe(index: number, address: number, length: number, flags: number): void {
    const { view } = this.parts.descriptors;
    const at = index * DescriptorAt.End;
    view.setUint32(at + DescriptorAt.Address, address >>> 0, LITTLE);
    view.setUint32(at + DescriptorAt.Address + 4, address / TWO_TO_32, LITTLE);
    view.setUint32(at + DescriptorAt.Length, length, LITTLE);
    view.setUint16(at + DescriptorAt.Flags, flags, LITTLE);
    view.setUint16(at + DescriptorAt.Next, index + 1, LITTLE);
  }

  /** Makes the queue a ring of entries, which the device gives back in order. None of them crosses a page. */
  layOut(entryBytes: number, flags: number): void {
    if (entryBytes > this.stride) {
      this.stride = 2 ** Math.ceil(Math.log2(entryBytes));
      this.entries = this.bus.allocate(this.size * this.stride);
    }
    for (let index = 0; index < this.size; index++) {
      this.describe(index, this.entries.physicalAddress(this.entryAt(index)), entryBytes, flags);
    }
    this.lastUsed = this.offered;
  }

  entryAt(index: number): number {
    return (index & (this.size - 1)) * this.stride;
  }

  /** Offers the entry at `offered`. */
  offerEntry(length: number): void {
    const slot = this.offered & (this.size - 1);
    this.parts.descriptors.view.setUint32(slot * DescriptorAt.End + DescriptorAt.Length, length, LITTLE);
    this.offer(slot);
  }

  offer(head: number): void {
    this.available[RingWord.Entries + (this.offered & (this.size - 1))] = head;
    this.offered = wrap(this.offered + 1);
  }

  /** Shows the device what was offered. True if it was waiting for that, and so was kicked. */
  publish(): boolean {
    const { published, offered, used } = this;
    this.published = offered;
    Atomics.store(this.available, RingWord.Index, offered);
    const isWanted = passesEvent(Atomics.load(used, used.length - 1), published, offered);
    if (isWanted) this.kick();
    return isWanted;
  }

  /** The head of the next chain that the device has used, or -1. */
  takeUsed(): number {
    if (this.lastUsed === this.usedIndex) return -1;
    const head = this.parts.used.view.getUint32(usedEntryAt(this.lastUsed, this.size) + UsedAt.Head, LITTLE);
    this.lastUsed = wrap(this.lastUsed + 1);
    return head;
  }

  /** Asks for an interrupt when the used index moves on from what it is now, and returns that. */
  expectInterrupt(): number {
    const { available } = this;
    for (;;) {
      const index = this.usedIndex;
      Atomics.store(available, available.length - 1, index);
      if (index === this.usedIndex) return index;
    }
  }
}

/**
 * One copy on a ring. A frame whose payload lies in the writer's shared heap has its room left empty, and the reader
 * copies from the heap. Such references are numbered, and the ring's header has the place of each.
 */
import { type Extents, OWN_SPACE } from '../model/extents.js';
import { trySyscall } from '../os/addon.js';
import { copyNow } from '../os/copy.js';
import type { Arena } from '../os/memory.js';
import { loadAcquire, storeRelease } from '../os/ordering.js';
import { HEAP_BYTES, type SharedHeap } from '../os/shared-heap.js';

/** Words of the ring's header, after those that `rings.ts` names. */
const enum Word {
  HasMappedHeap = 96,
  /** The references before this have been taken by the reader, or resolved by the writer. */
  Claimed = 128,
  /** The reader is done with those before this. */
  Released = 160,
  Offsets = 512,
}

/** So many references of the least length do not fit into a ring. */
const SLOTS = 512;
const LEAST_BYTES = 8192;
/** A reader that is in the middle of a copy for so long has been stopped. */
const GIVE_UP_MS = 1000;

const slotOf = (reference: number): number => reference & (SLOTS - 1);

export class ReferenceWriter {
  private heap: SharedHeap | undefined = undefined;
  private count = 0;
  private resolved = 0;
  /** By slot: the payload's offset in the heap, its length, and the offset of its room. */
  private readonly rows = new Int32Array(3 * SLOTS);

  constructor(
    private readonly ring: Arena,
    private readonly words: Int32Array,
    private readonly offerHeap: (heap: SharedHeap) => void,
  ) {}

  /** False if the caller must copy the payload to `roomAt` itself. */
  add(heap: SharedHeap | undefined, payload: Extents, roomAt: number): boolean {
    const length = payload.length(0);
    if (heap === undefined || payload.count !== 1 || length < LEAST_BYTES) return false;
    const offset = payload.address(0) - heap.address;
    if (payload.space(0) !== OWN_SPACE || offset < 0 || offset + length > HEAP_BYTES) return false;
    if (this.heap === undefined) this.offerHeap(heap);
    this.heap = heap;
    if (this.words[Word.HasMappedHeap] === 0) return false;
    const slot = slotOf(this.count);
    this.count = (this.count + 1) | 0;
    this.words[Word.Offsets + slot] = this.rows[3 * slot] = offset;
    this.rows[3 * slot + 1] = length;
    this.rows[3 * slot + 2] = roomAt;
    return true;
  }

  /** Copies what the reader has not taken into the ring after all. Afterwards the memory may change. */
  resolve(): void {
    const { words, rows, count, heap, resolved } = this;
    if (heap === undefined || count === resolved) return;
    this.resolved = count;
    const untaken = Math.min((count - Atomics.load(words, Word.Claimed)) >>> 0, SLOTS);
    for (let back = 1; back <= untaken; back++) {
      const row = 3 * slotOf(count - back);
      copyNow(OWN_SPACE, heap.address + rows[row], OWN_SPACE, this.ring.address + rows[row + 2], rows[row + 1]);
    }
    const taken = Atomics.exchange(words, Word.Claimed, count);
    const end = performance.now() + GIVE_UP_MS;
    while (taken !== resolved && this.isInUse(taken) && performance.now() < end) trySyscall('sched_yield');
  }

  private isInUse(taken: number): boolean {
    return ((taken - loadAcquire(this.words, Word.Released)) | 0) > 0;
  }
}

export class ReferenceReader {
  heap: Arena | undefined = undefined;
  private count = 0;
  private released = 0;

  constructor(private readonly words: Int32Array) {}

  useHeap(heap: Arena): void {
    this.heap = heap;
    this.words[Word.HasMappedHeap] = 1;
  }

  /** The offset of the next reference in the heap, or -1 if its payload is in the ring after all. */
  take(): number {
    const { words, count } = this;
    this.count = (count + 1) | 0;
    const isOurs = Atomics.compareExchange(words, Word.Claimed, count, this.count) === count;
    return isOurs ? words[Word.Offsets + slotOf(count)] : -1;
  }

  release(): void {
    if (this.released !== this.count) storeRelease(this.words, Word.Released, this.count);
    this.released = this.count;
  }
}

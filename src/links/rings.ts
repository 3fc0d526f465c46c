/**
 * Frames in shared memory, from one NIC to another. The ring holds batches, each on its own cache lines: a word with
 * the batch's size, then for each frame a word with its length and the frame. The size is written last, and the reader
 * polls it, so a small batch crosses in one cache line. Memory does not corrupt frames, so they carry no ICRC. A burst
 * is one frame.
 */

import type { Gid } from '../model/gid.js';
import { DEFAULT_HOP_LIMIT, type Marking } from '../model/marking.js';
import { Arena } from '../os/memory.js';
import { loadAcquire, storeRelease } from '../os/ordering.js';
import type { SharedHeap } from '../os/shared-heap.js';
import { SleepFlag } from '../os/sleep-flag.js';
import { MAX_PAYLOAD_BYTES } from '../wire/codec.js';
import { ReferenceReader, ReferenceWriter } from './references.js';

const LINE_BYTES = 64;
const WORD_BYTES = 4;

/** Words of the header, each on a line of its own. */
const enum Word {
  /** Where the reader's next batch begins. */
  ReadAt = 0,
  /** The reader's `SleepFlag`. */
  Sleeping = 32,
  /** The reader has mapped the ring. */
  IsMapped = 64,
}

/** As `SendWindow` counts, which is at least twice a frame's bytes. */
export const RING_WINDOW_BYTES = 1 << 20;

const FIRST_BATCH = 4096;
/** Room for a send window of requests and one of read responses. A batch that begins before the end may run past it. */
const END = FIRST_BATCH + 2 * RING_WINDOW_BYTES;
export const RING_BYTES = END + (1 << 20);

/** In a frame's word, above its length. The two lowest bits of that are always 0, and left out. */
export const enum FrameMark {
  /** A fault rule has corrupted it. */
  Damaged = 1 << 17,
  /** Its payload could not be read, so it is not to be looked at. */
  Withdrawn = 1 << 18,
  /** It has a `Marking`: the hop limit in the word's next byte, and the rest where the ICRC would be. */
  Marked = 1 << 19,
  /** Its payload may be in the writer's heap, as `references.ts` describes. */
  Referenced = 1 << 31,
}

export const HARMED = FrameMark.Damaged | FrameMark.Withdrawn;
const HOP_LIMIT_SHIFT = 20;
/** Three bits there are 0, or the code of a burst's MTU, as in `enum ibv_mtu`. */
const BURST_MTU_SHIFT = 28;
const LENGTH_MASK = FrameMark.Damaged - 1;

function batchAfter(end: number): number {
  const next = (end + LINE_BYTES - 1) & -LINE_BYTES;
  return next >= END ? FIRST_BATCH : next;
}

export class RingWriter extends Arena {
  readonly references: ReferenceWriter;
  private readonly words: Int32Array;
  private readonly sleeping: SleepFlag;
  private batchAt = FIRST_BATCH;
  private end = FIRST_BATCH + WORD_BYTES;
  /** The open batch may grow up to here without another look at the reader. */
  private limit = 0;

  constructor(
    buffer: ArrayBuffer,
    private readonly wakeReader: () => void,
    offerHeap: (heap: SharedHeap) => void,
  ) {
    super(buffer);
    this.words = new Int32Array(buffer);
    this.sleeping = new SleepFlag(this.words, Word.Sleeping);
    this.references = new ReferenceWriter(this, this.words, offerHeap);
    this.words[Word.ReadAt] = FIRST_BATCH;
  }

  get hasReader(): boolean {
    return this.words[Word.IsMapped] !== 0;
  }

  get isEmptyBatch(): boolean {
    return this.end === this.batchAt + WORD_BYTES;
  }

  /** Adds a frame to the open batch. Returns where it goes, or -1 if the ring is full. */
  append(length: number): number {
    const at = this.end + WORD_BYTES;
    if (at + length > this.limit && at + length > this.findLimit()) return -1;
    this.words[this.end >> 2] = length >> 2;
    this.end = at + length;
    return at;
  }

  mark(frameAt: number, mark: FrameMark): void {
    this.words[(frameAt >> 2) - 1] |= mark;
  }

  setBurstMtu(frameAt: number, mtu: number): void {
    this.mark(frameAt, (24 - Math.clz32(mtu)) << BURST_MTU_SHIFT);
  }

  /** Call it once the frame is encoded. */
  setMarking(frameAt: number, length: number, { flowInfo, hopLimit }: Marking): void {
    this.mark(frameAt, FrameMark.Marked | (hopLimit << HOP_LIMIT_SHIFT));
    this.words[((frameAt + length) >> 2) - 1] = flowInfo;
  }

  commit(): void {
    const { words, batchAt, end } = this;
    const next = batchAfter(end);
    words[next >> 2] = 0;
    storeRelease(words, batchAt >> 2, end - batchAt);
    this.batchAt = next;
    this.end = next + WORD_BYTES;
    if (next === FIRST_BATCH) this.limit = 0;
    if (this.sleeping.take()) this.wakeReader();
  }

  /** The word that begins the next batch must be free too. */
  private findLimit(): number {
    const readAt = loadAcquire(this.words, Word.ReadAt);
    if (readAt > this.batchAt) this.limit = Math.min(readAt, END) - LINE_BYTES;
    else this.limit = readAt === FIRST_BATCH ? END - LINE_BYTES : RING_BYTES;
    return this.limit;
  }
}

/** The writer may be hostile, so each word is read once and checked. */
export class RingReader extends Arena {
  /** Of the frame that `next` found. */
  length = 0;
  marks = 0;
  readonly references: ReferenceReader;
  private readonly words: Int32Array;
  private readonly sleeping: SleepFlag;
  private batchAt = FIRST_BATCH;
  private at = 0;
  private end = 0;
  private isFinished = false;
  private wrapsSinceFinish = 0;

  constructor(
    buffer: ArrayBuffer,
    readonly source: Gid,
  ) {
    super(buffer);
    this.words = new Int32Array(buffer);
    this.sleeping = new SleepFlag(this.words, Word.Sleeping);
    this.references = new ReferenceReader(this.words);
    this.words[Word.IsMapped] = 1;
  }

  /** Moves to the next batch. Returns its size, which is 0 if there is none. */
  openBatch(): number {
    const { batchAt } = this;
    const size = loadAcquire(this.words, batchAt >> 2);
    if (!this.isBatch(size)) return 0;
    this.at = batchAt + WORD_BYTES;
    this.end = batchAt + size;
    this.batchAt = batchAfter(this.end);
    if (this.isFinished && this.batchAt === FIRST_BATCH) this.wrapsSinceFinish++;
    return size;
  }

  /** Where the batch's next frame is, or -1. */
  next(): number {
    const at = this.at + WORD_BYTES;
    if (at > this.end) return -1;
    const word = this.words[this.at >> 2];
    const length = (word & LENGTH_MASK) << 2;
    if (at + length > this.end) return -1;
    this.length = length;
    this.marks = word & ~LENGTH_MASK;
    this.at = at + length;
    return at;
  }

  /** Of the frame that `next` found, or 0 if that is one packet. */
  get burstMtu(): number {
    const code = (this.marks >> BURST_MTU_SHIFT) & 7;
    return code === 0 ? 0 : Math.min(128 << code, MAX_PAYLOAD_BYTES);
  }

  /** Of the frame that `next` found. */
  readMarking(into: Marking): void {
    const isMarked = (this.marks & FrameMark.Marked) !== 0;
    into.flowInfo = isMarked ? this.words[(this.at >> 2) - 1] & 0xfffffff : 0;
    into.hopLimit = isMarked ? (this.marks >> HOP_LIMIT_SHIFT) & 0xff : DEFAULT_HOP_LIMIT;
  }

  /** Gives back the batches that were opened. */
  release(): void {
    this.references.release();
    storeRelease(this.words, Word.ReadAt, this.batchAt);
  }

  /** Asks to be woken by the next batch. False if one has come already. */
  trySleep(): boolean {
    this.sleeping.set();
    return !this.isBatch(Atomics.load(this.words, this.batchAt >> 2));
  }

  stayAwake(): void {
    this.sleeping.clear();
  }

  /** No more will be written. What is left wraps once at most, where damaged sizes could lead round for ever. */
  finish(): void {
    this.isFinished = true;
  }

  private isBatch(size: number): boolean {
    return size > 0 && size <= RING_BYTES - this.batchAt && this.wrapsSinceFinish <= 1;
  }
}

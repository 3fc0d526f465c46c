/** The rings of Linux's Soft-RoCE, as `rdma_user_rxe.h` has them. All is little-endian but immediate data. */

import { CompletionAt } from '../../model/uverbs-completion.js';
import { Arena } from '../../os/memory.js';
import { loadAcquire, storeRelease } from '../../os/ordering.js';

/** `struct rxe_queue_buf` */
export const enum RingAt {
  Log2EntryBytes = 0,
  IndexMask = 4,
  Producer = 128,
  Consumer = 256,
  Entries = 384,
}

/** `struct rxe_send_wqe`. The fields from 24 depend on the opcode. */
export const enum SendAt {
  Id = 0,
  Opcode = 12,
  Flags = 16,
  Immediate = 20,
  RemoteAddress = 24,
  RdmaKey = 32,
  AtomicCompareOrAdd = 32,
  AtomicSwap = 40,
  AtomicKey = 48,
  FlushKey = 36,
  FlushType = 40,
  FlushLevel = 41,
  DatagramQpn = 24,
  DatagramQkey = 28,
  DatagramAddressHandle = 36,
  BindLength = 32,
  BindRegionKey = 40,
  BindWindowKey = 44,
  BindNewKey = 48,
  BindAccess = 52,
  Data = 184,
}

/** `struct rxe_recv_wqe` */
export const enum ReceiveAt {
  Id = 0,
  Data = 16,
}

/** `struct rxe_dma_info`, which ends both kinds of request. */
export const enum DataAt {
  Length = 0,
  Count = 12,
  /** Elements, or inline data. */
  Items = 24,
}

/** `struct rxe_sge` */
export const enum ElementAt {
  Address = 0,
  Length = 8,
  Key = 12,
  End = 16,
}

/** One slot always stays empty, so a ring holds `mask` entries. */
export interface RingShape {
  readonly log2EntryBytes: number;
  readonly mask: number;
}

const log2Above = (value: number): number => 32 - Math.clz32(value - 1);

const shapeFor = (entries: number, entryBytes: number): RingShape => ({
  log2EntryBytes: log2Above(entryBytes),
  mask: 2 ** log2Above(entries + 1) - 1,
});

export const completionRingShape = (entries: number): RingShape => shapeFor(entries, CompletionAt.End);

export const receiveRingShape = (entries: number, maxSge: number): RingShape =>
  shapeFor(entries, ReceiveAt.Data + DataAt.Items + maxSge * ElementAt.End);

export const sendRingShape = (entries: number, itemBytes: number): RingShape =>
  shapeFor(entries, SendAt.Data + DataAt.Items + itemBytes);

export const ringBytes = ({ log2EntryBytes, mask }: RingShape): number =>
  RingAt.Entries + ((mask + 1) << log2EntryBytes);

/** A ring in memory. Its shape is kept here, since the other side can write to the copy in the header. */
export class Ring extends Arena {
  readonly mask: number;
  readonly log2EntryBytes: number;
  private readonly header: Int32Array;

  constructor(buffer: ArrayBufferLike, shape: RingShape) {
    super(buffer);
    this.mask = shape.mask;
    this.log2EntryBytes = shape.log2EntryBytes;
    this.header = new Int32Array(buffer, 0, RingAt.Entries / 4);
    this.header[RingAt.Log2EntryBytes / 4] = shape.log2EntryBytes;
    this.header[RingAt.IndexMask / 4] = shape.mask;
  }

  /** Where the entry at an index begins. */
  at(index: number): number {
    return RingAt.Entries + (index << this.log2EntryBytes);
  }

  after(index: number): number {
    return (index + 1) & this.mask;
  }

  get producer(): number {
    return loadAcquire(this.header, RingAt.Producer / 4) & this.mask;
  }

  set producer(index: number) {
    storeRelease(this.header, RingAt.Producer / 4, index);
  }

  get consumer(): number {
    return loadAcquire(this.header, RingAt.Consumer / 4) & this.mask;
  }

  set consumer(index: number) {
    storeRelease(this.header, RingAt.Consumer / 4, index);
  }

  get used(): number {
    return (this.producer - this.consumer) & this.mask;
  }

  /** Takes over the entries of a ring that this one replaces, as many as fit. */
  inherit(old: Ring): void {
    const { consumer } = old;
    const count = Math.min(old.used, this.mask);
    const beforeEnd = Math.min(count, old.mask + 1 - consumer);
    this.bytes.set(old.bytes.subarray(old.at(consumer), old.at(consumer + beforeEnd)), this.at(0));
    this.bytes.set(old.bytes.subarray(old.at(0), old.at(count - beforeEnd)), this.at(beforeEnd));
    this.producer = count;
  }
}

/** The writing end of a ring. It looks at the consumer only when the ring seems full. */
export class RingWriter {
  private next: number;
  private knownConsumer: number;

  constructor(readonly ring: Ring) {
    this.next = ring.producer;
    this.knownConsumer = ring.consumer;
  }

  hasRoom(): boolean {
    const after = this.ring.after(this.next);
    if (after === this.knownConsumer) this.knownConsumer = this.ring.consumer;
    return after !== this.knownConsumer;
  }

  /** Where to write the next entry, or -1 if the ring is full. */
  claim(): number {
    const { ring, next } = this;
    if (!this.hasRoom()) return -1;
    this.next = ring.after(next);
    return ring.at(next);
  }

  publish(): void {
    this.ring.producer = this.next;
  }
}

/** The reading end of a ring. An entry stays the reader's from `read` until `release` and `publish`. */
export class RingReader {
  private next: number;
  private released: number;
  private published: number;
  private known = 0;

  constructor(readonly ring: Ring) {
    this.next = ring.consumer;
    this.released = this.next;
    this.published = this.next;
  }

  /** How many entries wait. A producer that moves backwards, or laps us, has posted nothing. */
  get unread(): number {
    const { ring, published } = this;
    return Math.max(0, ((ring.producer - published) & ring.mask) - ((this.next - published) & ring.mask));
  }

  /** How many entries it knows of that the writer has not got back. */
  get held(): number {
    return ((this.next - this.published) & this.ring.mask) + this.known;
  }

  /** Where the next entry is, or -1 if there is none. */
  read(): number {
    if (this.known === 0) this.known = this.unread;
    if (this.known === 0) return -1;
    const { ring, next } = this;
    this.known--;
    this.next = ring.after(next);
    return ring.at(next);
  }

  release(): void {
    this.released = this.ring.after(this.released);
  }

  publish(): void {
    if (this.published === this.released) return;
    this.published = this.released;
    this.ring.consumer = this.released;
  }

  clear(): void {
    this.known = 0;
    this.next = this.ring.producer;
    this.released = this.next;
    this.publish();
  }
}

import type { MirroredRing } from '../../os/mirrored-ring.js';
import {
  BLOCK_BYTES,
  blocksOf,
  COUNTER_MASK,
  ControlAt,
  LARGEST_SEND_ENTRY,
  LARGEST_SEND_RING,
  RecordAt,
  SEGMENT_BYTES,
} from './layout.js';
import { mirrorOf, type RingPlace, readRecord, recordOf } from './ring-place.js';

const WIDE_MASK = 2 * COUNTER_MASK + 1;

/** A driver that fills an empty ring of the largest size leaves its record as it was. It does overwrite this mark. */
const EMPTY_MARK = -1.69219830274654e44;
const MARK_BYTES = 8;

/** Cuts a send queue into its entries. Each stays in `mirror` until it is retired, since its inline data may be sent again. */
export class SendRing {
  /** Longer than the ring, so that an entry that wraps can be made whole. */
  readonly mirror: MirroredRing;
  /** Counters of blocks. They are wider than the record's, to tell a full ring from an empty one. */
  posted = 0;
  fetched = 0;
  retired = 0;
  /** Where the entry that `next` found ends. If its size is impossible, that is where it starts. */
  entryEnd = 0;
  /** What `fetched` was before that entry. */
  lastFetched = 0;
  onProgress: (() => void) | undefined = undefined;
  private readonly record: MirroredRing;
  private readonly mark: MirroredRing | undefined;
  private readonly blocks: Uint32Array;
  private isBroken = false;

  /** `onFault` hears of a record or a ring that is unusable, once. Nothing more is read until `clear`. */
  constructor(
    readonly place: RingPlace,
    private readonly onFault: (cause: string) => void,
  ) {
    this.mirror = mirrorOf(place, place.count * BLOCK_BYTES + LARGEST_SEND_ENTRY);
    this.record = recordOf(place);
    this.mark = place.count === LARGEST_SEND_RING ? mirrorOf(place, MARK_BYTES) : undefined;
    this.blocks = new Uint32Array(place.count);
  }

  /** Reads the record, and copies what is new. True if there is any. */
  refresh(): boolean {
    const record = readRecord(this.record);
    return record ? this.advanceTo(record.getInt32(RecordAt.Sends)) : this.break('its doorbell record is not mapped');
  }

  /** The same, for a record that has been read already. */
  advanceTo(recorded: number): boolean {
    const { place, mirror, posted } = this;
    const added = (recorded - posted) & COUNTER_MASK || this.wholeRingIfFilled();
    if (added === 0 || this.isBroken) return false;
    if (((posted - this.retired) & WIDE_MASK) + added > place.count) {
      return this.break(`its doorbell record adds ${added} blocks to a ring of ${place.count}, which has no room`);
    }
    if (!mirror.load(posted * BLOCK_BYTES, added * BLOCK_BYTES)) return this.break('its ring is not mapped');
    this.posted = (posted + added) & WIDE_MASK;
    return true;
  }

  /** Where the entry at `fetched` starts in `mirror`, or -1 if there is none. It moves `fetched` on. */
  next(): number {
    const waiting = (this.posted - this.fetched) & WIDE_MASK;
    if (waiting === 0) return -1;
    const { bytes } = this.mirror;
    const ringBytes = this.place.count * BLOCK_BYTES;
    const slot = this.fetched & (this.place.count - 1);
    const at = slot * BLOCK_BYTES;
    const segments = bytes[at + ControlAt.Segments];
    const fits = segments > 0 && segments * SEGMENT_BYTES <= LARGEST_SEND_ENTRY && blocksOf(segments) <= waiting;
    this.entryEnd = fits ? at + segments * SEGMENT_BYTES : at;
    if (this.entryEnd > ringBytes) bytes.copyWithin(ringBytes, 0, this.entryEnd - ringBytes);
    this.lastFetched = this.fetched;
    // After a bad size nobody can tell where the next entry starts.
    this.blocks[slot] = fits ? blocksOf(segments) : waiting;
    this.fetched = (this.fetched + this.blocks[slot]) & WIDE_MASK;
    return at;
  }

  /** Copies again the entries that `next` has not found, and with `includesLast` the last that it has. */
  reread(includesLast: boolean): void {
    if (includesLast) this.fetched = this.lastFetched;
    const waiting = (this.posted - this.fetched) & WIDE_MASK;
    if (waiting > 0 && !this.mirror.load(this.fetched * BLOCK_BYTES, waiting * BLOCK_BYTES))
      this.break('its ring is not mapped');
  }

  retire(): void {
    this.retired = (this.retired + this.blocks[this.retired & (this.place.count - 1)]) & WIDE_MASK;
    this.markIfEmpty();
  }

  clear(): void {
    this.posted = this.fetched = this.retired = 0;
    this.isBroken = false;
    this.markIfEmpty();
    this.onProgress?.();
  }

  /** In the last entry, which the driver does not touch before it has polled that one's completion. */
  private get markAt(): number {
    return (this.posted - 1) * BLOCK_BYTES;
  }

  private markIfEmpty(): void {
    if (this.mark === undefined || this.retired !== this.posted) return;
    this.mark.view.setFloat64(0, EMPTY_MARK);
    this.mark.store(this.markAt, MARK_BYTES, 0);
  }

  private wholeRingIfFilled(): number {
    const { mark } = this;
    if (mark === undefined || this.retired !== this.posted || !mark.load(this.markAt, MARK_BYTES, 0)) return 0;
    return mark.view.getFloat64(0) === EMPTY_MARK ? 0 : LARGEST_SEND_RING;
  }

  private break(why: string): false {
    if (!this.isBroken) this.onFault(`the send queue is unusable: ${why}`);
    this.isBroken = true;
    return false;
  }
}

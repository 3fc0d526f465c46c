import type { MirroredRing } from '../../os/mirrored-ring.js';
import {
  BLOCK_BYTES,
  blocksOf,
  COUNTER_MASK,
  ControlAt,
  LARGEST_SEND_ENTRY,
  RecordAt,
  SEGMENT_BYTES,
} from './layout.js';
import { mirrorOf, type RingPlace, readRecord, recordOf } from './ring-place.js';

/** Cuts a send queue into its entries. Each stays in `mirror` until it is retired, since its inline data may be sent again. */
export class SendRing {
  /** Longer than the ring, so that an entry that wraps can be made whole. */
  readonly mirror: MirroredRing;
  /** Counters of blocks. */
  posted = 0;
  fetched = 0;
  retired = 0;
  /** Where the entry that `next` found ends. If its size is impossible, that is where it starts. */
  entryEnd = 0;
  onProgress: (() => void) | undefined = undefined;
  private readonly record: MirroredRing;
  private readonly blocks: Uint16Array;
  private isBroken = false;

  /** `onFault` hears of a record or a ring that is unusable, once. Nothing more is read until `clear`. */
  constructor(
    readonly place: RingPlace,
    private readonly onFault: (cause: string) => void,
  ) {
    this.mirror = mirrorOf(place, place.count * BLOCK_BYTES + LARGEST_SEND_ENTRY);
    this.record = recordOf(place);
    this.blocks = new Uint16Array(place.count);
  }

  /** Reads the record, and copies what is new. True if there is any. */
  refresh(): boolean {
    const record = readRecord(this.record);
    return record ? this.advanceTo(record.getInt32(RecordAt.Sends)) : this.break('its doorbell record is not mapped');
  }

  /** The same, for a record that has been read already. */
  advanceTo(recorded: number): boolean {
    const { place, mirror, posted } = this;
    const added = (recorded - posted) & COUNTER_MASK;
    if (added === 0 || this.isBroken) return false;
    if (((posted - this.retired) & COUNTER_MASK) + added > place.count) {
      return this.break(`its doorbell record adds ${added} blocks to a ring of ${place.count}, which has no room`);
    }
    if (!mirror.load(posted * BLOCK_BYTES, added * BLOCK_BYTES)) return this.break('its ring is not mapped');
    this.posted = recorded & COUNTER_MASK;
    return true;
  }

  /** Where the entry at `fetched` starts in `mirror`, or -1 if there is none. It moves `fetched` on. */
  next(): number {
    const waiting = (this.posted - this.fetched) & COUNTER_MASK;
    if (waiting === 0) return -1;
    const { bytes } = this.mirror;
    const ringBytes = this.place.count * BLOCK_BYTES;
    const slot = this.fetched & (this.place.count - 1);
    const at = slot * BLOCK_BYTES;
    const segments = bytes[at + ControlAt.Segments];
    const fits = segments > 0 && segments * SEGMENT_BYTES <= LARGEST_SEND_ENTRY && blocksOf(segments) <= waiting;
    this.entryEnd = fits ? at + segments * SEGMENT_BYTES : at;
    if (this.entryEnd > ringBytes) bytes.copyWithin(ringBytes, 0, this.entryEnd - ringBytes);
    // After a bad size nobody can tell where the next entry starts.
    this.blocks[slot] = fits ? blocksOf(segments) : waiting;
    this.fetched = (this.fetched + this.blocks[slot]) & COUNTER_MASK;
    return at;
  }

  retire(): void {
    this.retired = (this.retired + this.blocks[this.retired & (this.place.count - 1)]) & COUNTER_MASK;
  }

  clear(): void {
    this.posted = this.fetched = this.retired = 0;
    this.isBroken = false;
    this.onProgress?.();
  }

  private break(why: string): false {
    if (!this.isBroken) this.onFault(`the send queue is unusable: ${why}`);
    this.isBroken = true;
    return false;
  }
}

/** The driver's end of a work queue and its completion queue, with no library in between. */
import { Status } from '../../model/codes.js';
import { type Buffers, badIpv4Bit, FRAME_PACKETS, type Frame, type PacketQueue } from '../../model/packet-frame.js';
import { viewOf } from '../../os/memory.js';
import { barrier } from '../../os/ordering.js';
import { statusOf } from './completion-entries.js';
import { MiniAt, miniOffset } from './compression.js';
import { COUNTER_MASK, CQ_INDEX_MASK, CqeAt, CqeFlag, CqeOpcode, DataAt, isCompleted, RecordAt } from './layout.js';

/** Entries have 16 bytes, and completions 64. There are at least twice as many of the latter. */
export interface ReceiveRings {
  readonly entries: Uint8Array;
  readonly entryRecord: Uint8Array;
  readonly completions: Uint8Array;
  readonly completionRecord: Uint8Array;
}

const FLAG_BITS = 0x7ff;

export class ReceiveDriver implements PacketQueue {
  failure = Status.Success;
  private readonly entryRecord: DataView;
  private readonly cq: DataView;
  private readonly cqRecord: DataView;
  private readonly cqCount: number;
  private posted = 0;
  private consumed = 0;
  /** How many completions of the session at `consumed` went into earlier frames. */
  private expanded = 0;

  constructor(rings: ReceiveRings, { address, key, count, bytes }: Buffers) {
    this.entryRecord = viewOf(rings.entryRecord);
    this.cq = viewOf(rings.completions);
    this.cqRecord = viewOf(rings.completionRecord);
    this.cqCount = rings.completions.length / CqeAt.End;
    this.invalidate(0, this.cqCount);
    const entries = viewOf(rings.entries);
    for (let index = 0, at = 0; index < count; index++, at += DataAt.End) {
      entries.setInt32(at + DataAt.Length, bytes);
      entries.setInt32(at + DataAt.Key, key);
      entries.setBigUint64(at + DataAt.Address, BigInt(address + index * bytes));
    }
  }

  /** The device leaves the entries as they are, so the record alone posts them again. */
  post(count: number): void {
    this.posted = (this.posted + count) & COUNTER_MASK;
    barrier();
    this.entryRecord.setInt32(RecordAt.Receives, this.posted);
  }

  read(frame: Frame): void {
    const { cq, cqCount } = this;
    const { lengths, flags } = frame;
    let { consumed } = this;
    let count = 0;
    let bad = 0;
    while (count < FRAME_PACKETS) {
      const at = (consumed & (cqCount - 1)) * CqeAt.End;
      const ownership = cq.getUint8(at + CqeAt.Ownership);
      if (!isCompleted(ownership, consumed, cqCount)) break;
      barrier();
      if (ownership >> 4 !== CqeOpcode.Received) {
        this.failure = statusOf(cq.getUint8(at + CqeAt.Syndrome));
        break;
      }
      const found = cq.getUint16(at + CqeAt.PacketFlags) & FLAG_BITS;
      const length = cq.getInt32(at + CqeAt.Length);
      bad |= badIpv4Bit(found);
      if ((ownership & CqeFlag.Compressed) !== CqeFlag.Compressed) {
        lengths[count] = length;
        flags[count++] = found;
        consumed++;
        continue;
      }
      count = this.expand(at, length, found, frame, count);
      if (this.expanded < length) break;
      this.expanded = 0;
      this.invalidate(consumed + 1, length - 1);
      consumed += length;
    }
    frame.count = count;
    frame.ipv4ChecksumsOk = bad === 0;
    if (count === 0) return;
    this.consumed = consumed & CQ_INDEX_MASK;
    barrier();
    this.cqRecord.setInt32(RecordAt.Consumed, this.consumed);
  }

  /** Adds as much of a session as the frame has room for, and returns the frame's new count. */
  private expand(titleAt: number, size: number, found: number, { lengths, flags }: Frame, start: number): number {
    const { cq } = this;
    const wrap = this.cqCount * CqeAt.End - 1;
    const end = Math.min(FRAME_PACKETS, start + size - this.expanded);
    for (let count = start; count < end; ) {
      const index = this.expanded + count - start;
      const arrayEnd = Math.min(end, count + 8 - (index & 7));
      for (let at = (titleAt + miniOffset(index)) & wrap; count < arrayEnd; count++, at += MiniAt.End) {
        lengths[count] = cq.getInt32(at + MiniAt.Length);
        flags[count] = found;
      }
    }
    this.expanded += end - start;
    return end;
  }

  /** What a session leaves in its slots could pass for a completion on the next lap. */
  private invalidate(first: number, count: number): void {
    const { cq, cqCount } = this;
    for (let index = first; index < first + count; index++) {
      const owner = index & cqCount ? CqeFlag.Owner : 0;
      cq.setUint8((index & (cqCount - 1)) * CqeAt.End + CqeAt.Ownership, (CqeOpcode.Invalid << 4) | owner);
    }
  }
}

/** The driver's end of a send queue: it lays entries out segment by segment, and rings the doorbell. */
import { DEFAULT_HOP_LIMIT } from '../../model/marking.js';
import type { Word64 } from '../../model/work.js';
import { viewOf } from '../../os/memory.js';
import { fence } from '../../os/ordering.js';
import {
  AddressAt,
  BLOCK_BYTES,
  blocksOf,
  COUNTER_MASK,
  ControlAt,
  DataAt,
  EXTENDED_ADDRESS,
  INLINE_DATA,
  LARGEST_SEND_ENTRY,
  RecordAt,
  RemoteAt,
  SEGMENT_BYTES,
  type SendOpcode,
  SOURCE_INDEX_SHIFT,
} from './layout.js';

/** RoCE's lowest UDP source port. An address vector has the port where InfiniBand has the LID. */
const SOURCE_PORT = 0xc000;

/** An entry is built in a buffer of its own, since it may wrap around the ring's end, or find no room. */
export class SendDriver {
  private readonly draft = new Uint8Array(LARGEST_SEND_ENTRY);
  private readonly view = viewOf(this.draft);
  private readonly entries: DataView;
  private readonly record: DataView;
  private readonly register: DataView;
  private readonly blocks: number;
  private length = 0;
  /** Counters of blocks. */
  private posted: number;
  private freed: number;
  private lastPosted = -1;

  /** Posting resumes at the doorbell record's counter, and the ring is assumed to be empty. */
  constructor(
    private readonly qpn: number,
    ring: Uint8Array,
    record: Uint8Array,
    register: Uint8Array,
  ) {
    this.entries = viewOf(ring);
    this.record = viewOf(record);
    this.register = viewOf(register);
    this.blocks = ring.length / BLOCK_BYTES;
    this.posted = this.record.getInt32(RecordAt.Sends) & COUNTER_MASK;
    this.freed = this.posted;
  }

  /** Bytes that the entry under way can still take. */
  get room(): number {
    return Math.min(LARGEST_SEND_ENTRY, this.blocks * BLOCK_BYTES) - this.length;
  }

  begin(opcode: SendOpcode, flags: number, immediate: number): void {
    this.length = 0;
    this.claim(ControlAt.End);
    this.view.setUint16(ControlAt.Counter, this.posted);
    this.view.setUint8(ControlAt.Opcode, opcode);
    this.view.setInt32(ControlAt.Qpn, this.qpn << 8);
    this.view.setUint8(ControlAt.Flags, flags);
    this.view.setInt32(ControlAt.Immediate, immediate);
  }

  addAddress(key: Word64, qpn: number, gid: Uint8Array, sourceGidIndex: number, mac: Uint8Array | undefined): void {
    const at = this.claim(AddressAt.End);
    key.write(this.view, at + AddressAt.Key, false);
    this.view.setInt32(at + AddressAt.Qpn, qpn | EXTENDED_ADDRESS);
    this.view.setUint16(at + AddressAt.SourcePort, SOURCE_PORT);
    if (mac) this.draft.set(mac, at + AddressAt.Mac);
    this.view.setUint8(at + AddressAt.HopLimit, DEFAULT_HOP_LIMIT);
    this.view.setInt32(at + AddressAt.Route, sourceGidIndex << SOURCE_INDEX_SHIFT);
    this.draft.set(gid, at + AddressAt.Gid);
  }

  addRemote(address: Word64, key: number): void {
    const at = this.claim(RemoteAt.End);
    address.write(this.view, at + RemoteAt.Address, false);
    this.view.setInt32(at + RemoteAt.Key, key);
  }

  addPointer(address: Word64, length: number, key: number): void {
    const at = this.claim(DataAt.End);
    this.view.setInt32(at + DataAt.Length, length);
    this.view.setInt32(at + DataAt.Key, key);
    address.write(this.view, at + DataAt.Address, false);
  }

  addInline(bytes: Uint8Array): void {
    const at = this.claim(DataAt.Inline + bytes.length);
    this.view.setInt32(at + DataAt.Length, bytes.length | INLINE_DATA);
    this.draft.set(bytes, at + DataAt.Inline);
  }

  /** Puts the entry in the ring, and returns its counter. -1 if there is no room. */
  finish(): number {
    const { view, entries, posted, length } = this;
    const blocks = blocksOf(length / SEGMENT_BYTES);
    if (((posted - this.freed) & COUNTER_MASK) + blocks > this.blocks) return -1;
    view.setUint8(ControlAt.Segments, length / SEGMENT_BYTES);
    for (let at = 0; at < length; at += 4) entries.setInt32(this.offsetOf(posted, at), view.getInt32(at));
    this.posted = (posted + blocks) & COUNTER_MASK;
    this.lastPosted = posted;
    return posted;
  }

  /** Updates the doorbell record, and then writes the last entry's first 8 bytes to the register in one store. */
  ring(): void {
    if (this.lastPosted < 0) return;
    fence();
    this.record.setInt32(RecordAt.Sends, this.posted);
    fence();
    this.register.setBigInt64(0, this.entries.getBigInt64(this.offsetOf(this.lastPosted, 0), true), true);
    fence();
    this.lastPosted = -1;
  }

  /** Frees the entry with this counter and all before it. False if no such entry is outstanding. */
  release(counter: number): boolean {
    for (let next = this.freed; next !== this.posted; ) {
      const isLast = next === counter;
      next = (next + blocksOf(this.entries.getUint8(this.offsetOf(next, ControlAt.Segments)))) & COUNTER_MASK;
      if (!isLast) continue;
      this.freed = next;
      return true;
    }
    return false;
  }

  private offsetOf(counter: number, at: number): number {
    return (counter * BLOCK_BYTES + at) & (this.blocks * BLOCK_BYTES - 1);
  }

  private claim(bytes: number): number {
    const at = this.length;
    this.length += bytes + (-bytes & (SEGMENT_BYTES - 1));
    this.draft.fill(0, at, this.length);
    return at;
  }
}

import type { CapturedPacket } from '../wire/capture/packet.js';
import { GSI_QPN, MAD_BYTES } from '../wire/cm.js';
import { decodeFrame, MAX_FRAME_BYTES, MAX_PAYLOAD_BYTES } from '../wire/codec.js';
import { HeaderBytes, readBth } from '../wire/headers.js';
import { PacketKind, Service, Trait } from '../wire/opcodes.js';
import { Packet } from '../wire/packet.js';
import type { Datagram } from './datagram.js';
import { Hash, KeyKind } from './keys.js';
import { Mark } from './view/data.js';

export const CNP_OPCODE = 0x81;

const LONGEST_HEADERS = HeaderBytes.Bth + HeaderBytes.DcEth + HeaderBytes.AtomicEth;
/** Enough bytes to include a CM message's ids. */
const FINGERPRINT_BYTES = 52;
const MAX_COMMENT_BYTES = 400;
const FAULT_NOTE = /^verbwire fault: ([a-z-]+) \(/gm;
const LOSING_FAULTS = ['drop', 'corrupt', 'link-down'];

export const enum Shape {
  Whole,
  /** The capture has its base header, but not all the others. */
  Cut,
  /** The first of a segmented send, whose other frames the capture cut off. */
  Bundle,
  /** Only its base header means anything: it is a CNP, has an unknown opcode, or is malformed. */
  Opaque,
}

/** One RoCE frame as the capture saw it. The same record is filled in for each. */
export class CapturedFrame {
  readonly packet = new Packet();
  source = '';
  destination = '';
  number = 0;
  time = 0;
  shape = Shape.Whole;
  /** The `Mark` bits that do not depend on earlier packets. */
  marks = 0;
  comment = '';
  /** The actions of the fault rules that hit it. */
  private faults: readonly string[] = [];
  /** The frame's first bytes, padded with zeros where the capture cut it. */
  private readonly head = Buffer.alloc(LONGEST_HEADERS + MAD_BYTES);
  private readonly view = new DataView(this.head.buffer, this.head.byteOffset, this.head.length);
  private readonly hash = new Hash();
  private payloadAt = 0;
  private captured = 0;

  /** Takes the `length` bytes from `at` in the datagram. */
  read(record: CapturedPacket, datagram: Datagram, at: number, length: number): void {
    const { head, view, packet } = this;
    this.source = datagram.source;
    this.destination = datagram.destination;
    this.number = record.number;
    this.captured = Math.min(length, datagram.captured - at);
    head.fill(0, record.bytes.copy(head, 0, datagram.offset + at, datagram.offset + at + this.captured));

    const isBundle = length > MAX_FRAME_BYTES && this.captured < length;
    this.payloadAt = decodeFrame(view, 0, isBundle ? MAX_PAYLOAD_BYTES : length, packet);
    this.marks = datagram.isCongested ? Mark.Congestion : 0;
    if (this.payloadAt < 0) {
      readBth(view, 0, packet);
      this.shape = Shape.Opaque;
      this.marks |= packet.opcode === CNP_OPCODE ? Mark.Congestion : Mark.Unreadable;
    } else {
      this.shape = isBundle ? Shape.Bundle : this.payloadAt > this.captured ? Shape.Cut : Shape.Whole;
      // It may be a NAK, so its connection cannot be called clean.
      if (this.shape === Shape.Cut && packet.kind === PacketKind.Acknowledge) this.marks |= Mark.Unreadable;
      if (isBundle) packet.payloadLength += length - MAX_PAYLOAD_BYTES;
    }
    this.readComment(record.comment);
  }

  get service(): Service {
    return this.packet.opcode & Service.Mask;
  }

  get isResponse(): boolean {
    return (this.packet.traits & Trait.Response) !== 0;
  }

  get isLost(): boolean {
    return (this.marks & Mark.Lost) !== 0;
  }

  get isReordered(): boolean {
    return this.faults.includes('reorder');
  }

  /** A copy that a fault rule made, which is not the sender's doing. */
  get isDuplicate(): boolean {
    return this.faults.includes('duplicate');
  }

  /** A corrupted frame, any of whose fields may be wrong. */
  get isCorrupted(): boolean {
    return this.faults.includes('corrupt');
  }

  /** The management datagram that it carries, and how many of its bytes the capture has. */
  get mad(): { bytes: Buffer; captured: number } | undefined {
    const { packet, payloadAt } = this;
    if (this.service !== Service.Ud || packet.qpn !== GSI_QPN || packet.payloadLength !== MAD_BYTES) return undefined;
    return { bytes: this.head.subarray(payloadAt, payloadAt + MAD_BYTES), captured: this.captured - payloadAt };
  }

  /** A hash that is the same for each copy of a frame. */
  get fingerprint(): number {
    const hash = this.hash.begin(KeyKind.Frame, this.source, this.destination);
    for (let at = 0; at < FINGERPRINT_BYTES; at += 4) hash.add(this.view.getInt32(at));
    return hash.key;
  }

  private readComment(comment: string | undefined): void {
    if (comment === undefined) {
      if (this.comment) [this.comment, this.faults] = ['', []];
      return;
    }
    // A slice would keep the whole of a long comment alive.
    const isLong = comment.length > MAX_COMMENT_BYTES;
    this.comment = isLong ? `${Buffer.from(comment).toString('utf8', 0, MAX_COMMENT_BYTES)}…` : comment;
    this.faults = Array.from(this.comment.matchAll(FAULT_NOTE), (match) => match[1]);
    if (this.faults.length > 0) this.marks |= Mark.Fault;
    if (this.faults.some((action) => LOSING_FAULTS.includes(action))) this.marks |= Mark.Lost;
  }
}

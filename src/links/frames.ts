import { Counter, type Counters } from '../model/counters.js';
import { Gid } from '../model/gid.js';
import { DEFAULT_HOP_LIMIT, UNMARKED } from '../model/marking.js';
import { CrcField, crc32Rows } from '../os/crc.js';
import { Arena } from '../os/memory.js';
import { ICRC_BYTES, MAX_FRAME_BYTES, MIN_FRAME_BYTES } from '../wire/codec.js';
import { ICRC_BODY_OFFSET, IcrcStarter, isExplainedByIpId } from '../wire/icrc.js';
import { ROCE_PORT } from '../wire/ip.js';

/** A frame in an arena, with what its IP and UDP headers say. */
export class FrameDescriptor {
  offset = 0;
  /** 0 once it is dropped. */
  length = 0;
  source = Gid.ZERO;
  destination = Gid.ZERO;
  flowInfo = 0;
  hopLimit = DEFAULT_HOP_LIMIT;
  sourcePort = ROCE_PORT;
  /** The IPv4 Identification: known when sending, a guess when receiving. */
  ipId = 0;
  /** A bit to turn once the ICRC is written, or -1. */
  flippedBit = -1;
}

export function flipBit(bytes: Uint8Array, frameOffset: number, bit: number): void {
  bytes[frameOffset + (bit >> 3)] ^= 1 << (bit & 7);
}

/** The batch of frames that a link sends or receives at once. */
export class Frames {
  readonly arena: Arena;
  readonly items: FrameDescriptor[] = [];
  count = 0;
  private end = 0;
  private readonly starter = new IcrcStarter();
  private readonly sums: Int32Array;

  constructor(
    bytes: number,
    readonly capacity: number,
  ) {
    this.arena = new Arena(bytes);
    this.sums = new Int32Array(capacity * CrcField.Count);
  }

  clear(): void {
    this.count = 0;
    this.end = 0;
  }

  /** Adds a frame directly behind the last one. */
  append(length: number, source: Gid, destination: Gid, marking = UNMARKED): FrameDescriptor {
    const frame = this.add(this.end, length, source, destination);
    frame.flowInfo = marking.flowInfo;
    frame.hopLimit = marking.hopLimit;
    return frame;
  }

  add(offset: number, length: number, source: Gid, destination: Gid): FrameDescriptor {
    if (this.count === this.items.length) this.items.push(new FrameDescriptor());
    const frame = this.items[this.count++];
    frame.offset = offset;
    frame.length = length;
    frame.source = source;
    frame.destination = destination;
    frame.ipId = 0;
    frame.flippedBit = -1;
    this.end = offset + length;
    return frame;
  }

  /** Writes each frame's ICRC. */
  seal(): void {
    this.sum();
    for (let index = 0; index < this.count; index++) {
      const { offset, length, flippedBit } = this.items[index];
      if (length > 0) this.arena.view.setInt32(offset + length - ICRC_BYTES, this.icrcOf(index), true);
      if (flippedBit >= 0) flipBit(this.arena.bytes, offset, flippedBit);
    }
  }

  /** Drops and counts each frame of an impossible length or with a wrong ICRC. */
  verify(counters: Counters): void {
    for (let index = 0; index < this.count; index++) {
      const frame = this.items[index];
      if (frame.length >= MIN_FRAME_BYTES && frame.length <= MAX_FRAME_BYTES && (frame.length & 3) === 0) continue;
      counters[Counter.Malformed]++;
      frame.length = 0;
    }
    this.sum();
    for (let index = 0; index < this.count; index++) {
      const frame = this.items[index];
      if (frame.length === 0) continue;
      const difference = this.arena.view.getInt32(frame.offset + frame.length - ICRC_BYTES, true) ^ this.icrcOf(index);
      if (difference === 0 || (frame.source.isIpv4 && isExplainedByIpId(difference, frame.length))) continue;
      counters[Counter.BadIcrc]++;
      frame.length = 0;
    }
  }

  private sum(): void {
    const { sums, starter, arena } = this;
    for (let index = 0, row = 0; index < this.count; index++, row += CrcField.Count) {
      const frame = this.items[index];
      sums[row + CrcField.Offset] = frame.offset + ICRC_BODY_OFFSET;
      sums[row + CrcField.Length] = Math.max(0, frame.length - ICRC_BODY_OFFSET - ICRC_BYTES);
      if (frame.length === 0) continue;
      starter.setHeaders(frame.source, frame.sourcePort, frame.destination, frame.length);
      sums[row + CrcField.State] = starter.start(arena.view, frame.offset, frame.ipId);
    }
    crc32Rows(arena.bytes, sums, this.count);
  }

  private icrcOf(index: number): number {
    return ~this.sums[index * CrcField.Count + CrcField.State];
  }
}

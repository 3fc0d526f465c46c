import { newCounters } from '../model/counters.js';
import { OWN_SPACE } from '../model/extents.js';
import type { Gid } from '../model/gid.js';
import { copyMarking } from '../model/marking.js';
import { copyNow } from '../os/copy.js';
import type { Arena } from '../os/memory.js';
import { decodeFrame, encodeFrame, frameLength, MAX_FRAME_BYTES } from '../wire/codec.js';
import type { IpFields } from '../wire/ip.js';
import { Packet } from '../wire/packet.js';
import { Frames, flipBit } from './frames.js';

const scratch = new Frames(MAX_FRAME_BYTES, 1);
const uncounted = newCounters();

/** A frame that owns its bytes, ICRC included, so that it can be held, repeated or recorded. It never changes. */
export class FrameCopy {
  readonly source: Gid;
  readonly destination: Gid;
  readonly flowInfo: number;
  readonly hopLimit: number;

  private constructor(
    fields: IpFields,
    private readonly intact: Uint8Array,
    /** The bit that was damaged on its way, or -1. */
    readonly flippedBit = -1,
  ) {
    this.source = fields.source;
    this.destination = fields.destination;
    this.flowInfo = fields.flowInfo;
    this.hopLimit = fields.hopLimit;
  }

  /** The payload must lie in this process. */
  static of(packet: Packet): FrameCopy {
    const { payload } = packet;
    const { arena } = scratch;
    scratch.clear();
    const { length } = scratch.append(frameLength(packet), packet.source, packet.destination);
    let at = arena.address + encodeFrame(arena.view, 0, packet);
    for (let index = 0; index < payload.count; at += payload.length(index++)) {
      copyNow(OWN_SPACE, payload.address(index), OWN_SPACE, at, payload.length(index));
    }
    scratch.seal();
    return new FrameCopy(packet, arena.bytes.slice(0, length));
  }

  get bytes(): Uint8Array {
    if (this.flippedBit < 0) return this.intact;
    const bytes = this.intact.slice();
    flipBit(bytes, 0, this.flippedBit);
    return bytes;
  }

  /** With one bit turned: the first from `random` on that a receiver notices, since the ICRC leaves a few out. */
  corrupted(random: number): FrameCopy {
    for (let bit = random; ; bit++) {
      const copy = new FrameCopy(this, this.intact, bit % (8 * this.intact.length));
      const frames = copy.toFrames();
      frames.seal();
      frames.verify(uncounted);
      if (frames.items[0].length === 0) return copy;
    }
  }

  /** For a link to send. They are valid until the next use of any copy. */
  toFrames(): Frames {
    scratch.clear();
    scratch.arena.bytes.set(this.intact);
    scratch.append(this.intact.length, this.source, this.destination, this).flippedBit = this.flippedBit;
    return scratch;
  }

  /** As it was before any damage. Its payload lies in `arena`. */
  toPacket(arena: Arena): Packet {
    const { intact } = this;
    const packet = new Packet();
    arena.bytes.set(intact);
    const payloadAt = decodeFrame(arena.view, 0, intact.length, packet);
    packet.source = this.source;
    packet.destination = this.destination;
    copyMarking(this, packet);
    packet.payload.setWithin(arena, payloadAt, packet.payloadLength);
    return packet;
  }
}

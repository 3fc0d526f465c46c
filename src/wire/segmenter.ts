import { kindAt, MESSAGE_KINDS, Service, Trait } from './opcodes.js';
import { Packet } from './packet.js';
import { psnAdd } from './psn.js';

/** Cuts a burst into the packets that it stands for. Each is valid until the next. */
export class Segmenter {
  private readonly packet = new Packet();
  private burst = this.packet;
  private index = 0;
  /** Where the next packet's payload begins: so many bytes into this extent of the burst's. */
  private extent = 0;
  private skip = 0;

  /** A single packet comes back as it is. */
  first(burst: Packet): Packet | undefined {
    this.burst = burst;
    this.index = burst.count > 1 ? 0 : 1;
    if (burst.count === 1) return burst;
    this.extent = 0;
    this.skip = 0;
    this.packet.copyHeaders(burst);
    return this.next();
  }

  next(): Packet | undefined {
    const { packet, burst, index } = this;
    if (index === burst.count) return undefined;
    const isFinal = ++this.index === burst.count;
    const isFirst = index === 0 && (burst.traits & Trait.First) !== 0;
    const isLast = isFinal && (burst.traits & Trait.Last) !== 0;
    const kind = kindAt(MESSAGE_KINDS[burst.kind], isFirst, isLast);
    packet.begin((burst.opcode & Service.Mask) | kind, burst.qpn, psnAdd(burst.psn, index));
    packet.offset = burst.offset + index * burst.mtu;
    packet.solicited = isFinal && burst.solicited;
    packet.ackRequest = isFinal && burst.ackRequest;
    packet.payloadLength = isFinal ? burst.payloadLength - index * burst.mtu : burst.mtu;
    this.takePayload();
    return packet;
  }

  private takePayload(): void {
    const { payload } = this.burst;
    for (let left = this.packet.payloadLength; left > 0; ) {
      const taken = Math.min(left, payload.length(this.extent) - this.skip);
      this.packet.payload.pushPartOf(payload, this.extent, this.skip, taken);
      left -= taken;
      this.skip += taken;
      if (this.skip < payload.length(this.extent)) continue;
      this.extent++;
      this.skip = 0;
    }
  }
}

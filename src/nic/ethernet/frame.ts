import { FrameFlag } from '../../model/frame-flags.js';
import type { Arena } from '../../os/memory.js';
import { FrameHeaders } from '../../wire/frame-headers.js';
import { Packet } from '../../wire/packet.js';

const UNKNOWN = -2;

/** The frame that is being steered. It lies in this process, since its headers are read. */
export class EthernetFrame {
  readonly outer = new FrameHeaders();
  /** A responder takes payload in this shape. */
  readonly packet = new Packet();
  private readonly tunnelled = new FrameHeaders();
  private networkId = UNKNOWN;

  load(arena: Arena, offset: number, length: number): void {
    this.outer.parse(arena.view, offset, offset + length);
    this.packet.payload.setWithin(arena, offset, length);
    this.packet.payloadLength = length;
    this.networkId = UNKNOWN;
  }

  /** Of its VXLAN header, or -1. Few frames are asked, so it is found on demand. */
  get tunnelId(): number {
    if (this.networkId === UNKNOWN) this.networkId = this.outer.parseInner(this.tunnelled);
    return this.networkId;
  }

  headers(isInner: boolean): FrameHeaders | undefined {
    if (!isInner) return this.outer;
    return this.tunnelId < 0 ? undefined : this.tunnelled;
  }
}

export const isUdp = ({ flags }: FrameHeaders): boolean => (flags & FrameFlag.L4Type) === FrameFlag.Udp;

export const isTcp = (headers: FrameHeaders): boolean => (headers.flags & FrameFlag.L4Type) !== 0 && !isUdp(headers);

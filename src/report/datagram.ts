/** Finds RoCE in a captured packet: version 2 over IPv4, IPv6 or VXLAN, or version 1. */
import { FrameFlag } from '../model/frame-flags.js';
import { IPV4_HEADER_BYTES } from '../model/grh.js';
import { isKnownLinkType, NetworkLayer } from '../wire/capture/link-layer.js';
import type { CapturedPacket } from '../wire/capture/packet.js';
import { ETHER_TYPE_AT, ETHERNET_HEADER_BYTES, EtherType } from '../wire/ethernet.js';
import { FrameHeaders } from '../wire/frame-headers.js';
import { HeaderBytes } from '../wire/headers.js';
import { IPV6_HEADER_BYTES, ROCE_PORT, UDP_HEADER_BYTES } from '../wire/ip.js';

const ROCE_V1: number = 0x8915;
const MAC_CONTROL: number = 0x8808;
const IP_HEADER_BYTES = new Map([
  [EtherType.Ipv4, IPV4_HEADER_BYTES],
  [EtherType.Ipv6, IPV6_HEADER_BYTES],
]);
const CONGESTION_EXPERIENCED = 3;

export type Content = 'roce' | 'other' | 'pause' | 'cut' | 'unknownLink';

export class Datagram {
  readonly link = new NetworkLayer();
  /** An address's 4 or 16 bytes as a Latin-1 string, which is a cheap key. */
  source = '';
  destination = '';
  /** The offset of its first transport header, in the captured packet's buffer. */
  offset = 0;
  /** Its length on the wire, and how much of that is in the file. */
  length = 0;
  captured = 0;
  isCongested = false;
  hasChecksum = false;

  /** The packet's start behind a made-up Ethernet header, whatever its link was. */
  private readonly head = Buffer.alloc(256);
  private readonly view = new DataView(this.head.buffer, this.head.byteOffset, this.head.length);
  private readonly outer = new FrameHeaders();
  private readonly inner = new FrameHeaders();

  find(packet: CapturedPacket): Content {
    const { link, head, view, outer, inner } = this;
    if (!link.locate(packet)) return isKnownLinkType(packet.interface.linkType) ? 'cut' : 'unknownLink';
    if (link.etherType === MAC_CONTROL) return 'pause';
    view.setUint16(ETHER_TYPE_AT, link.etherType);
    const copied = packet.bytes.copy(head, ETHERNET_HEADER_BYTES, link.offset, link.offset + link.length);
    const end = ETHERNET_HEADER_BYTES + copied;
    outer.parse(view, 0, end);
    const headers = outer.parseInner(inner) < 0 ? outer : inner;
    const { ipAt, portsAt, flags } = headers;

    if (headers.etherType === ROCE_V1) {
      if (ipAt + IPV6_HEADER_BYTES > end) return 'cut';
      this.hasChecksum = this.isCongested = false;
      this.readAddresses(ipAt + 8, 16);
      return this.place(ipAt + IPV6_HEADER_BYTES, view.getUint16(ipAt + 4));
    }
    const ipBytes = IP_HEADER_BYTES.get(headers.etherType);
    if (ipBytes && ipAt + ipBytes + UDP_HEADER_BYTES > end && packet.length < packet.originalLength) return 'cut';
    if ((flags & FrameFlag.L4Type) !== FrameFlag.Udp || view.getUint16(portsAt + 2) !== ROCE_PORT) return 'other';
    this.isCongested = ((head[ipAt + 1] >> (flags & FrameFlag.Ipv6 ? 4 : 0)) & 3) === CONGESTION_EXPERIENCED;
    this.hasChecksum = view.getUint16(portsAt + 6) !== 0;
    this.readAddresses(headers.addressesAt, headers.addressBytes);
    return this.place(portsAt + UDP_HEADER_BYTES, view.getUint16(portsAt + 4) - UDP_HEADER_BYTES);
  }

  private readAddresses(at: number, bytes: number): void {
    this.source = this.head.toString('latin1', at, at + bytes);
    this.destination = this.head.toString('latin1', at + bytes, at + 2 * bytes);
  }

  private place(inHead: number, length: number): Content {
    const skipped = inHead - ETHERNET_HEADER_BYTES;
    this.offset = this.link.offset + skipped;
    this.length = length;
    this.captured = Math.min(length, this.link.length - skipped);
    if (length < HeaderBytes.Bth) return 'other';
    return this.captured < HeaderBytes.Bth ? 'cut' : 'roce';
  }
}

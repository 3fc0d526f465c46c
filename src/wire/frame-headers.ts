/** Ethernet, IP, TCP, UDP and VXLAN, as far as a card reads them. Any bytes at all may be offered. */
import { FrameFlag } from '../model/frame-flags.js';
import { IPV4_HEADER_BYTES } from '../model/grh.js';
import { ETHER_TYPE_AT, ETHERNET_HEADER_BYTES, EtherType, isVlanTag, VLAN_TAG_BYTES } from './ethernet.js';
import { IPV6_HEADER_BYTES, UDP_HEADER_BYTES } from './ip.js';

export const enum Protocol {
  HopByHop = 0,
  Tcp = 6,
  Udp = 17,
  Routing = 43,
  Fragment = 44,
  DestinationOptions = 60,
}

const TCP_HEADER_BYTES = 20;
const TCP_ACK = 0x10;
const VXLAN_PORT = 4789;
const VXLAN_HEADER_BYTES = 8;
const VXLAN_HAS_ID = 0x08;
const SEGMENT_ROUTING = 4;
const VALID_SUM = 0xffff;

/** The ones' complement sum of a range, added to `sum`. Ranges have at most 64 KiB. */
function addUp(view: DataView, start: number, end: number, sum: number): number {
  let total = sum;
  let at = start;
  for (; at + 4 <= end; at += 4) {
    const word = view.getInt32(at);
    total = (total + (word >>> 16) + (word & 0xffff)) | 0;
  }
  for (let shift = 8; at < end; at++, shift ^= 8) total += view.getUint8(at) << shift;
  total = (total >>> 16) + (total & 0xffff);
  return (total >>> 16) + (total & 0xffff);
}

/** Where one frame's headers are. A position means something only if `flags` names that header. */
export class FrameHeaders {
  view!: DataView;
  start = 0;
  /** The control information of the first VLAN tag, or -1. */
  vlan = -1;
  /** The one behind the tags. */
  etherType = EtherType.None;
  /** The `FrameFlag`s of the types; `verify` adds those of the checksums. */
  flags = 0;
  ipAt = 0;
  /** The source, with the destination behind it. */
  addressesAt = 0;
  addressBytes = 0;
  /** The one behind the extension headers. */
  protocol = 0;
  portsAt = 0;
  private end = 0;
  /** Where IP says that the packet ends: before the padding, or past the end of a cut frame. */
  private ipEnd = 0;
  /** A routing header can name another than the IP header does. */
  private finalDestinationAt = 0;

  /** The frame has at least an Ethernet header. */
  parse(view: DataView, start: number, end: number): void {
    this.view = view;
    this.start = start;
    this.end = end;
    this.flags = FrameFlag.L2Ok;
    this.vlan = -1;
    let type = view.getUint16(start + ETHER_TYPE_AT);
    let at = start + ETHERNET_HEADER_BYTES;
    for (; isVlanTag(type) && at + VLAN_TAG_BYTES <= end; at += VLAN_TAG_BYTES) {
      if (this.vlan < 0) this.vlan = view.getUint16(at);
      type = view.getUint16(at + 2);
    }
    this.etherType = type;
    this.ipAt = at;
    if (type === EtherType.Ipv4) this.parseIpv4(at);
    else if (type === EtherType.Ipv6) this.parseIpv6(at);
  }

  get isMulticast(): boolean {
    return (this.view.getUint8(this.start) & 1) !== 0;
  }

  /** Parses the frame that this one carries in VXLAN, and returns the network's identifier. -1 if there is none. */
  parseInner(inner: FrameHeaders): number {
    const { view, portsAt } = this;
    const at = portsAt + UDP_HEADER_BYTES;
    const end = Math.min(this.end, this.ipEnd);
    if ((this.flags & FrameFlag.L4Type) !== FrameFlag.Udp || view.getUint16(portsAt + 2) !== VXLAN_PORT) return -1;
    if (at + VXLAN_HEADER_BYTES + ETHERNET_HEADER_BYTES > end || !(view.getUint8(at) & VXLAN_HAS_ID)) return -1;
    inner.parse(view, at + VXLAN_HEADER_BYTES, end);
    return view.getInt32(at + 4) >>> 8;
  }

  verify(): void {
    const { view, flags } = this;
    if (flags & FrameFlag.Ipv6 || (flags & FrameFlag.Ipv4 && this.sumIpv4() === VALID_SUM)) {
      this.flags |= FrameFlag.L3Ok;
    }
    const end = this.transportEnd();
    if (end < 0) return;
    // UDP over IPv4 may do without a checksum.
    const isAbsent = this.protocol === Protocol.Udp && view.getUint16(this.checksumAt) === 0;
    if (isAbsent ? flags & FrameFlag.Ipv4 : this.sumTransport(end) === VALID_SUM) this.flags |= FrameFlag.L4Ok;
  }

  fillIpChecksum(): void {
    if (!(this.flags & FrameFlag.Ipv4)) return;
    this.view.setUint16(this.ipAt + 10, 0);
    this.view.setUint16(this.ipAt + 10, ~this.sumIpv4());
  }

  fillTransportChecksum(): void {
    const end = this.transportEnd();
    if (end < 0) return;
    this.view.setUint16(this.checksumAt, 0);
    const checksum = this.sumTransport(end) ^ 0xffff;
    this.view.setUint16(this.checksumAt, checksum === 0 && this.protocol === Protocol.Udp ? 0xffff : checksum);
  }

  private parseIpv4(at: number): void {
    const { view } = this;
    if (at + IPV4_HEADER_BYTES > this.end || view.getUint8(at) >> 4 !== 4) return;
    const headerBytes = 4 * (view.getUint8(at) & 15);
    if (headerBytes < IPV4_HEADER_BYTES || at + headerBytes > this.end) return;
    this.flags |= headerBytes > IPV4_HEADER_BYTES ? FrameFlag.Ipv4 | FrameFlag.IpOptions : FrameFlag.Ipv4;
    if (view.getUint16(at + 6) & 0x3fff) this.flags |= FrameFlag.Fragment;
    this.ipEnd = at + view.getUint16(at + 2);
    this.setAddresses(at + 12, 4);
    this.parseTransport(view.getUint8(at + 9), at + headerBytes);
  }

  private parseIpv6(start: number): void {
    const { view } = this;
    if (start + IPV6_HEADER_BYTES > this.end || view.getUint8(start) >> 4 !== 6) return;
    this.flags |= FrameFlag.Ipv6;
    this.ipEnd = start + IPV6_HEADER_BYTES + view.getUint16(start + 4);
    this.setAddresses(start + 8, 16);
    let protocol = view.getUint8(start + 6);
    let at = start + IPV6_HEADER_BYTES;
    while (isExtension(protocol) && at + 8 <= this.end && !(this.flags & FrameFlag.Fragment)) {
      const next = at + (protocol === Protocol.Fragment ? 8 : 8 + 8 * view.getUint8(at + 1));
      this.flags |= FrameFlag.IpOptions;
      if (protocol === Protocol.Fragment && view.getUint16(at + 2) & 0xfff9) this.flags |= FrameFlag.Fragment;
      if (protocol === Protocol.Routing && view.getUint8(at + 3) > 0 && next >= at + 24) {
        this.finalDestinationAt = view.getUint8(at + 2) === SEGMENT_ROUTING ? at + 8 : next - 16;
      }
      protocol = view.getUint8(at);
      at = next;
    }
    this.parseTransport(protocol, at);
  }

  private setAddresses(at: number, bytes: number): void {
    this.addressesAt = at;
    this.addressBytes = bytes;
    this.finalDestinationAt = at + bytes;
  }

  /** Not even the first fragment has ports, so that all fragments of a packet are steered alike. */
  private parseTransport(protocol: number, at: number): void {
    this.protocol = protocol;
    this.portsAt = at;
    if (this.flags & FrameFlag.Fragment) return;
    const room = Math.min(this.end, this.ipEnd) - at;
    if (protocol === Protocol.Udp && room >= UDP_HEADER_BYTES) this.flags |= FrameFlag.Udp;
    if (protocol !== Protocol.Tcp || room < TCP_HEADER_BYTES) return;
    const hasData = at + 4 * (this.view.getUint8(at + 12) >> 4) < this.ipEnd;
    if (!(this.view.getUint8(at + 13) & TCP_ACK)) this.flags |= FrameFlag.Tcp;
    else this.flags |= hasData ? FrameFlag.TcpDataAndAck : FrameFlag.TcpEmptyAck;
  }

  private get checksumAt(): number {
    return this.portsAt + (this.protocol === Protocol.Udp ? 6 : 16);
  }

  /** Where the bytes end that the checksum of TCP or UDP covers. -1 unless they are all here. */
  private transportEnd(): number {
    if (!(this.flags & FrameFlag.L4Type) || this.ipEnd > this.end) return -1;
    if (this.protocol === Protocol.Tcp) return this.ipEnd;
    const length = this.view.getUint16(this.portsAt + 4);
    return length >= UDP_HEADER_BYTES && this.portsAt + length <= this.ipEnd ? this.portsAt + length : -1;
  }

  private sumIpv4(): number {
    return addUp(this.view, this.ipAt, this.portsAt, 0);
  }

  private sumTransport(end: number): number {
    const { view, addressesAt, addressBytes, finalDestinationAt, portsAt } = this;
    const withSource = addUp(view, addressesAt, addressesAt + addressBytes, this.protocol + end - portsAt);
    return addUp(view, portsAt, end, addUp(view, finalDestinationAt, finalDestinationAt + addressBytes, withSource));
  }
}

const isExtension = (protocol: number): boolean =>
  protocol === Protocol.HopByHop ||
  protocol === Protocol.Routing ||
  protocol === Protocol.Fragment ||
  protocol === Protocol.DestinationOptions;

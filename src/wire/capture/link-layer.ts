/** The headers that capture tools put before an IP packet. */
import { ETHER_TYPE_AT, ETHERNET_HEADER_BYTES, EtherType, isVlanTag, VLAN_TAG_BYTES } from '../ethernet.js';
import type { CapturedPacket, Direction } from './packet.js';

/** The numbers are those of tcpdump's registry. */
export const enum LinkType {
  Null = 0,
  Ethernet = 1,
  /** What some systems write for `Raw`. */
  BsdRaw = 12,
  OpenBsdRaw = 14,
  Raw = 101,
  Loop = 108,
  LinuxCooked = 113,
  /** The reader turns those of its records that are Ethernet into that. */
  Erf = 197,
  Ipv4 = 228,
  Ipv6 = 229,
  InfiniBand = 247,
  LinuxCooked2 = 276,
}

interface LinkHeader {
  readonly bytes: number;
  /** Without one, the packet's first four bits tell its IP version. */
  readonly etherTypeAt?: number;
  /** Of Linux's one-byte packet type. */
  readonly packetTypeAt?: number;
}

const HEADERS = new Map<LinkType, LinkHeader>([
  [LinkType.Ethernet, { bytes: ETHERNET_HEADER_BYTES, etherTypeAt: ETHER_TYPE_AT }],
  [LinkType.LinuxCooked, { bytes: 16, etherTypeAt: 14, packetTypeAt: 1 }],
  [LinkType.LinuxCooked2, { bytes: 20, etherTypeAt: 0, packetTypeAt: 10 }],
  [LinkType.Null, { bytes: 4 }],
  [LinkType.Loop, { bytes: 4 }],
  [LinkType.Raw, { bytes: 0 }],
  [LinkType.BsdRaw, { bytes: 0 }],
  [LinkType.OpenBsdRaw, { bytes: 0 }],
  [LinkType.Ipv4, { bytes: 0 }],
  [LinkType.Ipv6, { bytes: 0 }],
]);

const PACKET_OUTGOING = 4;

export const isKnownLinkType = (linkType: number): boolean => HEADERS.has(linkType);

const UNREAD_LINKS = new Map([
  [LinkType.Erf, 'ERF records that are not Ethernet, such as native InfiniBand'],
  [LinkType.InfiniBand, 'native InfiniBand'],
]);

export const nameLinkType = (linkType: number): string =>
  `link type ${linkType}${UNREAD_LINKS.has(linkType) ? ` (${UNREAD_LINKS.get(linkType)})` : ''}`;

/** What a captured packet carries behind its link's header and its VLAN tags. */
export class NetworkLayer {
  etherType = EtherType.None;
  /** In the packet's `bytes` and `view`. */
  offset = 0;
  length = 0;
  /** From the packet's flags, or else from a cooked header. */
  direction: Direction | undefined = undefined;

  /** False if the link type is unknown, or the packet is cut before its payload. */
  locate(packet: CapturedPacket): boolean {
    const header = HEADERS.get(packet.interface.linkType);
    if (!header || packet.length <= header.bytes) return false;
    const { view, offset } = packet;
    const end = offset + packet.length;
    let at = offset + header.bytes;
    let type = header.etherTypeAt === undefined ? typeOfIp(view, at) : view.getUint16(offset + header.etherTypeAt);
    for (; isVlanTag(type); at += VLAN_TAG_BYTES) {
      if (at + VLAN_TAG_BYTES >= end) return false;
      type = view.getUint16(at + 2);
    }
    this.etherType = type;
    this.offset = at;
    this.length = end - at;
    this.direction = packet.direction;
    if (header.packetTypeAt !== undefined) {
      this.direction ??= view.getUint8(offset + header.packetTypeAt) === PACKET_OUTGOING ? 'out' : 'in';
    }
    return true;
  }
}

function typeOfIp(view: DataView, at: number): EtherType {
  const version = view.getUint8(at) >> 4;
  if (version === 4) return EtherType.Ipv4;
  return version === 6 ? EtherType.Ipv6 : EtherType.None;
}

/** Endace's records, which ibdump and capture cards put around each packet of a pcap or pcapng file. */
import { LinkType } from './link-layer.js';
import type { CapturedPacket, CaptureInterface } from './packet.js';

const [TYPE_AT, WIRE_LENGTH_AT, HEADER_BYTES] = [8, 14, 16];
const HAS_EXTENSION = 0x80;
const EXTENSION_BYTES = 8;
/** Plain, and with three kinds of a filter's mark. Each has two bytes of padding before its frame. */
const ETHERNET_TYPES = [2, 11, 16, 20];
const PADDING_BYTES = 2;

export class ErfRecords {
  private readonly asEthernet = new WeakMap<CaptureInterface, CaptureInterface>();

  /** Makes the packet the Ethernet frame that its record holds. Any other record stays as it is. */
  unwrap(packet: CapturedPacket): void {
    const { view, offset, length, interface: source } = packet;
    if (length < HEADER_BYTES) return;
    let type = view.getUint8(offset + TYPE_AT);
    if (!ETHERNET_TYPES.includes(type & ~HAS_EXTENSION)) return;
    let at = HEADER_BYTES;
    for (; type & HAS_EXTENSION && at < length; at += EXTENSION_BYTES) type = view.getUint8(offset + at);
    at = Math.min(at + PADDING_BYTES, length);

    const inner = this.asEthernet.get(source) ?? {
      index: source.index,
      name: source.name,
      linkType: LinkType.Ethernet,
    };
    this.asEthernet.set(source, inner);
    packet.interface = inner;
    packet.offset += at;
    // A record may be padded beyond its frame.
    const wireLength = view.getUint16(offset + WIRE_LENGTH_AT);
    packet.setLengths(Math.min(length - at, wireLength), wireLength, 0);
    // Wireshark takes the record's time too: seconds, in fixed point.
    const seconds = view.getUint32(offset + 4, true);
    if (seconds === 0) return;
    packet.seconds = seconds;
    packet.nanoseconds = Math.floor((view.getUint32(offset, true) / 2 ** 32) * 1e9);
  }
}

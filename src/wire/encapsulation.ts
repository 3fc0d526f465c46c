import type { Gid } from '../model/gid.js';
import { IPV4_HEADER_BYTES, ipv4Checksum } from '../model/grh.js';
import { ETHER_TYPE_AT, ETHERNET_HEADER_BYTES, EtherType, MAC_BYTES } from './ethernet.js';
import {
  IPV6_HEADER_BYTES,
  type IpFields,
  ROCE_PORT,
  UDP_HEADER_BYTES,
  writeIpv4Header,
  writeIpv6Header,
  writeUdpHeader,
} from './ip.js';

/** A frame as it would lie on a cable. A socket hides these headers, so they are made anew, as a card would send them. */
export function wrapInEthernet(fields: IpFields, frame: Uint8Array, macOf: (address: Gid) => Uint8Array): Uint8Array {
  const { source, destination } = fields;
  const udp = ETHERNET_HEADER_BYTES + (destination.isIpv4 ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES);
  const bytes = new Uint8Array(udp + UDP_HEADER_BYTES + frame.length);
  const view = new DataView(bytes.buffer);
  bytes.set(macOf(destination), 0);
  bytes.set(macOf(source), MAC_BYTES);
  view.setUint16(ETHER_TYPE_AT, destination.isIpv4 ? EtherType.Ipv4 : EtherType.Ipv6);
  if (destination.isIpv4) {
    writeIpv4Header(view, ETHERNET_HEADER_BYTES, fields, frame.length);
    view.setUint16(ETHERNET_HEADER_BYTES + 10, ipv4Checksum(view, ETHERNET_HEADER_BYTES));
  } else {
    writeIpv6Header(view, ETHERNET_HEADER_BYTES, fields, frame.length);
  }
  writeUdpHeader(view, udp, ROCE_PORT, frame.length);
  bytes.set(frame, udp + UDP_HEADER_BYTES);
  return bytes;
}

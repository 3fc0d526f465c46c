/** The IP and UDP headers around a frame. A socket hides them, yet the ICRC and a datagram's GRH both contain them. */

import { MTUS, type Mtu } from '../model/attributes.js';
import type { Gid } from '../model/gid.js';
import { IPV4_HEADER_BYTES, IPV4_IN_GRH, ipv4Checksum } from '../model/grh.js';
import { type Marking, TRAFFIC_CLASS_SHIFT } from '../model/marking.js';

export const ROCE_PORT = 4791;
export const IPV6_HEADER_BYTES = 40;
export const UDP_HEADER_BYTES = 8;

const UDP_PROTOCOL = 17;
const DONT_FRAGMENT = 0x4000;

/** What Linux reserves for RoCE's headers when it derives a port's MTU. */
const HEADER_ALLOWANCE = 96;

export const largestMtuOn = (interfaceMtu: number): Mtu =>
  MTUS.findLast((mtu) => mtu + HEADER_ALLOWANCE <= interfaceMtu) ?? MTUS[0];

export interface IpFields extends Readonly<Marking> {
  readonly source: Gid;
  readonly destination: Gid;
}

/** Identification and checksum are left zero. */
export function writeIpv4Header(view: DataView, at: number, fields: IpFields, frameLength: number): void {
  const { source, destination, flowInfo, hopLimit } = fields;
  view.setInt32(
    at,
    0x45000000 | ((flowInfo >> TRAFFIC_CLASS_SHIFT) << 16) | (IPV4_HEADER_BYTES + UDP_HEADER_BYTES + frameLength),
  );
  view.setInt32(at + 4, DONT_FRAGMENT);
  view.setInt32(at + 8, (hopLimit << 24) | (UDP_PROTOCOL << 16));
  view.setInt32(at + 12, source.words[3], true);
  view.setInt32(at + 16, destination.words[3], true);
}

export function writeIpv6Header(view: DataView, at: number, fields: IpFields, frameLength: number): void {
  const { source, destination, flowInfo, hopLimit } = fields;
  view.setInt32(at, 0x60000000 | flowInfo);
  view.setInt32(at + 4, ((UDP_HEADER_BYTES + frameLength) << 16) | (UDP_PROTOCOL << 8) | hopLimit);
  for (let word = 0; word < 4; word++) {
    view.setInt32(at + 8 + 4 * word, source.words[word], true);
    view.setInt32(at + 24 + 4 * word, destination.words[word], true);
  }
}

export function writeUdpHeader(view: DataView, at: number, sourcePort: number, frameLength: number): void {
  view.setInt32(at, (sourcePort << 16) | ROCE_PORT);
  view.setInt32(at + 4, (UDP_HEADER_BYTES + frameLength) << 16);
}

export function writeGrh(view: DataView, fields: IpFields, frameLength: number): void {
  if (fields.destination.isIpv4) {
    for (let at = 0; at < IPV4_IN_GRH; at += 4) view.setInt32(at, 0);
    writeIpv4Header(view, IPV4_IN_GRH, fields, frameLength);
    view.setUint16(IPV4_IN_GRH + 10, ipv4Checksum(view, IPV4_IN_GRH));
  } else {
    writeIpv6Header(view, 0, fields, frameLength);
  }
}

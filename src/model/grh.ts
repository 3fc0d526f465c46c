import { Gid } from './gid.js';

/** A datagram's receive buffer starts with a routing header: on RoCEv2 the IPv6 header, or the IPv4 one at its end. */
export const GRH_BYTES = 40;
export const IPV4_HEADER_BYTES = 20;
export const IPV4_IN_GRH = GRH_BYTES - IPV4_HEADER_BYTES;

export function ipv4Checksum(view: DataView, at: number): number {
  let sum = 0;
  for (let offset = 0; offset < IPV4_HEADER_BYTES; offset += 2) sum += view.getUint16(at + offset);
  sum = (sum & 0xffff) + (sum >> 16);
  return ~(sum + (sum >> 16)) & 0xffff;
}

/**
 * The sender that a GRH names. A card may leave anything before an IPv4 header, so where that looks like IPv6 the
 * checksum decides. Elsewhere it does not count: Soft-RoCE sets none within one device.
 */
export function grhSource(grh: Uint8Array): Gid | undefined {
  if (grh.length < GRH_BYTES) return undefined;
  const view = new DataView(grh.buffer, grh.byteOffset, GRH_BYTES);
  const mayBeIpv6 = grh[0] >> 4 === 6;
  const isIpv4 = grh[IPV4_IN_GRH] === 0x45 && (!mayBeIpv6 || ipv4Checksum(view, IPV4_IN_GRH) === 0);
  if (isIpv4) return Gid.ofIpv4(grh.subarray(32, 36));
  return mayBeIpv6 ? new Gid(grh.subarray(8, 24)) : undefined;
}

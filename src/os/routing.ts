/** The kernel's tables of routes and of neighbours. Addresses are 4 or 16 bytes. */

import { closeDescriptor, trySyscall } from './addon.js';
import { AF_INET, AF_INET6 } from './constants.js';
import { attributesOf, encodeAttribute } from './netlink-attributes.js';
import { ask, MessageType } from './rtnetlink.js';
import { i32, Struct, u8, u16, u32 } from './struct.js';
import { openDatagramSocket, socketAddress } from './udp.js';

/** Where a packet goes first: to its destination or to a gateway, on the interface with this index. */
export interface NextHop {
  readonly index: number;
  readonly ip: Uint8Array;
}

export interface Neighbour extends NextHop {
  readonly state: 'known' | 'asked' | 'failed';
}

// biome-ignore format: one structure
const ROUTE = new Struct('rtmsg', {
  rtm_family: u8, rtm_dst_len: u8, rtm_src_len: u8, rtm_tos: u8, rtm_table: u8, rtm_protocol: u8, rtm_scope: u8,
  rtm_type: u8, rtm_flags: u32,
});
const NEIGHBOUR = new Struct('ndmsg', {
  ndm_family: u8,
  ndm_ifindex: i32,
  ndm_state: u16,
  ndm_flags: u8,
  ndm_type: u8,
});
const [RTA_DST, RTA_SRC, RTA_OIF, RTA_GATEWAY] = [1, 2, 4, 5];
const [RTN_UNICAST, RTN_LOCAL, RTN_MULTICAST] = [1, 2, 5];
const NDA_DST = 1;
const [NUD_INCOMPLETE, NUD_VALID] = [0x01, 0xde];
const DISCARD_PORT = 9;

const familyOf = (ip: Uint8Array): number => (ip.length === 4 ? AF_INET : AF_INET6);

/** `local` if no neighbour is needed, as for this machine's own addresses. Nothing if there is no route. */
export function findRoute(destination: Uint8Array, source?: Uint8Array): NextHop | 'local' | undefined {
  const bits = 8 * destination.length;
  const answer = ask(
    MessageType.GetRoute,
    ROUTE.encode({ rtm_family: familyOf(destination), rtm_dst_len: bits, rtm_src_len: source && bits }),
    encodeAttribute(RTA_DST, destination),
    ...(source ? [encodeAttribute(RTA_SRC, source)] : []),
  );
  if (typeof answer === 'number') return undefined;
  const { rtm_type } = ROUTE.read(answer);
  if (rtm_type >= RTN_LOCAL && rtm_type <= RTN_MULTICAST) return 'local';
  if (rtm_type !== RTN_UNICAST) return undefined;
  const attributes = attributesOf(answer, ROUTE.size);
  return { index: attributes.get(RTA_OIF)?.readInt32LE() ?? 0, ip: attributes.get(RTA_GATEWAY) ?? destination };
}

export function decodeNeighbour(body: Buffer): Neighbour {
  const { ndm_ifindex, ndm_state } = NEIGHBOUR.read(body);
  const ip = attributesOf(body, NEIGHBOUR.size).get(NDA_DST) ?? Buffer.alloc(0);
  const unknown = ndm_state & NUD_INCOMPLETE ? 'asked' : 'failed';
  return { index: ndm_ifindex, ip, state: ndm_state & NUD_VALID ? 'known' : unknown };
}

export function findNeighbour({ index, ip }: NextHop): Neighbour | undefined {
  const request = NEIGHBOUR.encode({ ndm_family: familyOf(ip), ndm_ifindex: index });
  const answer = ask(MessageType.GetNeighbour, request, encodeAttribute(NDA_DST, ip));
  return typeof answer === 'number' ? undefined : decodeNeighbour(answer);
}

/** Without privileges, only a packet makes the kernel ask for a neighbour. As libibverbs does, this sends an empty one. */
export function solicit(destination: Uint8Array, source: Uint8Array): void {
  const fd = openDatagramSocket(familyOf(source));
  const [from, to] = [socketAddress(source, 0), socketAddress(destination, DISCARD_PORT)];
  trySyscall('bind', fd, from, from.length);
  trySyscall('connect', fd, to, to.length);
  trySyscall('write', fd, to, 0);
  closeDescriptor(fd);
}

import { FrameFlag } from '../../../model/frame-flags.js';
import type { Frame } from '../../../model/packet-frame.js';

/**
 * The bits of a frame's `flags`, which in a tunnel describe the outer headers. The type of a layer is a number, so
 * compare `flags & PacketFlag.l4Type` with one.
 */
export const PacketFlag = Object.freeze({
  /** Every packet has it. */
  l2Ok: FrameFlag.L2Ok as number,
  /** IPv6, or IPv4 with a good header checksum. */
  l3Ok: FrameFlag.L3Ok as number,
  /** Whole TCP or UDP with a good checksum, or UDP over IPv4 with none. */
  l4Ok: FrameFlag.L4Ok as number,
  /** A fragment has no `l4Type`. */
  fragment: FrameFlag.Fragment as number,
  /** IPv4 options, or IPv6 extension headers. */
  ipOptions: FrameFlag.IpOptions as number,
  l3Type: FrameFlag.L3Type as number,
  ipv4: FrameFlag.Ipv4 as number,
  ipv6: FrameFlag.Ipv6 as number,
  l4Type: FrameFlag.L4Type as number,
  /** A segment without ACK. */
  tcp: FrameFlag.Tcp as number,
  udp: FrameFlag.Udp as number,
  tcpEmptyAck: FrameFlag.TcpEmptyAck as number,
  tcpDataAck: FrameFlag.TcpDataAndAck as number,
});

const WORDS: readonly (readonly [word: string, value: FrameFlag, mask?: FrameFlag])[] = [
  ['ipv4', FrameFlag.Ipv4, FrameFlag.L3Type],
  ['ipv6', FrameFlag.Ipv6, FrameFlag.L3Type],
  ['ip-options', FrameFlag.IpOptions],
  ['fragment', FrameFlag.Fragment],
  ['tcp', FrameFlag.Tcp, FrameFlag.L4Type],
  ['udp', FrameFlag.Udp, FrameFlag.L4Type],
  ['tcp-empty-ack', FrameFlag.TcpEmptyAck, FrameFlag.L4Type],
  ['tcp-data-ack', FrameFlag.TcpDataAndAck, FrameFlag.L4Type],
  ['l2-ok', FrameFlag.L2Ok],
  ['l3-ok', FrameFlag.L3Ok],
  ['l4-ok', FrameFlag.L4Ok],
];

/** A line for each packet, such as `queue 0: 60 bytes ipv4 udp l2-ok l3-ok l4-ok`. */
export const traceFrame = ({ count, queue, lengths, flags }: Frame): string[] =>
  Array.from({ length: count }, (_, index) => {
    const words = WORDS.filter(([, value, mask = value]) => (flags[index] & mask) === value).map(([word]) => word);
    return [`queue ${queue}: ${lengths[index]} bytes`, ...words].join(' ');
  });

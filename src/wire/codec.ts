/** A frame is the payload of a RoCEv2 UDP datagram: headers, payload, pad and ICRC. */
import {
  bthPad,
  bthVersion,
  HeaderBytes,
  padFor,
  readAeth,
  readAtomicAckEth,
  readAtomicEth,
  readBth,
  readDcEth,
  readDeth,
  readReth,
  readSrdEth,
  readWord,
  readXrcEth,
  writeAeth,
  writeAtomicAckEth,
  writeAtomicEth,
  writeBth,
  writeDcEth,
  writeDeth,
  writeReth,
  writeSrdEth,
  writeWord,
  writeXrcEth,
} from './headers.js';
import { MESSAGE_KINDS, Service, TRAITS, Trait } from './opcodes.js';
import type { Packet } from './packet.js';
import { packetCount } from './psn.js';

export const ICRC_BYTES = 4;
export const MIN_FRAME_BYTES = HeaderBytes.Bth + ICRC_BYTES;
export const MAX_PAYLOAD_BYTES = 4096;
export const MAX_BURST_PACKETS = 64;
export const MAX_FRAME_BYTES =
  MIN_FRAME_BYTES + HeaderBytes.DcEth + HeaderBytes.Reth + HeaderBytes.Word + MAX_PAYLOAD_BYTES;

const HEADER_BYTES = TRAITS.map(
  (traits) =>
    HeaderBytes.Bth +
    (traits & Trait.Deth ? HeaderBytes.Deth : 0) +
    (traits & Trait.XrcEth ? HeaderBytes.Word : 0) +
    (traits & Trait.DcEth ? HeaderBytes.DcEth : 0) +
    (traits & Trait.SrdEth ? HeaderBytes.SrdEth : 0) +
    (traits & Trait.Reth ? HeaderBytes.Reth : 0) +
    (traits & Trait.AtomicEth ? HeaderBytes.AtomicEth : 0) +
    (traits & Trait.Aeth ? HeaderBytes.Aeth : 0) +
    (traits & Trait.AtomicAckEth ? HeaderBytes.AtomicAckEth : 0) +
    (traits & (Trait.Feth | Trait.Immediate | Trait.Invalidate) ? HeaderBytes.Word : 0),
);

export const frameLength = (packet: Packet): number =>
  HEADER_BYTES[packet.opcode] + packet.payloadLength + padFor(packet.payloadLength) + ICRC_BYTES;

/** The bytes of the frames of all packets of a burst. */
export function wireLength(packet: Packet): number {
  const { count, opcode, traits } = packet;
  if (count === 1) return frameLength(packet);
  const middle = (opcode & Service.Mask) | MESSAGE_KINDS[packet.kind].middle;
  const hasAethTwice = (traits & (Trait.Aeth | Trait.Only)) === (Trait.Aeth | Trait.Only);
  return (
    frameLength(packet) + (count - 1) * (HEADER_BYTES[middle] + ICRC_BYTES) + (hasAethTwice ? HeaderBytes.Aeth : 0)
  );
}

/** Writes all of a frame but its payload and ICRC. Returns where the payload goes. */
export function encodeFrame(view: DataView, start: number, packet: Packet): number {
  const { traits, payloadLength } = packet;
  let at = writeBth(view, start, packet);
  if (traits & Trait.Deth) at = writeDeth(view, at, packet);
  if (traits & Trait.XrcEth) at = writeXrcEth(view, at, packet);
  if (traits & Trait.DcEth) at = writeDcEth(view, at, packet);
  if (traits & Trait.SrdEth) at = writeSrdEth(view, at, packet);
  if (traits & Trait.Feth) at = writeWord(view, at, packet);
  if (traits & Trait.Reth) at = writeReth(view, at, packet);
  if (traits & Trait.AtomicEth) at = writeAtomicEth(view, at, packet);
  if (traits & Trait.Aeth) at = writeAeth(view, at, packet);
  if (traits & Trait.AtomicAckEth) at = writeAtomicAckEth(view, at, packet);
  if (traits & (Trait.Immediate | Trait.Invalidate)) at = writeWord(view, at, packet);
  if (padFor(payloadLength) !== 0) view.setInt32(at + payloadLength, 0);
  return at;
}

function longestPayload({ opcode, traits, kind }: Packet, burstMtu: number): number {
  if (burstMtu === 0) return traits & Trait.Payload ? MAX_PAYLOAD_BYTES : 0;
  const mayHaveSeveral = MESSAGE_KINDS[kind] && TRAITS[(opcode & Service.Mask) | MESSAGE_KINDS[kind].middle] !== 0;
  return mayHaveSeveral ? MAX_BURST_PACKETS * burstMtu : -1;
}

/**
 * Reads a frame's headers and the length of its payload. Returns where the payload is, or -1 if it is malformed.
 * With `burstMtu`, the frame is a burst's.
 */
export function decodeFrame(view: DataView, start: number, length: number, packet: Packet, burstMtu = 0): number {
  if (length < MIN_FRAME_BYTES || (length & 3) !== 0 || bthVersion(view, start) !== 0) return -1;
  let at = readBth(view, start, packet);
  const { traits } = packet;
  const payloadLength = length - HEADER_BYTES[packet.opcode] - bthPad(view, start) - ICRC_BYTES;
  if (traits === 0 || payloadLength < 0 || payloadLength > longestPayload(packet, burstMtu)) return -1;
  packet.payloadLength = payloadLength;
  packet.count = burstMtu === 0 ? 1 : packetCount(payloadLength, burstMtu);
  packet.mtu = burstMtu;
  if (traits & Trait.Deth) at = readDeth(view, at, packet);
  if (traits & Trait.XrcEth) at = readXrcEth(view, at, packet);
  if (traits & Trait.DcEth) at = readDcEth(view, at, packet);
  if (traits & Trait.SrdEth) at = readSrdEth(view, at, packet);
  if (traits & Trait.Feth) at = readWord(view, at, packet);
  if (traits & Trait.Reth) at = readReth(view, at, packet);
  if (traits & Trait.AtomicEth) at = readAtomicEth(view, at, packet);
  if (traits & Trait.Aeth) at = readAeth(view, at, packet);
  if (traits & Trait.AtomicAckEth) at = readAtomicAckEth(view, at, packet);
  if (traits & (Trait.Immediate | Trait.Invalidate)) at = readWord(view, at, packet);
  return at;
}

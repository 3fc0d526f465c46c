/** The InfiniBand transport headers, big-endian. Each function takes its header's offset and returns the next one's. */
import type { Packet } from './packet.js';
import { PSN_MASK } from './psn.js';

export const enum HeaderBytes {
  Bth = 12,
  Deth = 8,
  DcEth = 24,
  SrdEth = 20,
  Reth = 16,
  AtomicEth = 28,
  Aeth = 4,
  AtomicAckEth = 8,
  /** XRCETH, FETH, ImmDt and IETH are one word each. */
  Word = 4,
}

const SOLICITED = 0x80;
const MIGRATED = 0x40;
const ACK_REQUEST = 1 << 31;

/** The payload is padded to whole words. */
export const padFor = (payloadLength: number): number => -payloadLength & 3;
export const bthPad = (view: DataView, at: number): number => (view.getUint8(at + 1) >> 4) & 3;
export const bthVersion = (view: DataView, at: number): number => view.getUint8(at + 1) & 0x0f;

/** Base: opcode, flags and pad, P_Key; congestion marks, queue pair; acknowledgement request, PSN. */
export function readBth(view: DataView, at: number, packet: Packet): number {
  const sequence = view.getInt32(at + 8);
  packet.begin(view.getUint8(at), view.getInt32(at + 4) & 0xffffff, sequence & PSN_MASK);
  packet.solicited = (view.getUint8(at + 1) & SOLICITED) !== 0;
  packet.migrated = (view.getUint8(at + 1) & MIGRATED) !== 0;
  packet.pkey = view.getUint16(at + 2);
  packet.ackRequest = (sequence & ACK_REQUEST) !== 0;
  packet.otherReads = (sequence >> 24) & 0x7f;
  return at + HeaderBytes.Bth;
}

export function writeBth(view: DataView, at: number, packet: Packet): number {
  const flags = (packet.solicited ? SOLICITED : 0) | (packet.migrated ? MIGRATED : 0);
  view.setUint8(at, packet.opcode);
  view.setUint8(at + 1, flags | (padFor(packet.payloadLength) << 4));
  view.setUint16(at + 2, packet.pkey);
  view.setInt32(at + 4, packet.qpn);
  view.setInt32(at + 8, (packet.ackRequest ? ACK_REQUEST : 0) | (packet.otherReads << 24) | packet.psn);
  return at + HeaderBytes.Bth;
}

/** Datagram: Q_Key, source queue pair. */
export function readDeth(view: DataView, at: number, packet: Packet): number {
  packet.qkey = view.getInt32(at);
  packet.sourceQpn = view.getInt32(at + 4) & 0xffffff;
  return at + HeaderBytes.Deth;
}

export function writeDeth(view: DataView, at: number, packet: Packet): number {
  view.setInt32(at, packet.qkey);
  view.setInt32(at + 4, packet.sourceQpn);
  return at + HeaderBytes.Deth;
}

/** Extended reliable connected: the number of a shared receive queue. */
export function readXrcEth(view: DataView, at: number, packet: Packet): number {
  packet.remoteSrq = view.getInt32(at) & 0xffffff;
  return at + HeaderBytes.Word;
}

export function writeXrcEth(view: DataView, at: number, packet: Packet): number {
  view.setInt32(at, packet.remoteSrq & 0xffffff);
  return at + HeaderBytes.Word;
}

/** Dynamically connected, our own: access key, the initiator's number and nonce, its episode and that one's first PSN. */
export function readDcEth(view: DataView, at: number, packet: Packet): number {
  packet.accessKey.read(view, at, false);
  packet.sourceQpn = view.getInt32(at + 8) & 0xffffff;
  packet.nonce = view.getInt32(at + 12);
  packet.episode = view.getInt32(at + 16);
  packet.episodePsn = view.getInt32(at + 20) & PSN_MASK;
  return at + HeaderBytes.DcEth;
}

export function writeDcEth(view: DataView, at: number, packet: Packet): number {
  packet.accessKey.write(view, at, false);
  view.setInt32(at + 8, packet.sourceQpn);
  view.setInt32(at + 12, packet.nonce);
  view.setInt32(at + 16, packet.episode);
  view.setInt32(at + 20, packet.episodePsn);
  return at + HeaderBytes.DcEth;
}

/**
 * Scalable reliable datagram, our own: a DETH, the flow's nonce, a read's MTU and the oldest open PSN, a write's offset.
 * A flow is the packets from one queue pair to another, and has up to 256 open PSNs. Each packet of a write has the whole
 * RETH, so any can arrive first. The receiver gives each PSN one verdict, and repeats that to a duplicate. An
 * acknowledgement has the number of its PSNs in the MSN's place. Only what has no verdict is sent again.
 */
export function readSrdEth(view: DataView, at: number, packet: Packet): number {
  readDeth(view, at, packet);
  packet.nonce = view.getInt32(at + 8);
  packet.readMtu = view.getUint8(at + 12) << 8;
  packet.oldestPsn = view.getInt32(at + 12) & PSN_MASK;
  packet.offset = view.getInt32(at + 16);
  return at + HeaderBytes.SrdEth;
}

export function writeSrdEth(view: DataView, at: number, packet: Packet): number {
  writeDeth(view, at, packet);
  view.setInt32(at + 8, packet.nonce);
  view.setInt32(at + 12, (packet.readMtu << 16) | packet.oldestPsn);
  view.setInt32(at + 16, packet.offset);
  return at + HeaderBytes.SrdEth;
}

/** RDMA: address, key, length. A length from 2 GiB up reads as negative. */
export function readReth(view: DataView, at: number, packet: Packet): number {
  packet.remote.address.read(view, at, false);
  packet.remote.key = view.getInt32(at + 8);
  packet.remoteLength = view.getInt32(at + 12);
  return at + HeaderBytes.Reth;
}

export function writeReth(view: DataView, at: number, packet: Packet): number {
  packet.remote.address.write(view, at, false);
  view.setInt32(at + 8, packet.remote.key);
  view.setInt32(at + 12, packet.remoteLength);
  return at + HeaderBytes.Reth;
}

/** Atomic: address, key, the value to swap in or to add, the value to compare with. */
export function readAtomicEth(view: DataView, at: number, packet: Packet): number {
  packet.remote.address.read(view, at, false);
  packet.remote.key = view.getInt32(at + 8);
  packet.swapOrAdd.read(view, at + 12, false);
  packet.compare.read(view, at + 20, false);
  return at + HeaderBytes.AtomicEth;
}

export function writeAtomicEth(view: DataView, at: number, packet: Packet): number {
  packet.remote.address.write(view, at, false);
  view.setInt32(at + 8, packet.remote.key);
  packet.swapOrAdd.write(view, at + 12, false);
  packet.compare.write(view, at + 20, false);
  return at + HeaderBytes.AtomicEth;
}

/** Acknowledgement: syndrome, and the number of messages that the responder has completed. */
export function readAeth(view: DataView, at: number, packet: Packet): number {
  packet.syndrome = view.getUint8(at);
  packet.msn = view.getInt32(at) & 0xffffff;
  return at + HeaderBytes.Aeth;
}

export function writeAeth(view: DataView, at: number, packet: Packet): number {
  view.setInt32(at, (packet.syndrome << 24) | packet.msn);
  return at + HeaderBytes.Aeth;
}

export function readAtomicAckEth(view: DataView, at: number, packet: Packet): number {
  packet.original.read(view, at, false);
  return at + HeaderBytes.AtomicAckEth;
}

export function writeAtomicAckEth(view: DataView, at: number, packet: Packet): number {
  packet.original.write(view, at, false);
  return at + HeaderBytes.AtomicAckEth;
}

export function readWord(view: DataView, at: number, packet: Packet): number {
  packet.immediate = view.getInt32(at);
  return at + HeaderBytes.Word;
}

export function writeWord(view: DataView, at: number, packet: Packet): number {
  view.setInt32(at, packet.immediate);
  return at + HeaderBytes.Word;
}

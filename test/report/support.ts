/** Captures made byte by byte, without the project's own encoders. */
import { analyse } from '../../dist/report/analysis.js';
import { MARKS } from '../../dist/report/view/data.js';

export const [A, B] = [0x0a000001, 0x0a000002];
export const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');

export function words(...values) {
  const bytes = Buffer.allocUnsafe(4 * values.length);
  for (const [index, value] of values.entries()) bytes.writeInt32BE(value | 0, 4 * index);
  return bytes;
}

/** A base header, further words of headers, and a payload of zeros. */
export const frame = (opcode, qpn, psn, headers = [], payload = 0) =>
  Buffer.concat([words((opcode << 24) | 0xffff, qpn, psn & 0xffffff, ...headers)], 16 + 4 * headers.length + payload);

export const send = (qpn, psn, payload = 8) => frame(0x04, qpn, psn, [], payload);
export const ack = (qpn, psn, syndrome = 0x1f) => frame(0x11, qpn, psn, [syndrome << 24]);

export function ipv4(from, to, payload, { port = 4791, checksum = 0, tos = 0 } = {}) {
  const header = [0x45000000 | (tos << 16) | (28 + payload.length), 0x4000, 0x40110000, from, to];
  return Buffer.concat([words(...header, 0xc0000000 | port, ((8 + payload.length) << 16) | checksum), payload]);
}

export const there = (payload, options) => ipv4(A, B, payload, options);
export const back = (payload, options) => ipv4(B, A, payload, options);
export const ethernet = (type, payload) => Buffer.concat([hex(`020000000002 020000000001 ${type}`), payload]);

/** Big-endian, with nanoseconds. By default of bare IP packets, 10 µs apart. */
export function* pcapChunks(packets, { linkType = 101, snap = 262_144, step = 10_000 } = {}) {
  let parts = [words(0xa1b23c4d, 0x00020004, 0, 0, snap, linkType)];
  let time = 0;
  for (const packet of packets) {
    const kept = packet.subarray(0, snap);
    parts.push(words(1_700_000_000 + time / 1e9, time % 1e9, kept.length, packet.length), kept);
    time += step;
    if (parts.length < 4000) continue;
    yield Buffer.concat(parts);
    parts = [];
  }
  yield Buffer.concat(parts);
}

export const pcap = (packets, options) => Buffer.concat([...pcapChunks(packets, options)]);

export const reportOf = async (bytes) => (await analyse('test', [bytes])).report;

/** `{ NAK: 1, retransmission: 4 }` */
export const countsOf = ({ counts }) =>
  Object.fromEntries(MARKS.flatMap(({ noun }, bit) => (counts[bit] ? [[noun, counts[bit]]] : [])));

export const labelsOf = ({ rows }) => rows.map(({ side, label }) => `${side === 0 ? '>' : '<'} ${label}`);
export const queuePairsOf = ({ ends }) => ends.map(({ queuePair }) => queuePair.slice(3)).join(' ');

/** On `lo`, and before a card's offload, a capture shows a segmented send as one datagram of many frames. */
import { decodeFrame, MAX_FRAME_BYTES, MIN_FRAME_BYTES } from '../wire/codec.js';
import { HeaderBytes } from '../wire/headers.js';
import { Packet } from '../wire/packet.js';
import { psnDistance } from '../wire/psn.js';
import type { Datagram } from './datagram.js';

/** Frames of one send have close queue-pair numbers, or close PSNs. A payload that looks like a header rarely does. */
const CLOSE = 4096;

const [first, probe] = [new Packet(), new Packet()];

/** The size of every frame but the last. Nothing states it, so it is the least at which each frame makes sense. */
export function segmentSize(view: DataView, datagram: Datagram): number {
  const { offset, length, captured } = datagram;
  // Linux segments only with a checksum, and cards send none.
  if (!datagram.hasChecksum && length <= MAX_FRAME_BYTES) return length;
  const pkey = view.getUint16(offset + 2);
  const most = Math.min(MAX_FRAME_BYTES, captured - HeaderBytes.Bth);
  for (let size = MIN_FRAME_BYTES; size <= most; size += 4) {
    if (view.getUint16(offset + size + 2) === pkey && splitsAt(view, datagram, size)) return size;
  }
  return length;
}

function splitsAt(view: DataView, { offset, length, captured }: Datagram, size: number): boolean {
  if (decodeFrame(view, offset, size, first) < 0) return false;
  let at = size;
  for (; at < length && Math.min(at + size, length) <= captured; at += size) {
    if (decodeFrame(view, offset + at, Math.min(size, length - at), probe) < 0) return false;
    const isClose = Math.abs(probe.qpn - first.qpn) < CLOSE || Math.abs(psnDistance(first.psn, probe.psn)) < CLOSE;
    const hasReservedBits = view.getUint8(offset + at + 4) & 0x3f || view.getUint8(offset + at + 8) & 0x7f;
    if (probe.pkey !== first.pkey || probe.qpn === 0 || hasReservedBits || !isClose) return false;
  }
  return at > size;
}

/**
 * The invariant CRC: CRC-32 over eight bytes of ones, the IP and UDP headers and the frame, with ones in every field
 * that a router may change. This file sums all that has such a field, up to `ICRC_BODY_OFFSET` in the frame. A link
 * sums the rest, and the frame ends with the complement of that state, little-endian.
 */
import { Gid } from '../model/gid.js';
import { IPV4_HEADER_BYTES } from '../model/grh.js';
import { ICRC_BYTES, MAX_FRAME_BYTES } from './codec.js';
import { IPV6_HEADER_BYTES, UDP_HEADER_BYTES, writeIpv4Header, writeIpv6Header, writeUdpHeader } from './ip.js';

export const ICRC_BODY_OFFSET = 8;

/** Polynomials are reflected: the top bit is x^0. */
const POLYNOMIAL = 0xedb88320 | 0;
const ONE = 1 << 31;

const timesX = (value: number): number => (value >>> 1) ^ (value & 1 ? POLYNOMIAL : 0);
const overX = (value: number): number => (value & ONE ? ((value ^ POLYNOMIAL) << 1) | 1 : value << 1);

function repeat(step: (value: number) => number, times: number, start: number): number {
  let value = start;
  for (let done = 0; done < times; done++) value = step(value);
  return value;
}

function multiply(left: number, right: number): number {
  let product = 0;
  for (let bits = left, term = right; bits !== 0; bits <<= 1, term = timesX(term)) product ^= term & (bits >> 31);
  return product;
}

/** Row `n` moves a byte past `n + 1` bytes. */
const SHIFTED = Int32Array.from({ length: 1024 }, (_, index) => repeat(timesX, 8 * ((index >> 8) + 1), index & 0xff));

/** Sums four bytes, given as a little-endian word. */
function sumWord(state: number, word: number): number {
  const bits = state ^ word;
  const low = SHIFTED[768 + (bits & 0xff)] ^ SHIFTED[512 + ((bits >> 8) & 0xff)];
  return low ^ SHIFTED[256 + ((bits >> 16) & 0xff)] ^ SHIFTED[bits >>> 24];
}

const AFTER_ONES = sumWord(sumWord(-1, -1), -1);

/** From the IPv4 Identification field to the frame. */
const BYTES_FROM_ID = IPV4_HEADER_BYTES - 4 + UDP_HEADER_BYTES;

/** A CRC is linear, so each byte of the Identification adds a term of its own to the state. */
const ID_TERMS = Int32Array.from({ length: 512 }, (_, index) =>
  repeat(timesX, 8 * (BYTES_FROM_ID - (index >> 8)), index & 0xff),
);

/** Entry `n` moves a term back over `n` words. */
const UNSHIFTED = new Int32Array((BYTES_FROM_ID + MAX_FRAME_BYTES) / 4).fill(ONE);
for (let words = 1; words < UNSHIFTED.length; words++) UNSHIFTED[words] = repeat(overX, 32, UNSHIFTED[words - 1]);

/**
 * A receiver cannot see the IPv4 Identification. Given the difference between a frame's ICRC and our sum for a guessed
 * Identification, this says whether a wrong guess explains it. That leaves 16 of the 32 check bits.
 */
export function isExplainedByIpId(difference: number, frameLength: number): boolean {
  const words = (BYTES_FROM_ID + frameLength - ICRC_BYTES) >> 2;
  return multiply(difference, UNSHIFTED[words]) >>> 16 === 0;
}

/** Sums the start of frames. It remembers the last headers, which neighbouring frames mostly share. */
export class IcrcStarter {
  private readonly headers = new DataView(new ArrayBuffer(IPV6_HEADER_BYTES + UDP_HEADER_BYTES));
  source = Gid.ZERO;
  destination = Gid.ZERO;
  /** The ICRC takes these as all ones. */
  readonly flowInfo = 0xfffffff;
  readonly hopLimit = 0xff;
  private sourcePort = 0;
  private length = 0;
  private afterHeaders = 0;

  setHeaders(source: Gid, sourcePort: number, destination: Gid, frameLength: number): void {
    const sameEnds = source === this.source && destination === this.destination && sourcePort === this.sourcePort;
    if (sameEnds && frameLength === this.length) return;
    this.source = source;
    this.sourcePort = sourcePort;
    this.destination = destination;
    this.length = frameLength;
    this.sumHeaders();
  }

  /** The state at `ICRC_BODY_OFFSET` of the frame at `at`. */
  start(view: DataView, at: number, ipId: number): number {
    const idTerm = this.destination.isIpv4 ? ID_TERMS[ipId >> 8] ^ ID_TERMS[256 + (ipId & 0xff)] : 0;
    const congestionMarks = 0xff;
    const state = sumWord(this.afterHeaders ^ idTerm, view.getInt32(at, true));
    return sumWord(state, view.getInt32(at + 4, true) | congestionMarks);
  }

  private sumHeaders(): void {
    const { headers, destination, length } = this;
    const udp = destination.isIpv4 ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES;
    if (destination.isIpv4) {
      writeIpv4Header(headers, 0, this, length);
      headers.setUint16(10, 0xffff); // checksum
    } else {
      writeIpv6Header(headers, 0, this, length);
    }
    writeUdpHeader(headers, udp, this.sourcePort, length);
    headers.setUint16(udp + 6, 0xffff); // checksum
    let state = AFTER_ONES;
    for (let at = 0; at < udp + UDP_HEADER_BYTES; at += 4) state = sumWord(state, headers.getInt32(at, true));
    this.afterHeaders = state;
  }
}

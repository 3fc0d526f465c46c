import { isIPv4, isIPv6 } from 'node:net';
import { invalid, quote } from './errors.js';

const IPV4_PREFIX = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

function groupsOf(text: string): number[] {
  if (text === '') return [];
  return text.split(':').flatMap((group) => {
    if (group.includes('.')) return group.split('.').map(Number);
    const value = Number.parseInt(group, 16);
    return [value >> 8, value & 0xff];
  });
}

/** A RoCEv2 GID, which is an IPv6 address or an IPv4 address mapped into one. It never changes. */
export class Gid {
  static readonly ZERO = new Gid([]);

  readonly bytes = new Uint8Array(16);
  readonly words = new Int32Array(this.bytes.buffer);
  readonly isIpv4: boolean;
  readonly isMulticast: boolean;
  private text: string | undefined = undefined;

  constructor(bytes: ArrayLike<number>) {
    this.bytes.set(bytes);
    this.isIpv4 = IPV4_PREFIX.every((byte, index) => this.bytes[index] === byte);
    this.isMulticast = this.isIpv4 ? this.bytes[12] >> 4 === 0xe : this.bytes[0] === 0xff;
  }

  static ofIpv4(bytes: Iterable<number>): Gid {
    return new Gid([...IPV4_PREFIX, ...bytes]);
  }

  /** From the 4 or 16 bytes of an IP address. */
  static ofIp(bytes: Uint8Array): Gid {
    return bytes.length === 4 ? Gid.ofIpv4(bytes) : new Gid(bytes);
  }

  /** Reads an address in any usual spelling; an IPv6 one may stand in brackets. */
  static parse(input: string, name = 'the address'): Gid {
    const text = typeof input === 'string' ? input.trim().replace(/^\[(.*)\]$/, '$1') : '';
    if (isIPv4(text)) return Gid.ofIpv4(groupsOf(text));
    if (!isIPv6(text) || text.includes('%')) {
      throw invalid(`${name} is ${quote(input)}; it must be an IPv4 or IPv6 address, such as 127.0.0.2 or ::1`);
    }
    const [head, tail = []] = text.split('::').map(groupsOf);
    return new Gid([...head, ...new Array<number>(16 - head.length - tail.length).fill(0), ...tail]);
  }

  /** The 4 or 16 bytes that stand in an IP header. */
  get ip(): Uint8Array {
    return this.isIpv4 ? this.bytes.subarray(12) : this.bytes;
  }

  get isUnspecified(): boolean {
    return this.ip.every((byte) => byte === 0);
  }

  get isLinkLocal(): boolean {
    return this.bytes[0] === 0xfe && (this.bytes[1] & 0xc0) === 0x80;
  }

  get isLoopback(): boolean {
    return this.isIpv4 ? this.bytes[12] === 127 : this.toString() === '::1';
  }

  equals(other: Gid): boolean {
    return this === other || this.standsAt(other.words, 0);
  }

  standsAt(words: Int32Array, at: number): boolean {
    const own = this.words;
    return own[3] === words[at + 3] && own[2] === words[at + 2] && own[1] === words[at + 1] && own[0] === words[at];
  }

  /** All eight groups of four digits, as sysfs writes them. */
  toFullString(): string {
    return Buffer.from(this.bytes)
      .toString('hex')
      .replace(/(.{4})(?!$)/g, '$1:');
  }

  toString(): string {
    this.text ??= this.isIpv4 ? this.ip.join('.') : new URL(`http://[${this.toFullString()}]`).hostname.slice(1, -1);
    return this.text;
  }
}

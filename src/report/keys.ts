/** Keys are 52-bit hashes, since a string for each of a million packets would take most of the time. */

/** Goes into the hash, so that keys of different kinds do not collide. */
export const enum KeyKind {
  Flow,
  Datagram,
  Dynamic,
  Handshake,
  Request,
  Path,
  Frame,
}

export class Hash {
  private high = 0;
  private low = 0;

  begin(kind: KeyKind, source: string, destination: string): this {
    this.high = 0x243f6a88;
    this.low = 0x13198a2e;
    this.add(kind);
    for (let at = 0; at < source.length; at++) this.add((source.charCodeAt(at) << 8) | destination.charCodeAt(at));
    return this;
  }

  add(word: number): this {
    const high = Math.imul(this.high ^ word, 0x9e3779b1);
    const low = Math.imul(this.low ^ word, 0x85ebca6b);
    this.high = high ^ (high >>> 15);
    this.low = low ^ (low >>> 13);
    return this;
  }

  get key(): number {
    return (this.high >>> 12) * 2 ** 32 + (this.low >>> 0);
  }
}

const hash = new Hash();

export const keyOf = (kind: KeyKind, source: string, destination: string, first = 0, second = 0): number =>
  hash.begin(kind, source, destination).add(first).add(second).key;

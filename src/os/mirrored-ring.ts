import { CopyBatch, type Space } from './copy.js';
import { Arena } from './memory.js';

/** Holds each value of a byte at that offset, as a source for copies of one byte. */
const BYTE_VALUES = new Arena(Uint8Array.from({ length: 256 }, (_, value) => value).buffer);

/**
 * The device's copy of a ring that lies in a driver's private memory. A position counts bytes, and wraps at the ring's
 * `size`, a power of two. A range lies at the same offset in the mirror as in the ring, unless `at` gives another: so a
 * mirror may be a small window of a large ring.
 */
export class MirroredRing extends Arena {
  readonly mask: number;
  private readonly copies = new CopyBatch(3);

  constructor(
    readonly space: Space,
    readonly ringAddress: number,
    readonly size: number,
    mirror: number | ArrayBufferLike = size,
  ) {
    super(mirror);
    this.mask = size - 1;
  }

  /** Brings a range of the mirror up to date. False if the driver's memory is out of reach. */
  load(position: number, length: number, at = position & this.mask): boolean {
    const { copies, space, ringAddress, address, mask } = this;
    const beforeEnd = Math.min(length, this.size - (position & mask));
    copies.addRead(space, ringAddress + (position & mask), address + at, beforeEnd);
    copies.addRead(space, ringAddress, address + ((at + beforeEnd) & mask), length - beforeEnd);
    return copies.run();
  }

  /** Writes a range of the mirror to the ring. Its bytes arrive in no certain order. */
  store(position: number, length: number, at = position & this.mask): void {
    this.addStore(position, length, at);
    this.copies.run();
  }

  /**
   * Stores entries whose last byte says who owns them, so that the driver never sees one half written. A driver reads
   * in order, so the first entry hides them all: it goes out with the byte `notOwned`, and its true byte follows.
   */
  publish(position: number, length: number, entryBytes: number, notOwned: number, at = position & this.mask): void {
    const { copies, bytes } = this;
    const last = entryBytes - 1;
    const owned = bytes[at + last];
    bytes[at + last] = notOwned;
    this.addStore(position, length, at);
    copies.addWrite(this.space, this.ringAddress + (position & this.mask) + last, BYTE_VALUES.address + owned, 1);
    copies.run();
    bytes[at + last] = owned;
  }

  private addStore(position: number, length: number, at: number): void {
    const { copies, space, ringAddress, address, mask } = this;
    const beforeEnd = Math.min(length, this.size - (position & mask));
    copies.addWrite(space, ringAddress + (position & mask), address + at, beforeEnd);
    copies.addWrite(space, ringAddress, address + ((at + beforeEnd) & mask), length - beforeEnd);
  }
}

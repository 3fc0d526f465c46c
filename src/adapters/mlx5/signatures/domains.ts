/** A domain is one side of a key, its memory or the wire: blocks of data, each followed by a field that protects it. */

/** A guard fills the start of a field. */
export interface Guard {
  readonly bytes: 2 | 4;
  /** Its bytes as a big-endian number. `seed` is 0, or has all bits set. */
  of(block: Uint8Array, seed: number): number;
}

const tableOf = (step: (byte: number) => number): Int32Array =>
  Int32Array.from({ length: 256 }, (_, byte) => step(byte));

/** Most significant bit first. A polynomial of 16 bits lies in the upper half, and so does its result. */
function forwardCrc(polynomial: number): Guard['of'] {
  const table = tableOf((byte) => {
    let state = byte << 24;
    for (let bit = 0; bit < 8; bit++) state = (state << 1) ^ (state < 0 ? polynomial : 0);
    return state;
  });
  return (block, seed) => {
    let state = seed;
    for (let at = 0; at < block.length; at++) state = (state << 8) ^ table[(state >>> 24) ^ block[at]];
    return state;
  };
}

const t10 = forwardCrc(0x8bb7 << 16);
const fibreChannel = forwardCrc(0x04c11db7);
const CASTAGNOLI = tableOf((byte) => {
  let state = byte;
  for (let bit = 0; bit < 8; bit++) state = (state >>> 1) ^ (state & 1 ? 0x82f63b78 : 0);
  return state;
});

export const T10_CRC: Guard = { bytes: 2, of: (block, seed) => t10(block, seed << 16) >>> 16 };

export const IP_CHECKSUM: Guard = {
  bytes: 2,
  of(block, seed) {
    let sum = seed & 0xffff;
    for (let at = 0; at < block.length; at += 2) sum += (block[at] << 8) | block[at + 1];
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
    return sum ^ 0xffff;
  },
};

/** Not zlib's: a card takes each byte from its most significant bit. */
export const CRC32: Guard = { bytes: 4, of: (block, seed) => ~fibreChannel(block, seed) >>> 0 };

/** As in iSCSI, whose least significant byte comes first. */
export const CRC32C: Guard = {
  bytes: 4,
  of(block, seed) {
    let state = seed;
    for (let at = 0; at < block.length; at++) state = (state >>> 8) ^ CASTAGNOLI[(state ^ block[at]) & 0xff];
    return Buffer.from(Int32Array.of(~state).buffer).readUInt32BE();
  },
};

/** What T10-DIF adds to its guard. */
export interface DifTags {
  readonly application: number;
  /** Of the first block. */
  readonly reference: number;
  readonly countsBlocks: boolean;
  /** A block is not checked if so many bytes of its field, from the application tag on, are all ones. 0 for never. */
  readonly escapeBytes: number;
}

export interface Protection {
  readonly guard: Guard;
  readonly seed: number;
  readonly tags?: DifTags;
}

export const enum DifAt {
  Application = 2,
  Reference = 4,
  End = 8,
}

export type FieldPart = 'guard' | 'application tag' | 'reference tag';

/** A mask has a bit for each byte of a field, from the top. */
export const isInMask = (mask: number, at: number): boolean => (mask & (0x80 >> at)) !== 0;

export class Domain {
  readonly fieldBytes: number;
  /** Of a block with its field. */
  readonly stride: number;

  constructor(
    readonly blockBytes: number,
    readonly protection?: Protection,
  ) {
    this.fieldBytes = protection?.tags ? DifAt.End : (protection?.guard.bytes ?? 0);
    this.stride = blockBytes + this.fieldBytes;
  }

  /** How many bytes of data lie before an offset. */
  dataBefore(offset: number): number {
    return Math.floor(offset / this.stride) * this.blockBytes + Math.min(offset % this.stride, this.blockBytes);
  }

  /** Where a byte of data lies, which is past the fields of all blocks before it. */
  offsetOf(data: number): number {
    return data + Math.floor(data / this.blockBytes) * this.fieldBytes;
  }

  /** The field that block number `index` should have. */
  fieldOf(index: number, block: Uint8Array): Buffer {
    const { guard, seed, tags } = this.protection as Protection;
    const field = Buffer.alloc(this.fieldBytes);
    field.writeUIntBE(guard.of(block, seed), 0, guard.bytes);
    if (!tags) return field;
    field.writeUInt16BE(tags.application, DifAt.Application);
    field.writeUInt32BE((tags.reference + (tags.countsBlocks ? index : 0)) >>> 0, DifAt.Reference);
    return field;
  }

  /** The first part of a field that is not as it should be. */
  findMismatch(found: Uint8Array, wanted: Uint8Array, mask: number): FieldPart | undefined {
    const { tags } = this.protection as Protection;
    const escaping = found.subarray(DifAt.Application, DifAt.Application + (tags?.escapeBytes ?? 0));
    if (escaping.length > 0 && escaping.every((byte) => byte === 0xff)) return undefined;
    const at = found.findIndex((byte, index) => isInMask(mask, index) && byte !== wanted[index]);
    if (at < 0) return undefined;
    if (!tags || at < DifAt.Application) return 'guard';
    return at < DifAt.Reference ? 'application tag' : 'reference tag';
  }
}

export interface Signature {
  readonly memory: Domain;
  readonly wire: Domain;
  /** The bytes that are checked in the fields that data comes with. */
  readonly checkMask: number;
  /** Those that it takes along. Only domains with the same blocks and fields have any. */
  readonly copyMask: number;
}

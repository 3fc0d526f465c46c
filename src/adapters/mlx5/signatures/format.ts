/** The byte stream format (BSF) at the end of a UMR entry, which describes a key's signatures. */
import type { ProtectionDomain } from '../../../nic/resources.js';
import { CRC32, CRC32C, Domain, type Guard, IP_CHECKSUM, type Protection, type Signature, T10_CRC } from './domains.js';
import { checkPsv } from './psv.js';

export const enum BsfAt {
  /** Its size in the upper two bits, and `SAME_BLOCKS`. */
  Flags = 0,
  CheckMask = 1,
  /** With `SAME_BLOCKS`, the mask of what is copied. */
  WireBlockSize = 2,
  MemoryBlockSize = 3,
  /** A CRC's selector, above the number of a PSV. */
  WireFormat = 8,
  MemoryFormat = 12,
  WireDif = 32,
  MemoryDif = 48,
  End = 64,
}

export const enum InlineDifAt {
  Valid = 0,
  Application = 2,
  Reference = 4,
  Guard = 8,
  Seed = 9,
  Checks = 13,
}

export const WITH_INLINE_SECTIONS = 0x80;
const SAME_BLOCKS = 0x10;
const [DIF_IS_VALID, DIF_SEED_IS_ONES, DIF_COUNTS_BLOCKS] = [0x80, 0x08, 0x40];
const CRC_SEED_IS_ZERO = 1;

const BLOCK_SIZES: Record<number, number | undefined> = { 1: 512, 2: 520, 3: 4096, 4: 4160, 6: 4048 };
const DIF_GUARDS: Record<number, Guard | undefined> = { 1: T10_CRC, 2: IP_CHECKSUM };
/** Both have the bit that repeats a field after each block. */
const CRC_GUARDS: Record<number, Guard | undefined> = { 34: CRC32, 66: CRC32C };
const ESCAPE_BYTES = [0, 2, 6, 6];

const UNPROTECTED = new Domain(512);

function readDif(view: DataView, at: number): Protection | undefined {
  const guard = DIF_GUARDS[view.getUint8(at + InlineDifAt.Guard)];
  const checks = view.getUint8(at + InlineDifAt.Checks);
  const tags = {
    application: view.getUint16(at + InlineDifAt.Application),
    reference: view.getUint32(at + InlineDifAt.Reference),
    countsBlocks: (checks & DIF_COUNTS_BLOCKS) !== 0,
    escapeBytes: ESCAPE_BYTES[checks & 3],
  };
  return guard && { guard, seed: view.getUint8(at + InlineDifAt.Seed) & DIF_SEED_IS_ONES ? -1 : 0, tags };
}

function readCrc(selector: number): Protection | undefined {
  const guard = CRC_GUARDS[selector & ~CRC_SEED_IS_ZERO];
  return guard && { guard, seed: selector & CRC_SEED_IS_ZERO ? 0 : -1 };
}

function readDomain(view: DataView, format: number, dif: number, size: number): Domain | undefined {
  const isDif = (view.getUint8(dif + InlineDifAt.Valid) & DIF_IS_VALID) !== 0;
  if (!isDif && view.getUint8(format) === 0) return UNPROTECTED;
  const protection = isDif ? readDif(view, dif) : readCrc(view.getUint8(format));
  const blockBytes = BLOCK_SIZES[size];
  return protection && blockBytes ? new Domain(blockBytes, protection) : undefined;
}

/** Returns what is wrong with it, if anything is. */
export function readSignature(pd: ProtectionDomain, view: DataView, at: number): Signature | string {
  const flags = view.getUint8(at + BsfAt.Flags);
  if ((flags & ~SAME_BLOCKS) !== WITH_INLINE_SECTIONS) return 'its BSF is not one of 64 bytes, with signatures alone';
  const isSame = (flags & SAME_BLOCKS) !== 0;
  const [ofWire, size] = [view.getUint8(at + BsfAt.WireBlockSize), view.getUint8(at + BsfAt.MemoryBlockSize)];
  const memory = readDomain(view, at + BsfAt.MemoryFormat, at + BsfAt.MemoryDif, size);
  const wire = readDomain(view, at + BsfAt.WireFormat, at + BsfAt.WireDif, isSame ? size : ofWire);
  if (!memory || !wire)
    return `the device lacks the signature or the block size of its ${memory ? 'wire' : 'memory'} domain`;
  if (isSame && memory.fieldBytes !== wire.fieldBytes) return 'its BSF gives the same blocks to domains that differ';
  const refusal =
    (memory.protection && checkPsv(pd, view.getInt32(at + BsfAt.MemoryFormat))) ||
    (wire.protection && checkPsv(pd, view.getInt32(at + BsfAt.WireFormat)));
  return refusal || { memory, wire, checkMask: view.getUint8(at + BsfAt.CheckMask), copyMask: isSame ? ofWire : 0 };
}

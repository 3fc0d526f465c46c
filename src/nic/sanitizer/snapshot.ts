import { OWN_SPACE } from '../../model/extents.js';
import { CopyBatch } from '../../os/copy.js';
import { CrcField, crc32Rows } from '../../os/crc.js';
import { Arena } from '../../os/memory.js';
import type { Piece } from './pieces.js';

/** A longer buffer has several snapshots. */
export const SNAPSHOT_BYTES = 256 << 10;

/** One bit of a word for each. */
const BLOCKS = 32;

const scratch = new Arena(SNAPSHOT_BYTES);
const copies = new CopyBatch(1);
const rows = new Int32Array(BLOCKS * CrcField.Count);

const blockBytesOf = ({ length }: Piece): number => Math.ceil(length / BLOCKS);

/** Nothing if the memory cannot be read. */
function sum(piece: Piece): number[] | undefined {
  const { layout, address, length } = piece;
  copies.add(layout.memory.id, address, OWN_SPACE, scratch.address, length);
  if (!copies.run()) return undefined;
  const blockBytes = blockBytesOf(piece);
  let count = 0;
  for (let offset = 0; offset < length; offset += blockBytes, count++) {
    rows[count * CrcField.Count + CrcField.Offset] = offset;
    rows[count * CrcField.Count + CrcField.Length] = Math.min(blockBytes, length - offset);
    rows[count * CrcField.Count + CrcField.State] = 0;
  }
  crc32Rows(scratch.bytes, rows, count);
  const sums = new Array<number>(count);
  for (let block = 0; block < count; block++) sums[block] = rows[block * CrcField.Count + CrcField.State];
  return sums;
}

/** What a buffer held when it was posted, as a sum for each block. */
export class Snapshot {
  private readonly sums: number[] | undefined;
  private excused = 0;

  constructor(readonly piece: Piece) {
    this.sums = sum(piece);
  }

  /** The NIC writes there, so a change of those blocks is not the program's. */
  excuse({ address, length }: Piece): void {
    const { piece } = this;
    const first = Math.floor(Math.max(0, address - piece.address) / blockBytesOf(piece));
    const end = Math.ceil(Math.min(piece.length, address + length - piece.address) / blockBytesOf(piece));
    for (let block = first; block < end; block++) this.excused |= 1 << block;
  }

  /** The first block that differs by now. */
  findChange(): Piece | undefined {
    const { piece, sums, excused } = this;
    const now = sums && excused !== -1 && piece.layout.isInUse ? sum(piece) : undefined;
    const block = now?.findIndex((value, index) => value !== sums?.[index] && !(excused & (1 << index))) ?? -1;
    if (block < 0) return undefined;
    const offset = block * blockBytesOf(piece);
    return { ...piece, address: piece.address + offset, length: Math.min(blockBytesOf(piece), piece.length - offset) };
  }
}

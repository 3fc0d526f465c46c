/** Sums a buffer block by block. */
import { OWN_SPACE } from '../../model/extents.js';
import { CopyBatch } from '../../os/copy.js';
import { CrcField, crc32Rows } from '../../os/crc.js';
import { Arena, PAGE_BYTES } from '../../os/memory.js';
import type { Piece } from './pieces.js';

/** A longer buffer is summed in several pieces. */
export const PIECE_BYTES = 256 << 10;

/** One bit of a word for each. */
const BLOCKS = 32;

export const blockBytesOf = ({ length }: Piece): number => Math.ceil(length / BLOCKS);

export class Summer {
  private readonly scratch = new Arena(PIECE_BYTES + 2 * PAGE_BYTES);
  private readonly copies = new CopyBatch(1);
  private readonly rows = new Int32Array(BLOCKS * CrcField.Count);
  private isHeld = false;
  /** What `scratch` has, and the last sums from it. */
  private space = 0;
  private start = 0;
  private end = 0;
  private last: Piece | undefined = undefined;
  private lastSums: readonly number[] = [];

  /** One call may post or cover many requests. While it waits, their memory need be read only once. */
  hold(isHeld: boolean): void {
    this.isHeld = isHeld;
    this.forget();
  }

  forget(): void {
    this.end = 0;
    this.last = undefined;
  }

  /** Nothing if the memory cannot be read. */
  sum(piece: Piece): readonly number[] | undefined {
    const { rows, last } = this;
    const { layout, address, length } = piece;
    const isLoaded =
      this.isHeld && layout.memory.id === this.space && address >= this.start && address + length <= this.end;
    if (isLoaded && last?.address === address && last.length === length) return this.lastSums;
    if (!isLoaded && !this.load(piece)) return undefined;
    const blockBytes = blockBytesOf(piece);
    const first = (address - this.start) | 0;
    let count = 0;
    for (let offset = 0; offset < length; offset += blockBytes, count++) {
      rows[count * CrcField.Count + CrcField.Offset] = first + offset;
      rows[count * CrcField.Count + CrcField.Length] = Math.min(blockBytes, length - offset);
      rows[count * CrcField.Count + CrcField.State] = 0;
    }
    crc32Rows(this.scratch.bytes, rows, count);
    const sums = new Array<number>(count);
    for (let block = 0; block < count; block++) sums[block] = rows[block * CrcField.Count + CrcField.State];
    this.last = piece;
    this.lastSums = sums;
    return sums;
  }

  /** Of another process it reads whole pages, which cost no more and may have the next buffer too. */
  private load({ layout, address, length }: Piece): boolean {
    const unit = this.isHeld && layout.memory.id !== OWN_SPACE ? PAGE_BYTES : 1;
    this.space = layout.memory.id;
    this.start = Math.floor(address / unit) * unit;
    this.end = Math.ceil((address + length) / unit) * unit;
    this.copies.add(this.space, this.start, OWN_SPACE, this.scratch.address, this.end - this.start);
    if (this.copies.run()) return true;
    this.forget();
    return false;
  }
}

import type { Piece, WatchedLayout } from './pieces.js';
import { blockBytesOf, type Summer } from './sums.js';

/** What a buffer held when it was posted, as a sum for each block. */
export class Snapshot implements Piece {
  readonly layout: WatchedLayout;
  readonly address: number;
  readonly length: number;
  private readonly sums: readonly number[] | undefined;
  private excused = 0;

  constructor(piece: Piece, summer: Summer) {
    this.layout = piece.layout;
    this.address = piece.address;
    this.length = piece.length;
    this.sums = summer.sum(piece);
  }

  /** The NIC writes there, so a change of those blocks is not the program's. */
  excuse({ address, length }: Piece): void {
    const first = Math.floor(Math.max(0, address - this.address) / blockBytesOf(this));
    const end = Math.ceil(Math.min(this.length, address + length - this.address) / blockBytesOf(this));
    for (let block = first; block < end; block++) this.excused |= 1 << block;
  }

  /** The first block that differs by now. */
  findChange(summer: Summer): Piece | undefined {
    const { layout, address, length, sums, excused } = this;
    const now = sums && excused !== -1 && layout.isInUse ? summer.sum(this) : undefined;
    for (let block = 0; sums && now && block < now.length; block++) {
      if (now[block] === sums[block] || excused & (1 << block)) continue;
      const offset = block * blockBytesOf(this);
      return { layout, address: address + offset, length: Math.min(blockBytesOf(this), length - offset) };
    }
    return undefined;
  }
}

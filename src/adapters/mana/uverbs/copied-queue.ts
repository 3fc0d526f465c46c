import { OWN_SPACE } from '../../../model/extents.js';
import type { AddressSpace } from '../../../nic/seam.js';
import { CopyField, copyRows } from '../../../os/copy.js';
import { addressOf } from '../../../os/memory.js';
import { Queue } from '../layout.js';

const rows = new Float64Array(2 * CopyField.Count);

function setRow(row: number, fromSpace: number, from: number, toSpace: number, to: number, length: number): void {
  const at = row * CopyField.Count;
  rows[at + CopyField.FromSpace] = fromSpace;
  rows[at + CopyField.From] = from;
  rows[at + CopyField.ToSpace] = toSpace;
  rows[at + CopyField.To] = to;
  rows[at + CopyField.Length] = length;
}

/** The daemon's copy of a queue that lies in a program's private memory. */
export class CopiedQueue extends Queue {
  private readonly own = addressOf(this.bytes);

  constructor(
    private readonly space: AddressSpace,
    private readonly address: number,
    size: number,
  ) {
    super(size);
  }

  override load(position: number, length: number): boolean {
    return this.copy(true, position & this.mask, length);
  }

  override store(position: number, length: number): void {
    this.copy(false, position & this.mask, length);
  }

  private copy(isLoad: boolean, at: number, length: number): boolean {
    if (!this.space.isReachable) return false;
    const beforeEnd = Math.min(length, this.size - at);
    this.describe(0, isLoad, at, beforeEnd);
    this.describe(1, isLoad, 0, length - beforeEnd);
    return copyRows(rows, length > beforeEnd ? 2 : 1) === 0;
  }

  private describe(row: number, isLoad: boolean, at: number, length: number): void {
    if (isLoad) setRow(row, this.space.id, this.address + at, OWN_SPACE, this.own + at, length);
    else setRow(row, OWN_SPACE, this.own + at, this.space.id, this.address + at, length);
  }
}

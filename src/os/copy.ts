import { addon } from './addon.js';

/** A copy's space is 0 for this process. For another it is the process id, or else this: */
export const spaceOfMemoryFile = (procMemFd: number): number => -procMemFd;

/**
 * By process id, the space of its /proc/PID/mem. That reaches pages whatever their protection, as a card reaches those
 * that were pinned, so a batch tries there again a copy that has faulted.
 */
export const memoryFiles = new Map<number, number>();

/** Added to a process id, for the same memory without that second try. The addon ignores it. */
export const AS_PROTECTED = 2 ** 22;

/** The memory of this process or of another. */
export interface Space {
  readonly id: number;
  readonly isReachable: boolean;
}

/** `copy_row` of the addon. */
export const enum CopyField {
  FromSpace,
  From,
  ToSpace,
  To,
  /** Negative after a fault. */
  Length,
  Count,
}

/** Copies that the addon carries out in order, in as few system calls as it can. One side of each is this process. */
export class CopyBatch {
  count = 0;
  readonly rows: Float64Array;
  private hasFaulted = false;

  constructor(private readonly capacity: number) {
    this.rows = new Float64Array(capacity * CopyField.Count);
  }

  /**
   * Adds a copy, and returns where the caller must put its addresses in `rows`: V8 would allocate them if they were
   * arguments. A full batch first carries out what it has.
   */
  addRow(fromSpace: number, toSpace: number, length: number): number {
    if (this.count === this.capacity) this.hasFaulted = !this.run();
    const { rows } = this;
    const row = this.count++ * CopyField.Count;
    rows[row + CopyField.FromSpace] = fromSpace;
    rows[row + CopyField.ToSpace] = toSpace;
    rows[row + CopyField.Length] = length;
    return row;
  }

  addRead(space: Space, from: number, to: number, length: number): void {
    if (space.isReachable) this.add(space.id, from, 0, to, length);
    else this.hasFaulted = true;
  }

  addWrite(space: Space, to: number, from: number, length: number): void {
    if (space.isReachable) this.add(0, from, space.id, to, length);
    else this.hasFaulted = true;
  }

  /** Carries out the copies and empties the batch. False if one of them faulted. */
  run(): boolean {
    const { rows, count } = this;
    let isDone = !this.hasFaulted;
    for (let next = 0; next < count; next++) {
      next = addon.copyRows(rows, next, count);
      if (next < count && !this.retry(next * CopyField.Count)) isDone = false;
    }
    this.count = 0;
    this.hasFaulted = false;
    return isDone;
  }

  /** Whether the copy at `index` of the last run faulted. */
  hasFaultedAt(index: number): boolean {
    return this.rows[index * CopyField.Count + CopyField.Length] < 0;
  }

  add(fromSpace: number, from: number, toSpace: number, to: number, length: number): void {
    if (length === 0) return;
    const row = this.addRow(fromSpace, toSpace, length);
    this.rows[row + CopyField.From] = from;
    this.rows[row + CopyField.To] = to;
  }

  private retry(row: number): boolean {
    const [fromSpace, from, toSpace, to, length] = this.rows.subarray(row, row + CopyField.Count);
    const file = memoryFiles.get(fromSpace || toSpace);
    if (file !== undefined && copyNow(fromSpace && file, from, toSpace && file, to, length)) return true;
    this.rows[row + CopyField.Length] = -1;
    return false;
  }
}

const oneRow = new Float64Array(CopyField.Count);

/** Copies once, at once. False if it faulted. */
export function copyNow(fromSpace: number, from: number, toSpace: number, to: number, length: number): boolean {
  oneRow[CopyField.FromSpace] = fromSpace;
  oneRow[CopyField.From] = from;
  oneRow[CopyField.ToSpace] = toSpace;
  oneRow[CopyField.To] = to;
  oneRow[CopyField.Length] = length;
  return length === 0 || addon.copyRows(oneRow, 0, 1) === 1;
}

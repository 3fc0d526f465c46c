import { addon } from './addon.js';

/** A copy's space is 0 for this process. For another it is the process id, or else this: */
export const spaceOfMemoryFile = (procMemFd: number): number => -procMemFd;

export const enum CopyField {
  FromSpace,
  From,
  ToSpace,
  To,
  /** Negative after a fault. */
  Length,
  Count,
}

/** Carries out rows of `CopyField`s in order, and returns how many faulted. One side of each is this process. */
export const copyRows = (rows: Float64Array, count: number): number => addon.copyRows(rows, count);

/** Copies once, at once. False if it faulted. */
export function copyNow(fromSpace: number, from: number, toSpace: number, to: number, length: number): boolean {
  return length === 0 || copyRows(Float64Array.of(fromSpace, from, toSpace, to, length), 1) === 0;
}

import { OWN_SPACE } from '../../model/extents.js';
import type { AddressSpace } from '../../nic/seam.js';
import { CopyField, copyRows } from '../../os/copy.js';
import { Arena } from '../../os/memory.js';
import { RecordAt } from './layout.js';

/** Where a driver keeps a ring of `count` entries, a power of two, and its doorbell record. */
export interface RingPlace {
  readonly space: AddressSpace;
  readonly address: number;
  readonly count: number;
  readonly entryBytes: number;
  readonly record: number;
}

const MAX_ROWS = 256;
const rows = new Float64Array(MAX_ROWS * CopyField.Count);
let rowCount = 0;
let hasFaulted = false;

function runRows(): void {
  if (rowCount > 0 && copyRows(rows, rowCount) > 0) hasFaulted = true;
  rowCount = 0;
}

function addRow(fromSpace: number, from: number, toSpace: number, to: number, length: number): void {
  if (length === 0) return;
  if (rowCount === MAX_ROWS) runRows();
  const row = rowCount++ * CopyField.Count;
  rows[row + CopyField.FromSpace] = fromSpace;
  rows[row + CopyField.From] = from;
  rows[row + CopyField.ToSpace] = toSpace;
  rows[row + CopyField.To] = to;
  rows[row + CopyField.Length] = length;
}

/** Rings lie in the driver's own memory, so the device works on copies. These are made in order, by `transfer`. */
export function planRead(space: AddressSpace, address: number, into: Arena, at: number, length: number): void {
  if (space.isReachable) addRow(space.id, address, OWN_SPACE, into.address + at, length);
  else hasFaulted = true;
}

export function planWrite(space: AddressSpace, address: number, from: Arena, at: number, length: number): void {
  if (space.isReachable) addRow(OWN_SPACE, from.address + at, space.id, address, length);
  else hasFaulted = true;
}

/** False if any of the driver's memory has gone. */
export function transfer(): boolean {
  runRows();
  const isDone = !hasFaulted;
  hasFaulted = false;
  return isDone;
}

const record = new Arena(RecordAt.End);

/** A copy of a ring's doorbell record, good until the next call. */
export function readRecord(place: RingPlace): DataView | undefined {
  planRead(place.space, place.record, record, 0, RecordAt.End);
  return transfer() ? record.view : undefined;
}

import { AssertionError } from 'node:assert';
import { seededRandom } from '../model/environment.js';
import { checkRange, invalid, quote } from '../model/errors.js';
import { Region, Slice } from '../verbs/memory.js';

export type Memory = Region | Slice | Uint8Array;

const ROW_BYTES = 16;
const ROWS_BEFORE = 1;
const ROWS_SHOWN = 3;

function bytesOf(memory: Memory): Uint8Array {
  if (memory instanceof Region || memory instanceof Slice) return memory.bytes;
  if (memory instanceof Uint8Array) return memory;
  throw invalid(`the memory is ${quote(memory)}; it must be a region, a slice or a Uint8Array`);
}

/** It has no period, so data that lands in the wrong place never looks right. */
function pattern(length: number, seed: number): Uint8Array {
  const random = seededRandom(checkRange('the seed', seed, 0, 0xffffffff));
  const words = new Uint32Array(Math.ceil(length / 4));
  for (let index = 0; index < words.length; index++) words[index] = random();
  return new Uint8Array(words.buffer, 0, length);
}

/** Fills memory with bytes that depend only on the seed and on their distance from the start. */
export function fillPattern<T extends Memory>(memory: T, seed = 0): T {
  const bytes = bytesOf(memory);
  bytes.set(pattern(bytes.length, seed));
  return memory;
}

/** Throws unless the memory holds what `fillPattern` writes for this seed. */
export function checkPattern(memory: Memory, seed = 0): void {
  checkBytes(memory, pattern(bytesOf(memory).length, seed));
}

/** Throws unless the two hold the same bytes, with a hex dump around the first that differs. */
export function checkBytes(actual: Memory, expected: Memory): void {
  const found = bytesOf(actual);
  const wanted = bytesOf(expected);
  if (Buffer.compare(found, wanted) === 0) return;
  const message =
    found.length === wanted.length
      ? describeDifference(found, wanted)
      : `there are ${found.length} bytes, not ${wanted.length}`;
  throw new AssertionError({ message, stackStartFn: checkBytes });
}

function describeDifference(found: Uint8Array, wanted: Uint8Array): string {
  const first = found.findIndex((byte, index) => byte !== wanted[index]);
  const count = found.reduce((sum, byte, index) => sum + Number(byte !== wanted[index]), 0);
  const lines = [`byte ${first} is the first of ${count} wrong ones in ${found.length}`];
  const start = Math.max(0, Math.floor(first / ROW_BYTES) - ROWS_BEFORE) * ROW_BYTES;
  for (let at = start; at < Math.min(found.length, start + ROWS_SHOWN * ROW_BYTES); at += ROW_BYTES) {
    const [foundRow, wantedRow] = [found, wanted].map((bytes) => [...bytes.subarray(at, at + ROW_BYTES)]);
    const corrections = wantedRow.map((byte, index) => (byte === foundRow[index] ? '  ' : hex(byte, 2))).join(' ');
    lines.push(`${hex(at, 8)}  ${foundRow.map((byte) => hex(byte, 2)).join(' ')}`);
    if (corrections.trim()) lines.push(`expected  ${corrections.trimEnd()}`);
  }
  return lines.join('\n');
}

const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, '0');

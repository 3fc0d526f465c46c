/**
 * The index of a ring that another thread or process shares. x86-64 keeps loads, and stores, in order by itself, and
 * V8 neither moves nor merges accesses to a typed array. Its `Atomics` are calls, and their stores are full fences.
 */
const KEEPS_ORDER = process.arch === 'x64';

/** What was stored before the value is visible after this. */
export const loadAcquire = (words: Int32Array, index: number): number =>
  KEEPS_ORDER ? words[index] : Atomics.load(words, index);

/** What was stored before this is visible to whoever sees the value. A later load may pass it. */
export function storeRelease(words: Int32Array, index: number, value: number): void {
  if (KEEPS_ORDER) words[index] = value;
  else Atomics.store(words, index, value);
}

const word = new Int32Array(1);

/** No access passes this in either direction. */
export function fence(): void {
  Atomics.add(word, 0, 0);
}

/** No load passes an earlier load, and no store an earlier access. */
export const barrier: () => void = KEEPS_ORDER ? () => {} : fence;

/** What a driver needs to share plain memory with a device. */

export const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

const word = new Int32Array(1);

/** No access passes this in either direction. */
export function fence(): void {
  Atomics.add(word, 0, 0);
}

/** No load passes an earlier load, and no store an earlier access. x86 keeps that order by itself. */
export const barrier: () => void = process.arch === 'x64' ? () => {} : fence;

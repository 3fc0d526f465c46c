import { addon } from './addon.js';

export const enum CrcField {
  Offset,
  Length,
  State,
  Count,
}

/** Advances the CRC-32 state of each row over its range of `data`. */
export const crc32Rows = (data: Uint8Array, rows: Int32Array, count: number): void =>
  addon.crc32Rows(data, rows, count);

import { closeSync, existsSync, openSync, readFileSync, readSync } from 'node:fs';
import { syscall, trySyscall } from './addon.js';
import { PAGE_BYTES } from './memory.js';

const MADV_NOHUGEPAGE = 15;
const ENTRY_BYTES = 8;
const FRAME_MASK = 2n ** 55n - 1n;

export const COMPACTION_SETTING = '/proc/sys/vm/compact_unevictable_allowed';

/** By default the kernel moves even locked pages, to make room for huge ones. */
export const lockedPagesMove = (): boolean =>
  existsSync(COMPACTION_SETTING) && readFileSync(COMPACTION_SETTING, 'utf8').trim() !== '0';

/**
 * Locks the pages of a range, and returns their physical addresses: zeros, without CAP_SYS_ADMIN. Locks do not nest
 * and ranges share pages, so a page stays locked until it is unmapped.
 */
export function lockPages(address: number, length: number): number[] {
  const first = Math.floor(address / PAGE_BYTES);
  const count = Math.ceil((address + length) / PAGE_BYTES) - first;
  // Merging them into a huge page would move them too. The call fails only where there are no huge pages.
  trySyscall('madvise', first * PAGE_BYTES, count * PAGE_BYTES, MADV_NOHUGEPAGE);
  syscall('mlock', address, length);
  const entries = new BigUint64Array(count);
  const fd = openSync('/proc/self/pagemap', 'r');
  readSync(fd, entries, 0, entries.byteLength, first * ENTRY_BYTES);
  closeSync(fd);
  return Array.from(entries, (entry) => Number(entry & FRAME_MASK) * PAGE_BYTES);
}

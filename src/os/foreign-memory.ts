import { fstatSync, readlinkSync, statfsSync } from 'node:fs';
import { addon, checked } from './addon.js';
import { PAGE_BYTES } from './memory.js';
import { alignUp } from './struct.js';

const PROC_MAGIC = 0x9fa0;

/** Whether a descriptor is some process's /proc/PID/mem, which can be read and written but not mapped. */
export function isProcessMemory(fd: number): boolean {
  const path = `/proc/self/fd/${fd}`;
  return /\/\d+\/mem$/.test(readlinkSync(path)) && statfsSync(path).type === PROC_MAGIC;
}

/** Part of a file that its owner may shrink at any time. The mapping then reads as zeros, and raises no SIGBUS. */
export class GuardedMapping {
  /** Of the byte at `offset`. */
  readonly address: number;
  private readonly start: number;
  private readonly faulted = new Int32Array(1);

  constructor(fd: number, offset: number, length: number) {
    // A file of huge pages gives their size as that of its blocks.
    const pageBytes = Math.max(PAGE_BYTES, fstatSync(fd).blksize);
    const skip = offset % pageBytes;
    this.start = checked('mmap', addon.mapGuarded(fd, offset - skip, alignUp(skip + length, pageBytes), this.faulted));
    this.address = this.start + skip;
  }

  get isIntact(): boolean {
    return this.faulted[0] === 0;
  }

  close(): void {
    addon.unmapGuarded(this.start);
  }
}

/** A buffer over memory at an address. It must not be used once that memory is unmapped. */
export const bufferAt = (address: number, length: number): ArrayBuffer => addon.bufferAt(address, length);

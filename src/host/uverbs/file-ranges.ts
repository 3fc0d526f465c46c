import { PAGE_BYTES, type SharedMemory, unmap } from '../../os/memory.js';
import { alignUp } from '../../os/struct.js';
import { checkRoom, familyBytes } from './context-file.js';

/** For a family whose device makes the rings: ranges of a context's file, which the provider maps through its command descriptor. */
export class FileRanges {
  private readonly offsets = new Map<ArrayBufferLike, number>();
  /** The free range that is being used up. */
  private next = PAGE_BYTES;
  private end = familyBytes();

  constructor(private readonly file: SharedMemory) {}

  /** Whole pages of zeros. */
  allocate(bytes: number): ArrayBuffer {
    const size = alignUp(bytes, PAGE_BYTES);
    if (this.next + size > this.end) this.findGap(size);
    const range = this.file.map(this.next, size);
    this.offsets.set(range, this.next);
    this.next += size;
    return range;
  }

  free(range: ArrayBufferLike): void {
    this.file.discard(this.offsetOf(range), range.byteLength);
    this.offsets.delete(range);
    unmap(range as ArrayBuffer);
  }

  offsetOf(range: ArrayBufferLike): number {
    return this.offsets.get(range) as number;
  }

  /** Only in a file that `ulimit -f` keeps short is an offset ever used twice. */
  private findGap(size: number): void {
    let [next, end] = [PAGE_BYTES, familyBytes()];
    for (const [range, offset] of [...this.offsets].sort(([, a], [, b]) => a - b)) {
      if (next + size <= offset) {
        end = offset;
        break;
      }
      next = offset + range.byteLength;
    }
    checkRoom(next + size);
    [this.next, this.end] = [next, end];
  }
}

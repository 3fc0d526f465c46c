import { checkRoom, familyBytes } from '../../../host/uverbs/context-file.js';
import { PAGE_BYTES, type SharedMemory, unmap } from '../../../os/memory.js';
import { alignUp, type GivensOf } from '../../../os/struct.js';
import type { RingMemory } from '../device.js';
import { Ring, type RingShape, ringBytes } from '../layout.js';
import type { RXE_MAPPING } from './abi.js';

/** The rings of one context, in a file that the stock provider maps through its command descriptor. */
export class SharedRings implements RingMemory {
  private readonly offsets = new Map<Ring, number>();
  /** The free range that is being used up. */
  private next = PAGE_BYTES;
  private end = familyBytes();

  constructor(private readonly file: SharedMemory) {}

  allocate(shape: RingShape): Ring {
    const size = alignUp(ringBytes(shape), PAGE_BYTES);
    if (this.next + size > this.end) this.findGap(size);
    const ring = new Ring(this.file.map(this.next, size), shape);
    this.offsets.set(ring, this.next);
    this.next += size;
    return ring;
  }

  free(ring: Ring): void {
    this.file.discard(this.offsetOf(ring), ring.bytes.length);
    this.offsets.delete(ring);
    unmap(ring.bytes.buffer as ArrayBuffer);
  }

  offsetOf(ring: Ring): number {
    return this.offsets.get(ring) as number;
  }

  mappingOf(ring: Ring | undefined): GivensOf<typeof RXE_MAPPING> {
    return ring ? { offset: this.offsetOf(ring), size: ring.bytes.length } : {};
  }

  /** Only in a file that `ulimit -f` keeps short is an offset ever used twice. */
  private findGap(size: number): void {
    let [next, end] = [PAGE_BYTES, familyBytes()];
    for (const [ring, offset] of [...this.offsets].sort(([, a], [, b]) => a - b)) {
      if (next + size <= offset) {
        end = offset;
        break;
      }
      next = offset + ring.bytes.length;
    }
    checkRoom(next + size);
    [this.next, this.end] = [next, end];
  }
}

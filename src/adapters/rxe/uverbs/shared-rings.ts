import { PAGE_BYTES, type SharedMemory, unmap } from '../../../os/memory.js';
import { alignUp, type GivensOf } from '../../../os/struct.js';
import type { RingMemory } from '../device.js';
import { Ring, type RingShape, ringBytes } from '../layout.js';
import type { RXE_MAPPING } from './abi.js';

/** The rings of one context, in a file that the stock provider maps through its command descriptor. */
export class SharedRings implements RingMemory {
  private readonly offsets = new Map<Ring, number>();
  private end = PAGE_BYTES;

  constructor(private readonly file: SharedMemory) {}

  allocate(shape: RingShape): Ring {
    const size = alignUp(ringBytes(shape), PAGE_BYTES);
    const ring = new Ring(this.file.map(this.end, size), shape);
    this.offsets.set(ring, this.end);
    this.end += size;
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
}

import { FileRanges } from '../../../host/uverbs/file-ranges.js';
import type { SharedMemory } from '../../../os/memory.js';
import type { GivensOf } from '../../../os/struct.js';
import type { RingMemory } from '../device.js';
import { Ring, type RingShape, ringBytes } from '../layout.js';
import type { RXE_MAPPING } from './abi.js';

/** The rings of one context, in a file that the stock provider maps through its command descriptor. */
export class SharedRings implements RingMemory {
  private readonly ranges: FileRanges;

  constructor(file: SharedMemory) {
    this.ranges = new FileRanges(file);
  }

  allocate(shape: RingShape): Ring {
    return new Ring(this.ranges.allocate(ringBytes(shape)), shape);
  }

  free(ring: Ring): void {
    this.ranges.free(ring.bytes.buffer);
  }

  offsetOf(ring: Ring): number {
    return this.ranges.offsetOf(ring.bytes.buffer);
  }

  mappingOf(ring: Ring | undefined): GivensOf<typeof RXE_MAPPING> {
    return ring ? { offset: this.offsetOf(ring), size: ring.bytes.length } : {};
  }
}

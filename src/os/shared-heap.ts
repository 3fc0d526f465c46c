/** Memory that another process can map, so that it can copy from there by itself. */
import { isMainThread } from 'node:worker_threads';
import { addon, errorCodeOf } from './addon.js';
import { addressOf, SharedMemory } from './memory.js';

export const HEAP_BYTES = 256 << 20;
/** A whole number of pages on any machine, since each buffer's pages go back to the system. */
const UNIT_BYTES = 65_536;
const UNITS = HEAP_BYTES / UNIT_BYTES;
/** A smaller buffer is not worth a unit. */
const LEAST_BYTES = 16_384;

export class SharedHeap {
  readonly address: number;
  /** At a buffer's first unit, the bytes of all its units. The addon clears that once the buffer has been collected. */
  private readonly lengths = new Int32Array(UNITS);

  constructor(readonly file: SharedMemory) {
    this.address = addressOf(new Uint8Array(file.map(0, HEAP_BYTES)));
    // All buffers are freed at the end, when a peer may have yet to copy from them.
    process.once('exit', () => {
      sharedHeap = undefined;
      this.lengths.fill(0);
    });
  }

  /** Filled with zeros. Nothing if there is no room. */
  allocate(length: number): ArrayBuffer | undefined {
    const { lengths } = this;
    const units = Math.ceil(length / UNIT_BYTES);
    let first = 0;
    for (let unit = 0; unit < first + units; unit++) {
      if (first + units > UNITS) return undefined;
      if (lengths[unit] === 0) continue;
      first = unit + lengths[unit] / UNIT_BYTES;
      unit = first - 1;
    }
    lengths[first] = units * UNIT_BYTES;
    const buffer = addon.lendPages(this.address + first * UNIT_BYTES, length, addressOf(lengths) + 4 * first);
    // Node refuses to transfer an addon's buffer, but not its twin.
    return addon.twinOf(buffer) ?? buffer;
  }
}

/** The process has one, made on first use and never unmapped. So a worker thread, which may end, gets none. */
export let sharedHeap: SharedHeap | undefined;
let mayCreate = isMainThread;

/** Nothing if the caller is to use ordinary memory, which does the same job with one more copy. */
export function allocateShared(length: number): ArrayBuffer | undefined {
  if (length < LEAST_BYTES || length > HEAP_BYTES) return undefined;
  if (mayCreate) sharedHeap = tryCreate();
  mayCreate = false;
  return sharedHeap?.allocate(length);
}

function tryCreate(): SharedHeap | undefined {
  let file: SharedMemory | undefined;
  try {
    file = SharedMemory.create('verbwire-heap', HEAP_BYTES);
    return new SharedHeap(file);
  } catch (error) {
    if (errorCodeOf(error) === undefined) throw error;
    file?.close();
    return undefined;
  }
}

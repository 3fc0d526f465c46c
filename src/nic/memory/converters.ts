/** A key may convert its bytes, as one with signatures does. What requests see of it is then an address space of its own. */
import { OWN_SPACE } from '../../model/extents.js';
import { CopyBatch } from '../../os/copy.js';
import { Arena } from '../../os/memory.js';
import type { DmaClient } from '../../transport/port.js';

/** To `os/copy` these are descriptors that no process can have, so a copy that misses its converter only faults. */
const FIRST_SPACE = -(2 ** 29);
const CHUNK_BYTES = 64 << 10;

export const isConverted = (space: number): boolean => space <= FIRST_SPACE;

export const spaceOfKey = (key: number): number => FIRST_SPACE - (key >>> 8);

/** Each returns false if memory has gone. */
export interface Converter {
  read(offset: number, into: Uint8Array, client: DmaClient | undefined): boolean;
  write(offset: number, from: Uint8Array, client: DmaClient | undefined): boolean;
}

export interface Place {
  readonly space: number;
  readonly address: number;
}

export class Converters {
  readonly bySpace = new Map<number, Converter>();
  private readonly batch = new CopyBatch(1);
  private chunk: Arena | undefined = undefined;

  /** Copies at once. False if that faults. */
  copy(from: Place, to: Place, length: number, client: DmaClient | undefined): boolean {
    this.chunk ??= new Arena(CHUNK_BYTES);
    const { address } = this.chunk;
    for (let done = 0; done < length; done += CHUNK_BYTES) {
      const bytes = this.chunk.bytes.subarray(0, Math.min(CHUNK_BYTES, length - done));
      const isRead = isConverted(from.space)
        ? this.bySpace.get(from.space)?.read(from.address + done, bytes, client)
        : this.copyPlain(from.space, from.address + done, OWN_SPACE, address, bytes.length);
      if (!isRead) return false;
      const isWritten = isConverted(to.space)
        ? this.bySpace.get(to.space)?.write(to.address + done, bytes, client)
        : this.copyPlain(OWN_SPACE, address, to.space, to.address + done, bytes.length);
      if (!isWritten) return false;
    }
    return true;
  }

  private copyPlain(...copy: Parameters<CopyBatch['add']>): boolean {
    this.batch.add(...copy);
    return this.batch.run();
  }
}

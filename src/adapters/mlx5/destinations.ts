import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { ADDRESS_GID_INDEX, type Port } from '../../nic/port.js';
import type { Arena } from '../../os/memory.js';
import { AddressAt, SOURCE_INDEX_SHIFT } from './layout.js';

const MAX_CACHED = 4096;

/** A ConnectX has its IPv4 address for RoCEv2 at index 3, and scripts say so. */
export const ADDRESS_INDEXES = [ADDRESS_GID_INDEX, 3];

interface CacheEntry {
  readonly gid: Gid;
  readonly sourceGidIndex: number;
  readonly destination: Gid | undefined;
}

const words = new Int32Array(4);

/** Resolves address vectors to destinations. Every entry carries its own vector, so the results are cached. */
export class Destinations {
  private readonly cache = new Map<number, CacheEntry>();

  constructor(private readonly port: Port) {}

  /** Undefined if the port cannot reach it. */
  find({ view, bytes }: Arena, at: number): Gid | undefined {
    const sourceGidIndex = (view.getInt32(at + AddressAt.Route) >> SOURCE_INDEX_SHIFT) & 0xff;
    let hash = sourceGidIndex;
    for (let index = 0; index < words.length; index++) {
      words[index] = view.getInt32(at + AddressAt.Gid + 4 * index, true);
      hash = (Math.imul(hash, 31) + words[index]) | 0;
    }
    const known = this.cache.get(hash);
    if (known?.sourceGidIndex === sourceGidIndex && known.gid.standsAt(words, 0)) return known.destination;

    if (this.cache.size === MAX_CACHED) this.cache.clear();
    const gid = new Gid(bytes.subarray(at + AddressAt.Gid, at + AddressAt.End));
    const destination = this.resolve(gid, sourceGidIndex);
    this.cache.set(hash, { gid, sourceGidIndex, destination });
    return destination;
  }

  private resolve(gid: Gid, sourceGidIndex: number): Gid | undefined {
    if (sourceGidIndex !== 0 && !ADDRESS_INDEXES.includes(sourceGidIndex)) return undefined;
    try {
      return this.port.addressOf(gid);
    } catch (error) {
      if (error instanceof VerbsError) return undefined;
      throw error;
    }
  }
}

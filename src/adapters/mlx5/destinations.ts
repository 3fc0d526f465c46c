import { VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { Port } from '../../nic/port.js';
import type { Arena } from '../../os/memory.js';
import { AddressAt, SOURCE_INDEX_SHIFT } from './layout.js';

const MAX_REMEMBERED = 4096;

interface Route {
  readonly gid: Gid;
  readonly sourceGidIndex: number;
  readonly destination: Gid | undefined;
}

const words = new Int32Array(4);

/** Where address vectors lead. Every entry carries its own, so the answers are remembered. */
export class Destinations {
  private readonly routes = new Map<number, Route>();

  constructor(private readonly port: Port) {}

  /** Undefined if the port cannot reach it. */
  find({ view, bytes }: Arena, at: number): Gid | undefined {
    const sourceGidIndex = (view.getInt32(at + AddressAt.Route) >> SOURCE_INDEX_SHIFT) & 0xff;
    let hash = sourceGidIndex;
    for (let index = 0; index < words.length; index++) {
      words[index] = view.getInt32(at + AddressAt.Gid + 4 * index, true);
      hash = (Math.imul(hash, 31) + words[index]) | 0;
    }
    const known = this.routes.get(hash);
    if (known?.sourceGidIndex === sourceGidIndex && known.gid.standsAt(words, 0)) return known.destination;

    if (this.routes.size === MAX_REMEMBERED) this.routes.clear();
    const gid = new Gid(bytes.subarray(at + AddressAt.Gid, at + AddressAt.End));
    const destination = this.route(gid, sourceGidIndex);
    this.routes.set(hash, { gid, sourceGidIndex, destination });
    return destination;
  }

  private route(gid: Gid, sourceGidIndex: number): Gid | undefined {
    try {
      return this.port.resolve({ gid, sourceGidIndex, hopLimit: 0, trafficClass: 0, flowLabel: 0, serviceLevel: 0 });
    } catch (error) {
      if (error instanceof VerbsError) return undefined;
      throw error;
    }
  }
}

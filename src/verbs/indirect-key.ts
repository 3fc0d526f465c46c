import { checkRange, invalid, quote } from '../model/errors.js';
import type { IndirectElement } from '../model/mapping.js';
import type { ProviderRegion } from '../model/provider.js';
import type { ScatterList } from '../model/work.js';
import { accessBits, checkOptions, REMOTE_ACCESS, type RemoteAccess } from './arguments.js';
import { type Region, type Slice, spanOf } from './memory.js';
import type { ProtectionDomain } from './protection-domain.js';
import { RemoteRange } from './remote.js';
import { Resource } from './resource.js';

/** A range that each repetition finds `stride` bytes further on in its region. By default, right behind the last. */
export type IndirectPart = Region | Slice | { readonly local: Region | Slice; readonly stride: number };

export interface IndirectKeyOptions {
  /** Default `['local_write']`, which the parts' regions must then have too. */
  readonly access?: readonly ('local_write' | RemoteAccess)[];
  /** How often the parts follow each other. Default 1, which makes a list; more interleaves them. */
  readonly repeat?: number;
}

function toElement(part: IndirectPart): IndirectElement & { region: Region } {
  const isStrided = typeof part === 'object' && part !== null && 'local' in part;
  const { region, address, length } = spanOf(isStrided ? part.local : part);
  const stride = isStrided ? checkRange('stride', part.stride, 0, 0xffffffff) : length;
  return { region, lkey: region.lkey, address, length, stride };
}

/**
 * Parts of regions, which requests and peers see as one range that starts at address 0. It serves whole as a `Local`.
 * Only the `soft` provider has them.
 */
export class IndirectKey extends Resource {
  readonly length: number;
  readonly remote: RemoteRange;
  private readonly provider: ProviderRegion;

  /** @internal */
  constructor(
    readonly pd: ProtectionDomain,
    parts: readonly IndirectPart[],
    options: IndirectKeyOptions,
  ) {
    checkOptions('createIndirectKey', options, ['access', 'repeat']);
    if (!Array.isArray(parts)) throw invalid(`createIndirectKey takes an array of parts, not ${quote(parts)}`);
    const { access = ['local_write'], repeat = 1 } = options;
    const found = parts.map(toElement);
    if (found.some(({ region }) => region.pd !== pd)) throw invalid('a part belongs to another protection domain');
    const elements = found.map(({ region: _parent, ...element }) => element);
    const bits = accessBits(access, ['local_write', ...REMOTE_ACCESS]);
    const provider = pd.provider.registerIndirect?.({ elements, repeat }, bits);
    if (!provider) throw pd.device.lack('indirect_keys');
    super('indirect key', provider, [pd, ...new Set(found.map(({ region }) => region))]);
    this.provider = provider;
    this.length = repeat * elements.reduce((sum, { length }) => sum + length, 0);
    this.remote = new RemoteRange(0n, provider.rkey >>> 0, this.length);
  }

  /** @internal */
  addTo(list: ScatterList): void {
    this.checkOpen();
    list.add(this.length, this.provider.lkey).address.set(0, 0);
  }
}

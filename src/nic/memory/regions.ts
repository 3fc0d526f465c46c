import { Access } from '../../model/codes.js';
import type { Random } from '../../model/environment.js';
import { checkRange, invalid, VerbsError } from '../../model/errors.js';
import type { IndirectElement, IndirectMemory, Layout, Mapping } from '../../model/mapping.js';
import { describeRange, hex } from '../../model/text.js';
import { TWO_TO_32, Word64 } from '../../model/work.js';
import { type ProtectionDomain, type Quota, Resource } from '../resources.js';
import { DirectLayout, IndirectLayout, type Part } from './layouts.js';
import type { MemoryLock } from './lock.js';

/** Keys below this index have special meanings on some cards. */
const FIRST_INDEX = 0x100;

/** In a strict or sanitized run, an lkey is its rkey with this bit turned. */
const STRICT_LKEY_BIT = 0x80;

export const MAX_INDIRECT_DEPTH = 4;
export const MAX_INDIRECT_ELEMENTS = 65_536;

/** A key is a 24-bit index, and a low byte that each bind or fast registration changes. Both are random. */
const indexOfKey = (key: number): number => key >>> 8;

/** Some rings have room for only 24 bits of a key. Half of those keys stay free, so that a new one is soon found. */
const SHORT_KEY_MASK = 0xffffff;
export const MAX_SHORT_KEYS = 32_768;

const isShort = (key: number): boolean => key >>> 0 <= SHORT_KEY_MASK;

export class KeyTable {
  private readonly entries = new Map<number, Keyed>();
  private shortKeys = 0;

  constructor(
    private readonly random: Random,
    /** A key no longer opens what it did. */
    readonly onRevoked: () => void,
  ) {}

  checkRoomForShortKey(): void {
    if (this.shortKeys >= MAX_SHORT_KEYS)
      throw new VerbsError('ENOMEM', `the device already has its ${MAX_SHORT_KEYS} memory regions`);
  }

  issue(entry: Keyed, mustBeShort: boolean): number {
    for (;;) {
      const key = this.random() & (mustBeShort ? SHORT_KEY_MASK : -1);
      if (indexOfKey(key) < FIRST_INDEX || this.entries.has(indexOfKey(key))) continue;
      this.entries.set(indexOfKey(key), entry);
      if (isShort(key)) this.shortKeys++;
      return key;
    }
  }

  find(rkey: number): Keyed | undefined {
    const entry = this.findByIndex(rkey);
    return entry?.key === rkey ? entry : undefined;
  }

  /** A window's key is for peers only. */
  findLocal(lkey: number): Region | undefined {
    const entry = this.findByIndex(lkey);
    return entry instanceof Region && entry.lkey === lkey ? entry : undefined;
  }

  /** Whatever has this key's index, even if its low byte differs. */
  findByIndex(key: number): Keyed | undefined {
    return this.entries.get(indexOfKey(key));
  }

  withdraw(key: number): void {
    if (this.entries.delete(indexOfKey(key)) && isShort(key)) this.shortKeys--;
  }
}

/** Rights that let a peer change memory, which the owner must be allowed to change too. */
export const REMOTE_CHANGE = Access.RemoteWrite | Access.RemoteAtomic;

/** A range of addresses behind a key: a region or a window. */
export abstract class Keyed extends Resource {
  key: number;
  access = 0;
  readonly iova = new Word64();
  length = 0;
  /** Absent while the key opens nothing. */
  layout: Layout | undefined = undefined;
  /** Where the range begins in the layout. */
  start = 0;
  /** A type 2 window opens only to the queue pair that bound it. */
  boundTo: object | undefined = undefined;

  protected constructor(
    quota: Quota,
    public pd: ProtectionDomain,
    protected readonly table: KeyTable,
    hasShortKey = false,
  ) {
    super(quota, [pd]);
    this.key = table.issue(this, hasShortKey);
  }

  /** How far `address` lies past the first byte. Negative if before it. */
  offsetOf(address: Word64): number {
    const { iova } = this;
    return ((address.high >>> 0) - (iova.high >>> 0)) * TWO_TO_32 + ((address.low >>> 0) - (iova.low >>> 0));
  }

  covers(offset: number, length: number): boolean {
    return offset >= 0 && offset + length <= this.length;
  }

  get range(): string {
    return describeRange(this.iova.toBigInt(), this.length);
  }

  takeLowByteOf(key: number): void {
    this.key = (this.key & ~0xff) | (key & 0xff);
  }

  /** From now on the key opens nothing. */
  free(): void {
    if (this.layout !== undefined) this.table.onRevoked();
    this.layout = undefined;
  }

  override destroy(): void {
    super.destroy();
    this.free();
    this.table.withdraw(this.key);
  }
}

export type RegionRequest = Mapping & {
  /** Its driver takes the lkey and the rkey to be equal. */
  readonly hasOneKey?: boolean;
  /** Its memory is the device's own, or is locked already. */
  readonly locksNothing?: boolean;
  /** Its keys must fit in 24 bits. */
  readonly hasShortKey?: boolean;
};

const KNOWN_ACCESS = 2 * Access.FlushPersistent - 1;

export function checkRegionAccess(access: number): void {
  if (access & ~KNOWN_ACCESS) throw invalid(`the access flags ${hex(access & ~KNOWN_ACCESS)} are unknown`);
  if (access & Access.FlushPersistent) throw new VerbsError('EOPNOTSUPP', 'the device has no persistent memory');
  if (access & REMOTE_CHANGE && !(access & Access.LocalWrite)) {
    throw invalid('remote write or atomic access needs local write access too');
  }
}

function indirectLayout(table: KeyTable, pd: ProtectionDomain, memory: IndirectMemory, access: number): Layout {
  const { elements, repeat, mayOverhang = false } = memory;
  checkRange('the number of elements', elements.length, 1, MAX_INDIRECT_ELEMENTS);
  checkRange('the number of repetitions', repeat, 1, 0xffffffff);
  const partOf = ({ lkey, address, length, stride }: IndirectElement): Part => {
    const region = table.findLocal(lkey | 0);
    if (region?.layout === undefined || region.pd !== pd)
      throw invalid(`lkey ${hex(lkey)} names no region of this domain`);
    if (access & Access.LocalWrite & ~region.access) throw invalid(`the region of lkey ${hex(lkey)} lacks local write`);
    if (region.layout.depth === MAX_INDIRECT_DEPTH)
      throw invalid(`indirect keys nest ${MAX_INDIRECT_DEPTH} deep at most`);
    const offset = Number(address - region.iova.toBigInt());
    const reach = (repeat - 1) * stride + length;
    if (length < 0 || stride < 0 || !(mayOverhang || region.covers(offset, reach))) {
      throw invalid(`${describeRange(address, reach)} leave the region of lkey ${hex(lkey)}, which is ${region.range}`);
    }
    return { region, layout: region.layout, offset, length, stride };
  };
  const layout = new IndirectLayout(elements.map(partOf), repeat, mayOverhang);
  if (layout.length > Number.MAX_SAFE_INTEGER) throw invalid('an indirect key covers less than 2^53 bytes');
  return layout;
}

function layoutOf(table: KeyTable, pd: ProtectionDomain, mapping: Mapping): Layout {
  checkRegionAccess(mapping.access);
  const { sanitizer, callStack } = pd.run.group;
  const memory =
    'segments' in mapping
      ? (sanitizer?.watch(mapping, callStack) ?? new DirectLayout(mapping))
      : indirectLayout(table, pd, mapping, mapping.access);
  return mapping.convert?.(memory) ?? memory;
}

export class Region extends Keyed {
  /** It began free: work requests map it and invalidate it. */
  readonly isFast: boolean;
  lock: MemoryLock | undefined = undefined;
  private readonly lkeyBit: number;

  constructor(quota: Quota, pd: ProtectionDomain, table: KeyTable, mapping: RegionRequest | undefined) {
    const layout = mapping && layoutOf(table, pd, mapping);
    if (mapping?.hasShortKey) table.checkRoomForShortKey();
    super(quota, pd, table, mapping?.hasShortKey);
    this.isFast = mapping === undefined;
    // The driver makes up the keys of a fast region, and takes them to be equal.
    this.lkeyBit =
      (pd.run.strict || pd.run.group.sanitizer) && !this.isFast && !mapping?.hasOneKey ? STRICT_LKEY_BIT : 0;
    if (mapping && layout) this.adopt(layout, mapping);
    if (mapping && 'space' in mapping) pd.space = mapping.space;
  }

  /** For scatter lists. Peers use `key`, and only in a strict or sanitized run do the two differ. */
  get lkey(): number {
    return this.key ^ this.lkeyBit;
  }

  /** Gives it other memory, other rights or another domain, under the same keys. */
  remap(mapping: Mapping, pd = this.pd): void {
    if (this.users > 0) throw new VerbsError('EBUSY', 'a window is bound to the region');
    this.adopt(layoutOf(this.table, pd, mapping), mapping);
    this.table.onRevoked();
    this.changeParents([pd]);
    this.pd = pd;
  }

  override destroy(): void {
    super.destroy();
    this.lock?.release();
  }

  override free(): void {
    this.layout?.release?.();
    super.free();
  }

  private adopt(layout: Layout, { iova, access }: Mapping): void {
    this.layout?.release?.();
    this.layout = layout;
    this.length = layout.length;
    this.access = access;
    this.iova.setBigInt(access & Access.ZeroBased ? 0n : iova);
  }
}

export class MemoryWindow extends Keyed {
  private region: Region | undefined = undefined;

  constructor(
    quota: Quota,
    pd: ProtectionDomain,
    table: KeyTable,
    readonly type: 1 | 2,
  ) {
    super(quota, pd, table);
  }

  bind(region: Region, address: Word64, length: number, access: number): void {
    this.free();
    region.users++;
    this.region = region;
    this.layout = region.layout;
    this.start = region.offsetOf(address);
    this.length = length;
    this.access = access;
    if (access & Access.ZeroBased) this.iova.set(0, 0);
    else this.iova.copy(address);
  }

  override free(): void {
    super.free();
    if (this.region !== undefined) this.region.users--;
    this.region = undefined;
    this.boundTo = undefined;
  }
}

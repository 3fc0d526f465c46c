import { Access } from '../model/codes.js';
import type { Random } from '../model/environment.js';
import { invalid, VerbsError } from '../model/errors.js';
import type { Extents } from '../model/extents.js';
import { TWO_TO_32, Word64 } from '../model/work.js';
import { type ProtectionDomain, type Quota, Resource } from './resources.js';
import type { AddressSpace, Segment } from './seam.js';

/** Keys below this index have special meanings on some cards. */
const FIRST_INDEX = 0x100;

/** A key is a 24-bit index, and a low byte that each bind of a window changes. Both are random. */
export const indexOfKey = (key: number): number => key >>> 8;

export class KeyTable {
  private readonly entries = new Map<number, Keyed>();

  constructor(private readonly random: Random) {}

  issue(entry: Keyed): number {
    for (;;) {
      const key = this.random() | 0;
      if (indexOfKey(key) < FIRST_INDEX || this.entries.has(indexOfKey(key))) continue;
      this.entries.set(indexOfKey(key), entry);
      return key;
    }
  }

  find(key: number): Keyed | undefined {
    const entry = this.entries.get(indexOfKey(key));
    return entry?.key === key ? entry : undefined;
  }

  findLocal(lkey: number): Region | undefined {
    const entry = this.entries.get(indexOfKey(lkey));
    return entry instanceof Region && entry.lkey === lkey ? entry : undefined;
  }

  /** Whatever has this key's index, even if its low byte differs. */
  findByIndex(key: number): Keyed | undefined {
    return this.entries.get(indexOfKey(key));
  }

  withdraw(key: number): void {
    this.entries.delete(indexOfKey(key));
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
  /** The region that holds the bytes, and where this range begins in it. */
  region: Region | undefined = undefined;
  regionOffset = 0;
  /** A type 2 window opens only to the queue pair that bound it. */
  boundTo: object | undefined = undefined;

  protected constructor(
    quota: Quota,
    readonly pd: ProtectionDomain,
    private readonly table: KeyTable,
  ) {
    super(quota, [pd]);
    this.key = table.issue(this);
  }

  /** How far `address` lies past the first byte. Negative if before it. */
  offsetOf(address: Word64): number {
    const { iova } = this;
    return ((address.high >>> 0) - (iova.high >>> 0)) * TWO_TO_32 + ((address.low >>> 0) - (iova.low >>> 0));
  }

  covers(offset: number, length: number): boolean {
    return offset >= 0 && offset + length <= this.length;
  }

  /** Adds to `into` the `length` bytes that begin `skip` bytes past `address`, if they lie within the range. */
  locate(address: Word64, skip: number, length: number, into: Extents): boolean {
    const { region } = this;
    const offset = this.offsetOf(address) + skip;
    if (region === undefined || !this.covers(offset, length) || !region.space.isReachable) return false;
    const { segments, starts, space } = region;
    let start = this.regionOffset + offset;
    let index = 0;
    for (let step = region.searchStep; step > 0; step >>= 1) {
      if (index + step < segments.length && starts[index + step] <= start) index += step;
    }
    for (let left = length; left > 0; index++) {
      const taken = Math.min(left, starts[index + 1] - start);
      if (taken > 0) into.push(space.id, segments[index].address + (start - starts[index]), taken);
      start += taken;
      left -= taken;
    }
    return true;
  }

  override destroy(): void {
    super.destroy();
    this.table.withdraw(this.key);
  }
}

export interface RegionRequest {
  readonly space: AddressSpace;
  readonly segments: readonly Segment[];
  readonly iova: bigint;
  readonly access: number;
}

const KNOWN_ACCESS = 2 * Access.FlushPersistent - 1;

export function checkRegionAccess(access: number): void {
  if (access & ~KNOWN_ACCESS) throw invalid(`the access flags 0x${(access & ~KNOWN_ACCESS).toString(16)} are unknown`);
  if (access & Access.FlushPersistent) throw new VerbsError('EOPNOTSUPP', 'the device has no persistent memory');
  if (access & REMOTE_CHANGE && !(access & Access.LocalWrite)) {
    throw invalid('remote write or atomic access needs local write access too');
  }
}

export class Region extends Keyed {
  /** For scatter lists. Peers use `key`, and only in a strict run do the two differ. */
  readonly lkey: number;
  readonly space: AddressSpace;
  readonly segments: readonly Segment[];
  /** The offset of each segment, and then the length. */
  readonly starts: Float64Array;
  /** The first step of a binary search of the segments. */
  readonly searchStep: number;

  constructor(quota: Quota, pd: ProtectionDomain, table: KeyTable, { space, segments, iova, access }: RegionRequest) {
    checkRegionAccess(access);
    super(quota, pd, table);
    this.lkey = this.key;
    this.space = space;
    this.segments = segments;
    this.starts = new Float64Array(segments.length + 1);
    for (const [index, { length }] of segments.entries()) this.starts[index + 1] = this.starts[index] + length;
    this.searchStep = segments.length > 1 ? 1 << (31 - Math.clz32(segments.length - 1)) : 0;
    this.length = this.starts[segments.length];
    this.access = access;
    this.iova.setBigInt(access & Access.ZeroBased ? 0n : iova);
    this.region = this;
  }
}

export class MemoryWindow extends Keyed {
  constructor(
    quota: Quota,
    pd: ProtectionDomain,
    table: KeyTable,
    readonly type: 1 | 2,
  ) {
    super(quota, pd, table);
  }

  bind(region: Region, address: Word64, length: number, access: number): void {
    this.unbind();
    region.users++;
    this.region = region;
    this.regionOffset = region.offsetOf(address);
    this.length = length;
    this.access = access;
    if (access & Access.ZeroBased) this.iova.set(0, 0);
    else this.iova.copy(address);
  }

  unbind(): void {
    if (this.region !== undefined) this.region.users--;
    this.region = undefined;
    this.boundTo = undefined;
  }

  override destroy(): void {
    super.destroy();
    this.unbind();
  }
}

import { Access } from '../../model/codes.js';
import { VerbsError } from '../../model/errors.js';
import { type Extents, OWN_SPACE } from '../../model/extents.js';
import type { Remapping } from '../../model/mapping.js';
import { describeAccess, describeRange, hex } from '../../model/text.js';
import type { KeyedAddress, ScatterList, SendWork } from '../../model/work.js';
import type { Keys } from '../../transport/port.js';
import type { ProtectionDomain } from '../resources.js';
import { type Keyed, type KeyTable, MemoryWindow, REMOTE_CHANGE, Region } from './regions.js';

const WINDOW_ACCESS = Access.RemoteRead | REMOTE_CHANGE | Access.ZeroBased | Access.FlushGlobal;

const BEYOND_LIST = 'leads to memory that has gone, or beyond a key that it lists';

export type KeyKind = 'lkey' | 'rkey';

/** The rules of keys, as they apply to one queue pair. An empty range needs no key. */
export class QueuePairKeys implements Keys {
  refusal = '';

  constructor(
    protected readonly table: KeyTable,
    protected readonly pd: ProtectionDomain,
    /** A shared receive queue's domain may differ from the queue pair's. */
    private readonly receivePd: ProtectionDomain,
  ) {}

  findLocal(list: ScatterList, offset: number, length: number, access: number, into: Extents | undefined): boolean {
    return this.findInList(this.pd, list, offset, length, access, into);
  }

  findReceive(list: ScatterList, offset: number, length: number, into: Extents): boolean {
    return this.findInList(this.receivePd, list, offset, length, Access.LocalWrite, into);
  }

  /** The target of a copy, which has an lkey. */
  findCopyTarget(target: KeyedAddress, length: number, into: Extents): boolean {
    const region = this.table.findLocal(target.key);
    if (region === undefined) return this.refuseUnknown('lkey', target.key);
    return (
      this.opens('lkey', region, this.pd, Access.LocalWrite) && this.locate('lkey', region, target, 0, length, into)
    );
  }

  findRemote(target: KeyedAddress, offset: number, length: number, access: number, into: Extents | undefined): boolean {
    into?.clear();
    if (length === 0) return true;
    const entry = this.remoteEntry(target.key, access);
    return entry !== false && this.locate('rkey', entry, target, offset, length, into);
  }

  opensRemote(key: number, access: number): boolean {
    return this.remoteEntry(key, access) !== false;
  }

  bindWindow({ binding, remote }: SendWork): boolean {
    // A program may still hold the key from before its last bind, so the index alone names the window.
    const window = this.table.findByIndex(binding.windowKey);
    const length = binding.length.toNumber();
    if (!(window instanceof MemoryWindow) || window.pd !== this.pd) {
      return this.refuseKey('rkey', binding.windowKey, 'names no window of this protection domain');
    }
    if (window.type === 1 && binding.access & Access.ZeroBased)
      return this.refuse('a type 1 window cannot be zero-based');
    if (window.type === 2 && window.layout !== undefined)
      return this.refuse('a type 2 window must be invalidated before its next bind');
    if (window.type === 2 && length === 0) return this.refuse('a type 2 window cannot be bound to an empty range');

    if (length === 0) window.free();
    else if (!this.bindTo(window, remote, length, binding.access)) return false;
    window.takeLowByteOf(binding.newKey);
    return true;
  }

  mapRegion(mapping: Remapping | undefined): boolean {
    const region = mapping && this.table.findByIndex(mapping.key);
    if (!mapping || !(region instanceof Region && region.isFast) || region.pd !== this.pd) {
      return this.refuse('the request names no region of this protection domain that can be mapped');
    }
    if (region.layout !== undefined && !mapping.replaces)
      return this.refuse('the region must be invalidated before it is mapped again');
    try {
      region.remap(mapping);
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      return this.refuse(error.message);
    }
    region.takeLowByteOf(mapping.key);
    return true;
  }

  invalidate(key: number, byPeer: boolean): boolean {
    const entry = this.table.find(key);
    if (entry === undefined) return this.refuseUnknown('rkey', key);
    if (!(entry instanceof MemoryWindow ? entry.type === 2 : (entry as Region).isFast) || entry.pd !== this.pd) {
      return this.refuseKey('rkey', key, 'is neither a type 2 window nor a fast-registered region of this domain');
    }
    if (entry.users > 0) return this.refuseKey('rkey', key, 'is a region that a window is bound to');
    if (byPeer && (entry.layout === undefined || (entry instanceof MemoryWindow && entry.boundTo !== this))) {
      return this.refuseKey('rkey', key, 'is not open to this peer');
    }
    entry.free();
    return true;
  }

  hasOwnerEnded(): boolean {
    return this.pd.space?.hasEnded?.() === true;
  }

  /** For an lkey that is given as an rkey, or the other way round. */
  protected findMixedUp(_kind: KeyKind, _key: number): Keyed | undefined {
    return undefined;
  }

  private remoteEntry(key: number, access: number): Keyed | false {
    const entry = this.table.find(key) ?? this.findMixedUp('rkey', key);
    if (entry === undefined) return this.refuseUnknown('rkey', key);
    if (entry.boundTo !== undefined && entry.boundTo !== this) {
      return this.refuseKey('rkey', key, 'is a window that another queue pair bound');
    }
    return this.opens('rkey', entry, this.pd, access) && entry;
  }

  private bindTo(window: MemoryWindow, place: KeyedAddress, length: number, access: number): boolean {
    const region = this.table.findLocal(place.key) ?? this.table.find(place.key);
    if (!(region instanceof Region)) return this.refuseUnknown('lkey', place.key);
    if (region.access & Access.ZeroBased) return this.refuse('a window cannot be bound to a zero-based region');
    const needed = Access.BindWindow | (access & REMOTE_CHANGE ? Access.LocalWrite : 0);
    if (!this.opens('lkey', region, this.pd, needed) || !this.locate('lkey', region, place, 0, length, undefined)) {
      return false;
    }
    window.bind(region, place.address, length, access & WINDOW_ACCESS);
    if (window.type === 2) window.boundTo = this;
    return true;
  }

  private findInList(
    pd: ProtectionDomain,
    list: ScatterList,
    offset: number,
    length: number,
    access: number,
    into: Extents | undefined,
  ): boolean {
    into?.clear();
    let skip = offset;
    let left = length;
    for (let index = 0; left > 0 && index < list.count; index++) {
      const element = list.elements[index];
      if (skip >= element.length) {
        skip -= element.length;
        continue;
      }
      const taken = Math.min(left, element.length - skip);
      if (element.isInline) {
        into?.push(OWN_SPACE, element.address.toNumber() + skip, taken);
      } else {
        const region = this.table.findLocal(element.key) ?? this.findMixedUp('lkey', element.key);
        if (region === undefined) return this.refuseUnknown('lkey', element.key);
        if (!this.opens('lkey', region, pd, access) || !this.locate('lkey', region, element, skip, taken, into))
          return false;
      }
      skip = 0;
      left -= taken;
    }
    return left === 0 || this.refuse(`the scatter list has ${list.length} bytes, and ${offset + length} are needed`);
  }

  private opens(kind: KeyKind, entry: Keyed, pd: ProtectionDomain, access: number): boolean {
    return (
      (entry.pd === pd && entry.layout !== undefined && (entry.access & access) === access) ||
      this.refuseEntry(kind, entry, pd, access)
    );
  }

  private refuseEntry(kind: KeyKind, entry: Keyed, pd: ProtectionDomain, access: number): false {
    const key = kind === 'lkey' ? (entry as Region).lkey : entry.key;
    if (entry.pd !== pd) return this.refuseKey(kind, key, 'belongs to another protection domain');
    if (entry.layout === undefined) return this.refuseKey(kind, key, 'was invalidated, or never given memory');
    return this.refuseKey(kind, key, `was registered without ${describeAccess(access & ~entry.access)} access`);
  }

  /** The `length` bytes that begin `skip` bytes past a place. */
  private locate(
    kind: KeyKind,
    entry: Keyed,
    place: KeyedAddress,
    skip: number,
    length: number,
    into: Extents | undefined,
  ): boolean {
    const offset = entry.offsetOf(place.address) + skip;
    if (!entry.covers(offset, length)) return this.refuseRange(kind, entry, place, skip + length);
    return (
      entry.layout?.gather(entry.start + offset, length, into) ||
      this.refuseKey(kind, place.key, entry.layout?.depth ? BEYOND_LIST : 'leads to memory that has gone')
    );
  }

  private refuseRange(kind: KeyKind, entry: Keyed, { key, address }: KeyedAddress, length: number): false {
    return this.refuseKey(
      kind,
      key,
      `covers ${entry.range}, but ${describeRange(address.toBigInt(), length)} were asked for`,
    );
  }

  private refuseUnknown(kind: KeyKind, key: number): false {
    const entry = this.table.findByIndex(key);
    if (entry instanceof Region && key === (kind === 'lkey' ? entry.key : entry.lkey)) {
      return this.refuseKey(kind, key, `is a region's ${kind === 'lkey' ? 'rkey' : 'lkey'}, not its ${kind}`);
    }
    if (entry instanceof MemoryWindow) {
      return this.refuseKey(
        kind,
        key,
        kind === 'lkey' ? "is a window's key, which only peers can use" : 'is from another bind of its window',
      );
    }
    return this.refuseKey(kind, key, 'names no registered memory; was it deregistered, or mixed up with another key?');
  }

  private refuseKey(kind: KeyKind, key: number, why: string): false {
    return this.refuse(`${kind} ${hex(key)} ${why}`);
  }

  private refuse(why: string): false {
    this.refusal = why;
    return false;
  }
}

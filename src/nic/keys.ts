import { Access } from '../model/codes.js';
import type { Extents } from '../model/extents.js';
import type { KeyedAddress, ScatterList, SendWork } from '../model/work.js';
import type { Keys } from '../transport/port.js';
import { indexOfKey, type KeyTable, MemoryWindow, REMOTE_CHANGE, Region } from './regions.js';
import type { ProtectionDomain } from './resources.js';

const WINDOW_ACCESS = Access.RemoteRead | REMOTE_CHANGE | Access.ZeroBased;

/** The rules of keys, as they apply to one queue pair. An empty range needs no key. */
export class QueuePairKeys implements Keys {
  constructor(
    private readonly table: KeyTable,
    private readonly pd: ProtectionDomain,
    /** A shared receive queue's domain may differ from the queue pair's. */
    private readonly receivePd: ProtectionDomain,
  ) {}

  findLocal(list: ScatterList, offset: number, length: number, access: number, into: Extents): boolean {
    return this.findInList(this.pd, list, offset, length, access, into);
  }

  findReceive(list: ScatterList, offset: number, length: number, into: Extents): boolean {
    return this.findInList(this.receivePd, list, offset, length, Access.LocalWrite, into);
  }

  findRemote(target: KeyedAddress, offset: number, length: number, access: number, into: Extents): boolean {
    into.clear();
    if (length === 0) return true;
    const entry = this.table.find(target.key);
    if (entry === undefined || entry.pd !== this.pd || (entry.access & access) !== access) return false;
    return (
      (entry.boundTo === undefined || entry.boundTo === this) && entry.locate(target.address, offset, length, into)
    );
  }

  bindWindow({ binding, remote }: SendWork): boolean {
    // A program may still hold the key from before its last bind, so the index alone names the window.
    const window = this.table.findByIndex(binding.windowKey);
    const length = binding.length.toNumber();
    if (!(window instanceof MemoryWindow) || window.pd !== this.pd) return false;
    const isAllowed =
      window.type === 1 ? !(binding.access & Access.ZeroBased) : window.region === undefined && length > 0;
    if (!isAllowed) return false;

    if (length === 0) {
      window.unbind();
    } else {
      const region = this.table.find(remote.key);
      if (!(region instanceof Region) || !this.mayBindTo(region, binding.access)) return false;
      if (!region.covers(region.offsetOf(remote.address), length)) return false;
      window.bind(region, remote.address, length, binding.access & WINDOW_ACCESS);
      if (window.type === 2) window.boundTo = this;
    }
    window.key = (indexOfKey(window.key) << 8) | (binding.newKey & 0xff);
    return true;
  }

  /** Only a type 2 window can be invalidated, and by a peer only through the queue pair that bound it. */
  invalidate(key: number, byPeer: boolean): boolean {
    const window = this.table.find(key);
    if (!(window instanceof MemoryWindow) || window.type !== 2 || window.pd !== this.pd) return false;
    if (byPeer && window.boundTo !== this) return false;
    window.unbind();
    return true;
  }

  private mayBindTo(region: Region, access: number): boolean {
    const needed = Access.BindWindow | (access & REMOTE_CHANGE ? Access.LocalWrite : 0);
    return region.pd === this.pd && (region.access & (needed | Access.ZeroBased)) === needed;
  }

  private findInList(
    pd: ProtectionDomain,
    list: ScatterList,
    offset: number,
    length: number,
    access: number,
    into: Extents,
  ): boolean {
    into.clear();
    let skip = offset;
    let left = length;
    for (let index = 0; left > 0 && index < list.count; index++) {
      const element = list.elements[index];
      if (skip >= element.length) {
        skip -= element.length;
        continue;
      }
      const taken = Math.min(left, element.length - skip);
      const entry = this.table.find(element.key);
      // A window's key is for peers only.
      if (entry === undefined || entry.region !== entry || entry.pd !== pd) return false;
      if ((entry.access & access) !== access || !entry.locate(element.address, skip, taken, into)) return false;
      skip = 0;
      left -= taken;
    }
    return left === 0;
  }
}

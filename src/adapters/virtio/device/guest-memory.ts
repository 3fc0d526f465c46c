import { closeSync, fstatSync } from 'node:fs';
import { invalid } from '../../../model/errors.js';
import { type Extents, OWN_SPACE } from '../../../model/extents.js';
import type { AddressSpace } from '../../../model/mapping.js';
import { hex } from '../../../model/text.js';
import { spaceOfMemoryFile } from '../../../os/copy.js';
import { bufferAt, GuardedMapping, isProcessMemory } from '../../../os/foreign-memory.js';

/** No machine has wider physical addresses, and sums of these stay exact. */
export const GUEST_ADDRESS_LIMIT = 2 ** 52;
const MAX_MAPPED_BYTES = 2 ** 40;

/** A row of the front end's memory table. */
export interface RamRegion {
  readonly guestAddress: number;
  readonly length: number;
  /** Where the front end has it mapped. It gives the rings' addresses in these terms. */
  readonly frontAddress: number;
  readonly fd: number;
  readonly offset: number;
}

/** A region of RAM that is mapped, or else reached through /proc/PID/mem, which cannot be mapped. */
class MappedRegion {
  readonly start: number;
  readonly end: number;
  readonly space: number = OWN_SPACE;
  /** Of its first byte, in that space. */
  readonly address: number;
  readonly mapping: GuardedMapping | undefined = undefined;

  constructor(readonly region: RamRegion) {
    const { guestAddress, length, fd, offset } = region;
    this.start = guestAddress;
    this.end = guestAddress + length;
    if (isProcessMemory(fd)) {
      this.space = spaceOfMemoryFile(fd);
      this.address = offset;
    } else {
      const file = fstatSync(fd);
      if (!file.isFile() || file.size < offset + length) {
        throw invalid(`the RAM at ${hex(BigInt(guestAddress))} needs a file of ${offset + length} bytes`);
      }
      this.mapping = new GuardedMapping(fd, offset, length);
      this.address = this.mapping.address;
    }
  }
}

function checkTable(regions: readonly RamRegion[]): void {
  let end = 0;
  let mapped = 0;
  for (const { guestAddress, length, offset, fd } of regions) {
    if (guestAddress < end) throw invalid('two regions of the memory table overlap');
    if (length === 0 || Math.max(guestAddress, offset) + length > GUEST_ADDRESS_LIMIT) {
      throw invalid('a region of the memory table is empty, or ends past 2^52');
    }
    end = guestAddress + length;
    if (!isProcessMemory(fd)) mapped += length;
  }
  if (mapped > MAX_MAPPED_BYTES) throw invalid('a guest can have 1 TiB of RAM at most');
}

/** A guest's physical address space. Every address is looked up at every use, so none outlives its table. */
export class GuestMemory implements AddressSpace {
  readonly id = OWN_SPACE;
  /** A device that is stopped or has failed must not touch the guest, whose RAM may have other uses by now. */
  isOpen = false;
  private mapped: readonly MappedRegion[] = [];

  /** False once a file has been shrunk under us. */
  get isIntact(): boolean {
    const { mapped } = this;
    for (let index = 0; index < mapped.length; index++) if (mapped[index].mapping?.isIntact === false) return false;
    return true;
  }

  get isReachable(): boolean {
    return this.isOpen && this.isIntact;
  }

  /** Takes over the descriptors, unless it refuses. What `ringAt` gave before must not be used afterwards. */
  replace(regions: readonly RamRegion[]): void {
    const sorted = regions.toSorted((one, other) => one.guestAddress - other.guestAddress);
    checkTable(sorted);
    const mapped: MappedRegion[] = [];
    try {
      for (const region of sorted) mapped.push(new MappedRegion(region));
    } catch (error) {
      for (const { mapping } of mapped) mapping?.close();
      throw error;
    }
    for (const { mapping, region } of this.mapped) {
      mapping?.close();
      closeSync(region.fd);
    }
    this.mapped = mapped;
  }

  translate(address: number, length: number, into: Extents | undefined): boolean {
    const { mapped } = this;
    const end = address + length;
    let at = address;
    for (let index = 0; at < end && index < mapped.length; index++) {
      const ram = mapped[index];
      if (at < ram.start || at >= ram.end) continue;
      const taken = Math.min(end, ram.end) - at;
      into?.push(ram.space, ram.address + (at - ram.start), taken);
      at += taken;
    }
    return length === 0 || (at === end && at > address);
  }

  /** Undefined unless the range is aligned, and lies in one mapped region. */
  ringAt(frontAddress: number, length: number, alignment: number): ArrayBuffer | undefined {
    for (const { region, mapping } of this.mapped) {
      const offset = frontAddress - region.frontAddress;
      if (!mapping || offset < 0 || offset + length > region.length) continue;
      return (mapping.address + offset) % alignment === 0 ? bufferAt(mapping.address + offset, length) : undefined;
    }
    return undefined;
  }
}

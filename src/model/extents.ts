import { TWO_TO_32, type Word64 } from './work.js';

/** The address space of the engine's own process. `os/copy` says how others are numbered. */
export const OWN_SPACE = 0;

const FIELDS = 3;

/** Where a run of bytes lies: pieces of address spaces, in order. Nothing is read or written through it here. */
export class Extents {
  private fields = new Float64Array(2 * FIELDS);
  count = 0;

  clear(): void {
    this.count = 0;
  }

  push(space: number, address: number, length: number): void {
    const at = this.count++ * FIELDS;
    if (at === this.fields.length) this.grow();
    this.fields[at] = space;
    this.fields[at + 1] = address;
    this.fields[at + 2] = length;
  }

  pushPartOf(other: Extents, index: number, skip: number, length: number): void {
    this.push(other.space(index), 0, length);
    this.fields[this.count * FIELDS - 2] = other.fields[index * FIELDS + 1] + skip;
  }

  setOwn(address: number, length: number): void {
    this.count = length > 0 ? 1 : 0;
    this.fields[0] = OWN_SPACE;
    this.fields[1] = address;
    this.fields[2] = length;
  }

  /** Adding here, and not in the caller, spares V8 from boxing the address. */
  setWithin(arena: { readonly address: number }, offset: number, length: number): void {
    this.count = length > 0 ? 1 : 0;
    this.fields[0] = OWN_SPACE;
    this.fields[1] = arena.address + offset;
    this.fields[2] = length;
  }

  setPast(address: Word64, offset: number, length: number): void {
    this.count = length > 0 ? 1 : 0;
    this.fields[0] = OWN_SPACE;
    this.fields[1] = (address.high >>> 0) * TWO_TO_32 + (address.low >>> 0) + offset;
    this.fields[2] = length;
  }

  space(index: number): number {
    return this.fields[index * FIELDS] | 0;
  }

  address(index: number): number {
    return this.fields[index * FIELDS + 1];
  }

  length(index: number): number {
    return this.fields[index * FIELDS + 2] | 0;
  }

  private grow(): void {
    const larger = new Float64Array(2 * this.fields.length);
    larger.set(this.fields);
    this.fields = larger;
  }
}

import type { Extents } from '../../model/extents.js';
import type { AddressSpace, DirectMemory, Layout, Segment } from '../../model/mapping.js';

/** Where each of a list of pieces begins, if they are laid end to end. */
class Offsets {
  /** The offset of each piece, and then the length. */
  readonly starts: Float64Array;
  private readonly firstStep: number;

  constructor(private readonly pieces: readonly { length: number }[]) {
    this.starts = new Float64Array(pieces.length + 1);
    for (const [index, { length }] of pieces.entries()) this.starts[index + 1] = this.starts[index] + length;
    this.firstStep = pieces.length > 1 ? 1 << (31 - Math.clz32(pieces.length - 1)) : 0;
  }

  get length(): number {
    return this.starts[this.pieces.length];
  }

  indexAt(offset: number): number {
    let index = 0;
    for (let step = this.firstStep; step > 0; step >>= 1) {
      if (index + step < this.pieces.length && this.starts[index + step] <= offset) index += step;
    }
    return index;
  }
}

export class DirectLayout implements Layout {
  readonly length: number;
  readonly depth = 0;
  private readonly space: AddressSpace;
  private readonly segments: readonly Segment[];
  private readonly offsets: Offsets;

  constructor({ space, segments }: DirectMemory) {
    this.space = space;
    this.segments = segments;
    this.offsets = new Offsets(segments);
    this.length = this.offsets.length;
  }

  gather(offset: number, length: number, into: Extents | undefined): boolean {
    const { space, segments, offsets } = this;
    if (!space.isReachable) return false;
    // A page list was checked when it was made. Walking it for each bind would let one client stall the NIC.
    if (into === undefined && segments.length > 1) return true;
    let at = offset;
    for (let left = length, index = offsets.indexAt(offset); left > 0; index++) {
      const taken = Math.min(left, offsets.starts[index + 1] - at);
      if (taken === 0) continue;
      const address = segments[index].address + (at - offsets.starts[index]);
      if (space.translate === undefined) into?.push(space.id, address, taken);
      else if (!space.translate(address, taken, into)) return false;
      at += taken;
      left -= taken;
    }
    return true;
  }
}

/** Part of another region, for as long as that has the layout that it had. */
export interface Part {
  readonly region: { readonly layout: Layout | undefined };
  readonly layout: Layout;
  readonly offset: number;
  readonly length: number;
  readonly stride: number;
}

const isStillThere = (part: Part): boolean => part.region.layout === part.layout;

export class IndirectLayout implements Layout {
  readonly length: number;
  readonly depth: number;
  private readonly offsets: Offsets;

  constructor(
    private readonly parts: readonly Part[],
    repeat: number,
    private readonly mayOverhang: boolean,
  ) {
    this.offsets = new Offsets(parts);
    this.length = this.offsets.length * repeat;
    this.depth = 1 + parts.reduce((deepest, { layout }) => Math.max(deepest, layout.depth), 0);
  }

  gather(offset: number, length: number, into: Extents | undefined): boolean {
    const { parts, offsets } = this;
    if (into === undefined && !this.mayOverhang) return parts.every(isStillThere);
    for (let at = offset; at < offset + length; ) {
      const index = offsets.indexAt(at % offsets.length);
      const part = parts[index];
      const skip = (at % offsets.length) - offsets.starts[index];
      const taken = Math.min(offset + length - at, part.length - skip);
      const start = part.offset + Math.floor(at / offsets.length) * part.stride + skip;
      if (!isStillThere(part) || start < 0 || start + taken > part.layout.length) return false;
      // Only to look, it goes no deeper: nested lists could have a part for each byte.
      if (into !== undefined && !part.layout.gather(start, taken, into)) return false;
      at += taken;
    }
    return true;
  }
}

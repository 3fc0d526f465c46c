/** The memory that a key leads to, and whether it is still what was registered. */

import { type Extents, OWN_SPACE } from '../../model/extents.js';
import type { AddressSpace, DirectMemory, PinnedPages } from '../../model/mapping.js';
import type { Stack } from '../../model/stack.js';
import { describeRange, hex } from '../../model/text.js';
import { copyNow } from '../../os/copy.js';
import { addressOf } from '../../os/memory.js';
import { DirectLayout } from '../memory/layouts.js';
import type { BuffersInUse, Call, Misuse, Sanitizer } from './sanitizer.js';

export interface Piece {
  readonly layout: WatchedLayout;
  readonly address: number;
  readonly length: number;
}

/** It tells the sanitizer of each use, so a window or an indirect key leads back to the registration too. */
export class WatchedLayout extends DirectLayout {
  readonly memory: AddressSpace;
  readonly pinned: PinnedPages | undefined;
  readonly buffers: BuffersInUse;
  private isReleased = false;

  constructor(
    memory: DirectMemory,
    private readonly sanitizer: Sanitizer,
    readonly registeredAt: Stack | undefined,
  ) {
    super(memory);
    this.memory = memory.space;
    this.buffers = sanitizer.buffersOf(memory.space);
    this.pinned = memory.pinned;
  }

  /** False once no card would touch the memory any more. */
  get isInUse(): boolean {
    return !this.isReleased && this.memory.isReachable;
  }

  release(): void {
    this.isReleased = true;
  }

  override gather(offset: number, length: number, into: Extents | undefined): boolean {
    const first = into?.count ?? 0;
    if (!super.gather(offset, length, into)) return false;
    for (let index = first; into && index < into.count; index++)
      this.sanitizer.pieces?.push({ layout: this, address: into.address(index), length: into.length(index) });
    return true;
  }
}

export const describePiece = ({ address, length }: Piece): string => describeRange(BigInt(address), length);

const probe = new Uint8Array(1);

/** With nothing in its place. */
export const isUnmapped = ({ layout, address, length }: Piece): boolean =>
  layout.pinned?.isReplaced(address, length) === true &&
  !copyNow(layout.memory.id, address, OWN_SPACE, addressOf(probe), 1);

/** Who touches memory. */
export interface Accessor {
  /** Such as "a send on queue pair 0x11 reads". */
  describe(): string;
  call(): Call;
}

/** The first piece whose pages were replaced, or whose bytes were freed. */
export function findLostMemory(pieces: readonly Piece[], access: Accessor): Misuse | undefined {
  for (const piece of pieces) {
    const { layout, address, length } = piece;
    if (!layout.isInUse) continue;
    const isStale = layout.pinned?.isReplaced(address, length) === true;
    const freed = isStale ? undefined : layout.memory.checks?.firstFreed(address, length);
    if (!isStale && freed === undefined) continue;
    const what = (): string =>
      freed === undefined
        ? 'whose pages were unmapped or replaced after the region was registered. ' +
          'A card keeps the old pages, and moves their bytes instead. Deregister memory before it is freed'
        : `and the heap memory at ${hex(BigInt(freed))} has been freed. ` +
          'A card would send or overwrite whatever the allocator has put there since';
    return {
      kind: isStale ? 'stale-region' : 'freed-memory',
      calls: [access.call(), ['registered', layout.registeredAt]],
      describe: () => `${access.describe()} ${describePiece(piece)}, ${what()}`,
    };
  }
  return undefined;
}

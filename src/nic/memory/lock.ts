import { Access } from '../../model/codes.js';
import type { Mapping, Segment } from '../../model/mapping.js';
import { PAGE_BYTES } from '../../os/memory.js';
import type { Owner } from '../owner.js';
import type { Run } from '../run.js';

export const lockedBy = (mapping: Mapping): readonly Segment[] =>
  'segments' in mapping && !(mapping.access & Access.OnDemand) ? mapping.segments : [];

const pagesOf = ({ address, length }: Segment): number => Math.ceil(((address % PAGE_BYTES) + length) / PAGE_BYTES);

/**
 * What Linux would count against the caller's `ulimit -l` for one registration: every page that it touches, however
 * often that is locked already. Nothing is really locked.
 */
export class MemoryLock {
  private readonly owner: Owner;
  private readonly bytes: number;

  /** A rule may refuse it. */
  constructor(run: Run, segments: readonly Segment[]) {
    this.owner = run.group.caller;
    this.bytes = PAGE_BYTES * segments.reduce((pages, segment) => pages + pagesOf(segment), 0);
    if (this.bytes > 0) run.faults?.checkLocked(this.owner.lockedBytes + this.bytes);
  }

  /** Takes the place of the holder's earlier one. */
  holdFor<Holder extends { lock: MemoryLock | undefined }>(holder: Holder): Holder {
    holder.lock?.release();
    holder.lock = this;
    this.owner.lockedBytes += this.bytes;
    return holder;
  }

  release(): void {
    this.owner.lockedBytes -= this.bytes;
  }
}

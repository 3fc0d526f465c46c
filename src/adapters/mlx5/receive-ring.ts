import { Status } from '../../model/codes.js';
import type { RingDump } from '../../model/ring-dump.js';
import type { ReceiveWork } from '../../model/work.js';
import type { ReceiveSource } from '../../nic/seam.js';
import type { MirroredRing } from '../../os/mirrored-ring.js';
import { dumpReceives } from './dump.js';
import { COUNTER_MASK, DataAt, END_OF_LIST, LinkAt, RecordAt } from './layout.js';
import { mirrorOf, type RingPlace, readRecord, recordOf } from './ring-place.js';
import type { TagList } from './tags/list.js';

/** Entries are read ahead, this many bytes at a time. */
const WINDOW_BYTES = 1024;

/** In place of a user index: the completion takes that of its queue pair. */
export const NO_USER_INDEX = -1;

export interface ReceivePlace extends RingPlace {
  /** A shared queue's entries form a list; those of any other follow each other. */
  readonly isLinked: boolean;
  /** What comes before the scatter list: a link, or a signature. */
  readonly headerBytes: number;
  readonly userIndex: number;
}

/** A request's id is the queue's user index, above the counter that its completion must carry. */
export class ReceiveRing implements ReceiveSource {
  /** Only to be shown with it. */
  tags: TagList | undefined = undefined;
  posted = 0;
  taken = 0;
  retired = 0;
  /** The slot of the next entry. */
  head = 0;
  onProgress: (() => void) | undefined = undefined;
  private readonly window: MirroredRing;
  private readonly record: MirroredRing;
  private windowSlot = 0;
  private windowCount = 0;
  private isBroken = false;

  /** `onFault` hears of a record or a ring that is unusable, once. Nothing more is read until `clear`. */
  constructor(
    readonly place: ReceivePlace,
    private readonly onFault: (cause: string) => void,
  ) {
    this.window = mirrorOf(place, WINDOW_BYTES);
    this.record = recordOf(place);
  }

  get unread(): number {
    this.refresh();
    return (this.posted - this.taken) & COUNTER_MASK;
  }

  take(into: ReceiveWork): boolean {
    if (this.posted === this.taken && this.unread === 0) return false;
    const { place, head } = this;
    const isInWindow = head >= this.windowSlot && head < this.windowSlot + this.windowCount;
    if (!isInWindow && !this.moveWindow()) return false;
    const { view } = this.window;
    const start = (head - this.windowSlot) * place.entryBytes;
    into.id.set(place.userIndex, place.isLinked ? head : this.taken);
    into.status = Status.Success;
    into.list.clear();
    for (let at = start + place.headerBytes; at < start + place.entryBytes; at += DataAt.End) {
      const key = view.getInt32(at + DataAt.Key);
      if (key === END_OF_LIST) break;
      into.list.add(view.getUint32(at + DataAt.Length), key).address.read(view, at + DataAt.Address, false);
    }
    this.head = (place.isLinked ? view.getUint16(start + LinkAt.Next) : head + 1) & (place.count - 1);
    this.taken = (this.taken + 1) & COUNTER_MASK;
    return true;
  }

  retire(): void {
    this.retired = (this.retired + 1) & COUNTER_MASK;
  }

  /** The driver learns of free entries from completions alone. */
  publish(): void {
    this.onProgress?.();
  }

  clear(): void {
    this.posted = this.taken = this.retired = this.head = this.windowCount = 0;
    this.isBroken = false;
    this.onProgress?.();
  }

  dump(): RingDump {
    return { ...dumpReceives(this.place, this.taken, this.head), ...(this.tags && { tags: this.tags.dump() }) };
  }

  private refresh(): void {
    const { place } = this;
    if (this.isBroken || place.count === 0) return;
    const recorded = readRecord(this.record)?.getUint16(RecordAt.Receives + 2);
    if (recorded === undefined) {
      this.break('its doorbell record is not mapped');
    } else if (((recorded - this.taken) & COUNTER_MASK) > place.count) {
      this.break(`its doorbell record says ${recorded}, more than a ring of ${place.count} past ${this.taken}`);
    } else if (recorded !== this.posted) {
      this.posted = recorded;
      // What the window shows of these entries is older than they are.
      this.windowCount = 0;
    }
  }

  private moveWindow(): boolean {
    const { count, entryBytes } = this.place;
    this.windowSlot = this.head;
    this.windowCount = Math.min(
      WINDOW_BYTES / entryBytes,
      count - this.head,
      (this.posted - this.taken) & COUNTER_MASK,
    );
    if (!this.window.load(this.head * entryBytes, this.windowCount * entryBytes, 0))
      this.break('its ring is not mapped');
    return !this.isBroken;
  }

  private break(why: string): void {
    this.isBroken = true;
    this.posted = this.taken;
    this.onFault(`the receive queue is unusable: ${why}`);
  }
}

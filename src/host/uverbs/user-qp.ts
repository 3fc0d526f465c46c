import { acceptsSends, type QpState } from '../../model/attributes.js';
import { NumberTable } from '../../model/collections.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import { Quota } from '../../nic/resources.js';
import type { Doorbell } from '../doorbell.js';
import { Handles } from '../handles.js';
import { DOORBELL_SLOTS } from '../shim-protocol.js';
import { logQp, type Unlog } from '../stacks/logged-queues.js';
import type { Context, DeviceQp, QpInit } from './context.js';
import type { EventSource } from './events.js';

const LONGEST_PAUSE_MS = 64;
const MOST_POLLED = 1024;

/** The queue pairs of all contexts, by their place in the doorbell pages. */
export class QpSlots {
  private readonly table = new NumberTable<UserQp>(0, DOORBELL_SLOTS - 1);
  /** Every opening of an XRC target takes a slot too, so the NIC's own limit does not keep them from running out. */
  readonly quota = new Quota('open queue pairs', DOORBELL_SLOTS);
  private readonly failed = new Set<UserQp>();
  private unpolled: UserQp[] = [];
  private timer: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly runEngine: () => void) {}

  readonly wake = (slot: number): void => this.table.get(slot)?.onDoorbell();

  createHandles<Qp extends DeviceQp>(): Handles<UserQp<Qp>> {
    return new Handles('queue pair', this.table as NumberTable<UserQp<Qp>>);
  }

  /** A receive rings no doorbell, yet one posted in the error state must be flushed. So failed queue pairs are polled, with backoff. */
  setFailed(qp: UserQp, hasFailed: boolean): void {
    if (hasFailed) {
      this.failed.add(qp);
      this.pollIn(1);
    } else {
      this.failed.delete(qp);
    }
  }

  private pollIn(milliseconds: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.poll(milliseconds), milliseconds);
  }

  /** Reading a ring can take a system call, so each poll takes only so many, and the next goes on from there. */
  private poll(lastPause: number): void {
    if (this.unpolled.length === 0) this.unpolled = [...this.failed];
    const posted = this.unpolled.splice(-MOST_POLLED).filter((qp) => this.failed.has(qp) && qp.device.receives?.unread);
    for (const { qp } of posted) qp.wake();
    if (posted.length > 0) this.runEngine();
    if (this.failed.size > 0) this.pollIn(posted.length > 0 ? 1 : Math.min(2 * lastPause, LONGEST_PAUSE_MS));
  }
}

export type QpListeners = Pick<QpInit, 'onEvent' | 'onStateChange'>;

/** A stock program's queue pair. */
export class UserQp<Qp extends DeviceQp = DeviceQp> {
  readonly device: Qp;
  readonly qp: QueuePair;
  readonly handle: number;
  /** Ethernet has no use for a group's LID, but Linux wants to be told the same one on leaving. */
  readonly groupLids = new Map<string, number>();
  /** The doorbell pages on which its slot is allowed, so that a post needs no command. */
  private readonly doorbells = new Set<Doorbell>();
  private readonly unlog: Unlog;

  constructor(
    private readonly context: Context,
    readonly events: EventSource,
    make: (listeners: QpListeners) => Qp,
    readonly signalAll = false,
  ) {
    context.slots.quota.check();
    this.device = make({ onEvent: context.listenerFor(events), onStateChange: (state) => this.onStateChange(state) });
    this.qp = this.device.qp;
    this.handle = context.qps.add(this);
    context.slots.quota.used++;
    this.unlog = logQp(context.opener.log, this);
    context.onQpCreated?.(this);
  }

  onDoorbell(): void {
    this.context.onDoorbell(this);
  }

  allow(doorbell: Doorbell): void {
    doorbell.setAllowed(this.handle, true);
    this.doorbells.add(doorbell);
  }

  destroy(): void {
    this.device.destroy();
    this.unlog?.();
    this.context.slots.quota.used--;
    this.onStateChange('reset');
    for (const key of [this.device.sends, this.device]) this.context.directory.delete(key);
    this.context.onQpDestroyed?.(this);
  }

  private onStateChange(state: QpState): void {
    this.context.slots.setFailed(this, state === 'error');
    if (acceptsSends(state)) return;
    for (const doorbell of this.doorbells) doorbell.setAllowed(this.handle, false);
    this.doorbells.clear();
  }
}

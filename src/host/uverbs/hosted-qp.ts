import { RxeQp, type RxeQpRequest, type RxeSrq } from '../../adapters/rxe/device.js';
import { acceptsSends, type QpState } from '../../model/attributes.js';
import { NumberTable } from '../../model/collections.js';
import { invalid } from '../../model/errors.js';
import type { QueuePair } from '../../nic/queue-pair.js';
import type { Doorbell } from '../doorbell.js';
import { DOORBELL_SLOTS } from '../shim-protocol.js';
import type { Context } from './context.js';
import type { EventSource } from './events.js';
import { writeLedger } from './ledger.js';

const LONGEST_PAUSE_MS = 64;

/** The queue pairs of all contexts, by their place in the doorbell pages. */
export class QpSlots {
  readonly table = new NumberTable<HostedQp>(0, DOORBELL_SLOTS - 1);
  private readonly failed = new Set<HostedQp>();
  private timer: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly runEngine: () => void) {}

  readonly wake = (slot: number): void => this.table.get(slot)?.qp.wake();

  /** A receive rings no doorbell, yet one posted in the error state must be flushed. So we look, less and less often. */
  setFailed(qp: HostedQp, hasFailed: boolean): void {
    if (hasFailed) {
      this.failed.add(qp);
      this.lookIn(1);
    } else {
      this.failed.delete(qp);
    }
  }

  private lookIn(milliseconds: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      const posted = [...this.failed].filter(({ rxe }) => rxe.receives?.unread);
      for (const { qp } of posted) qp.wake();
      if (posted.length > 0) this.runEngine();
      if (this.failed.size > 0) this.lookIn(posted.length > 0 ? 1 : Math.min(2 * milliseconds, LONGEST_PAUSE_MS));
    }, milliseconds);
  }
}

/** A stock program's queue pair. */
export class HostedQp {
  readonly rxe: RxeQp;
  readonly qp: QueuePair;
  readonly handle: number;
  /** Those of the processes that may ring for it without asking. */
  private readonly doorbells = new Set<Doorbell>();

  constructor(
    private readonly context: Context,
    readonly events: EventSource,
    request: Omit<RxeQpRequest, 'onEvent'>,
  ) {
    this.rxe = new RxeQp(context.nic, context.rings, {
      ...request,
      onEvent: context.listenerFor(events),
      onStateChange: (state) => this.onStateChange(state),
    });
    this.qp = this.rxe.qp;
    this.handle = context.qps.add(this);
    this.updateLedger();
  }

  /** A process has posted, and asks because its doorbell does not allow this queue pair. */
  onPosted(doorbell: Doorbell): void {
    const { state } = this.qp.attributes;
    if (!acceptsSends(state)) {
      this.rxe.sends.clear();
      throw invalid(`a queue pair in ${state} cannot send`);
    }
    this.allow(doorbell);
    this.qp.wake();
  }

  allow(doorbell: Doorbell): void {
    doorbell.setAllowed(this.handle, true);
    this.doorbells.add(doorbell);
  }

  updateLedger(): void {
    const { rings } = this.context;
    const { sends, receives, request } = this.rxe;
    writeLedger(rings.file.fd, this.handle, {
      qpn: this.qp.number,
      sends: rings.offsetOf(sends.ring),
      receives: rings.offsetOf((receives ?? (request.srq as RxeSrq)).ring),
      sendCq: rings.offsetOf(request.sendCq.ring),
      receiveCq: rings.offsetOf(request.receiveCq.ring),
    });
  }

  destroy(): void {
    this.rxe.destroy();
    this.onStateChange('reset');
    writeLedger(this.context.rings.file.fd, this.handle, {});
  }

  private onStateChange(state: QpState): void {
    this.context.slots.setFailed(this, state === 'error');
    if (acceptsSends(state)) return;
    for (const doorbell of this.doorbells) doorbell.setAllowed(this.handle, false);
    this.doorbells.clear();
  }
}

import { Counter } from '../../model/counters.js';
import type { Verb } from '../faults/verbs.js';
import type { QueuePair } from '../queues/queue-pair.js';

/** The kinds of objects, as `stat` names them. */
const NO_OBJECTS = { pd: 0, region: 0, window: 0, cq: 0, srq: 0, qp: 0, addressHandle: 0, connectionId: 0 };

export type ObjectCounts = typeof NO_OBJECTS;

/** An open device, or a channel of the connection manager. */
export interface ObjectHolder {
  countObjects(): Partial<ObjectCounts>;
}

export interface UsageReport {
  /** That its queue pairs have sent, acknowledgements included. */
  readonly packets: number;
  /** How often each verb was called that a fault rule can refuse. */
  readonly calls: Partial<Record<Verb, number>>;
  /** What its programs have not destroyed themselves. */
  readonly leftOpen: ObjectCounts;
}

function add(sum: ObjectCounts, holder: ObjectHolder): void {
  for (const [kind, count] of Object.entries(holder.countObjects())) sum[kind as keyof ObjectCounts] += count;
}

/** What a run has done with its devices. */
export class Usage {
  private readonly calls: UsageReport['calls'] = {};
  private readonly holders = new Set<ObjectHolder>();
  private readonly abandoned = { ...NO_OBJECTS };
  private readonly queuePairs = new Set<QueuePair>();
  private packetsOfDestroyed = 0;

  countCall(verb: Verb): void {
    this.calls[verb] = (this.calls[verb] ?? 0) + 1;
  }

  onOpened(holder: ObjectHolder): void {
    this.holders.add(holder);
  }

  /** Call this before its objects are freed. */
  onClosing(holder: ObjectHolder): void {
    if (this.holders.delete(holder)) add(this.abandoned, holder);
  }

  onQpCreated(qp: QueuePair): void {
    this.queuePairs.add(qp);
  }

  onQpGone(qp: QueuePair): void {
    if (this.queuePairs.delete(qp)) this.packetsOfDestroyed += qp.counters[Counter.SentPackets];
  }

  report(): UsageReport {
    const leftOpen = { ...this.abandoned };
    for (const holder of this.holders) add(leftOpen, holder);
    let packets = this.packetsOfDestroyed;
    for (const { counters } of this.queuePairs) packets += counters[Counter.SentPackets];
    return { packets, calls: { ...this.calls }, leftOpen };
  }
}

import { Counter } from '../../model/counters.js';
import type { Verb } from '../faults/verbs.js';
import type { Owner } from '../owner.js';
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

function add(sum: ObjectCounts, counts: Partial<ObjectCounts>): ObjectCounts {
  for (const [kind, count] of Object.entries(counts)) sum[kind as keyof ObjectCounts] += count;
  return sum;
}

function addTo<Key>(sums: Map<Key, ObjectCounts>, key: Key, counts: Partial<ObjectCounts>): void {
  sums.set(key, add(sums.get(key) ?? { ...NO_OBJECTS }, counts));
}

/** What a run has done with its devices. */
export class Usage {
  /** Only a sweep sets it, since it grows with each process. */
  abandonedBy: Map<Owner, ObjectCounts> | undefined = undefined;
  private readonly calls: UsageReport['calls'] = {};
  private readonly holders = new Map<ObjectHolder, Owner>();
  private readonly abandoned = { ...NO_OBJECTS };
  private readonly queuePairs = new Set<QueuePair>();
  private packetsOfDestroyed = 0;

  countCall(verb: Verb): void {
    this.calls[verb] = (this.calls[verb] ?? 0) + 1;
  }

  onOpened(holder: ObjectHolder, opener: Owner): void {
    this.holders.set(holder, opener);
  }

  /** Call this before its objects are freed. */
  onClosing(holder: ObjectHolder): void {
    const opener = this.holders.get(holder);
    if (!opener) return;
    this.holders.delete(holder);
    add(this.abandoned, holder.countObjects());
    if (this.abandonedBy) addTo(this.abandonedBy, opener, holder.countObjects());
  }

  onQpCreated(qp: QueuePair): void {
    this.queuePairs.add(qp);
  }

  onQpGone(qp: QueuePair): void {
    if (this.queuePairs.delete(qp)) this.packetsOfDestroyed += qp.counters[Counter.SentPackets];
  }

  /** By the names of processes. One that has exited with an error need not have freed anything. */
  leftOpenByProgram(): [string, ObjectCounts][] {
    const sums = new Map<string, ObjectCounts>();
    const live = [...this.holders].map(([holder, opener]) => [opener, holder.countObjects()] as const);
    for (const [owner, counts] of [...(this.abandonedBy ?? []), ...live])
      if (!owner.hasFailed) addTo(sums, owner.name, counts);
    return [...sums];
  }

  report(): UsageReport {
    const leftOpen = { ...this.abandoned };
    for (const holder of this.holders.keys()) add(leftOpen, holder.countObjects());
    let packets = this.packetsOfDestroyed;
    for (const { counters } of this.queuePairs) packets += counters[Counter.SentPackets];
    return { packets, calls: { ...this.calls }, leftOpen };
  }
}

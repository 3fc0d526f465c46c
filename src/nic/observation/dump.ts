import type { QpState, TransportName } from '../../model/attributes.js';
import type { RingDump } from '../../model/ring-dump.js';
import type { Flow } from '../ethernet/flow.js';
import { RawQueuePair } from '../ethernet/raw-queue-pair.js';
import type { Nic } from '../nic.js';
import type { CompletionQueue } from '../queues/completion-queue.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { SharedReceiveQueue } from '../queues/shared-receive-queue.js';
import type { Dumpable } from '../seam.js';
import { type Lazy, lazyMap } from './json-file.js';

/** `pid` is of the process that opened the context; a virtual machine's queues have none. */
export interface QueueDump {
  readonly number: number;
  readonly pid: number | null;
  readonly ring: RingDump | null;
}

export interface QpDump {
  readonly qpn: number;
  readonly pid: number | null;
  readonly type: TransportName;
  readonly state: QpState;
  readonly sends: RingDump | null;
  readonly receives: RingDump | null;
  /** The `number`s of these queues. */
  readonly sendCq: number | null;
  readonly receiveCq: number | null;
  readonly srq: number | null;
  /** The work queues that it spreads frames over. */
  readonly table: readonly number[] | null;
}

export interface FlowDump extends Pick<Flow, 'kind' | 'priority' | 'traps' | 'drops' | 'tag'> {
  /** 0 for one that drops and has no queue pair. */
  readonly qpn: number;
  readonly specs: readonly { layer: string; inner: boolean; value: string; mask: string }[];
}

export interface Dump {
  readonly address: string;
  readonly queuePairs: readonly QpDump[];
  readonly sharedReceiveQueues: readonly QueueDump[];
  /** The NIC does not number them, so their numbers hold within this dump alone. */
  readonly completionQueues: readonly QueueDump[];
  /** In the order in which they are asked. */
  readonly flows: readonly FlowDump[];
}

function ringOf(source: Dumpable | undefined): RingDump | null {
  const ring = source?.dump?.();
  return ring?.entries ? ring : null;
}

const hexOf = (words: Int32Array): string => Buffer.from(words.slice().buffer).swap32().toString('hex');

const dumpFlow = ({ qp, kind, priority, traps, drops, tag, matches }: Flow): FlowDump => ({
  qpn: qp?.number ?? 0,
  kind,
  priority,
  traps,
  drops,
  tag,
  specs: matches.map(({ layer, isInner, value, mask }) => ({
    layer,
    inner: isInner,
    value: hexOf(value),
    mask: hexOf(mask),
  })),
});

/**
 * A ring is read only when its turn comes, and one that has gone by then is left out. The NIC has no table of
 * completion queues, so it finds only those of its queue pairs, beside the ones that `cqs` numbers already.
 */
export function dumpOf(
  nic: Nic,
  pidOf: (queue: object) => number | null,
  cqs = new Map<CompletionQueue, number>(),
): Lazy<Dump> {
  const numberOf = (cq: CompletionQueue | undefined): number | null =>
    cq ? (cqs.get(cq) ?? cqs.set(cq, cqs.size + 1).size) : null;
  const dumpQp = (qp: QueuePair): QpDump => {
    const { sends, receives } = qp.request;
    const isShared = receives instanceof SharedReceiveQueue;
    return {
      qpn: qp.number,
      pid: pidOf(qp),
      type: qp.type,
      state: qp.attributes.state,
      sends: ringOf(sends),
      receives: isShared ? null : ringOf(receives),
      sendCq: numberOf(qp.request.sendCq),
      receiveCq: numberOf(qp.request.receiveCq),
      srq: isShared ? receives.number : null,
      table: (qp instanceof RawQueuePair ? qp.rss?.table.queues.map(({ number }) => number) : null) ?? null,
    };
  };
  const dumpQueue = (queue: object, number: number, source: Dumpable): QueueDump => ({
    number,
    pid: pidOf(queue),
    ring: ringOf(source),
  });
  return {
    address: nic.port.address.toString(),
    queuePairs: lazyMap(nic.queuePairs.values(), (qp) => (qp.isDestroyed ? undefined : dumpQp(qp))),
    sharedReceiveQueues: lazyMap(nic.srqs.values(), (srq) => dumpQueue(srq, srq.number, srq.source)),
    completionQueues: lazyMap(cqs, ([cq, number]) => (cq.isDestroyed ? undefined : dumpQueue(cq, number, cq.sink))),
    flows: lazyMap(nic.ethernet.flows, dumpFlow),
  };
}

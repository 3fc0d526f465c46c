import type { Steps } from '../../../../host/call.js';
import { Handles } from '../../../../host/handles.js';
import type { Context } from '../../../../host/uverbs/context.js';
import { invalid } from '../../../../model/errors.js';
import type { Flow } from '../../../../nic/ethernet/flow.js';
import { RawQueuePair } from '../../../../nic/ethernet/raw-queue-pair.js';
import type { IndirectionTable } from '../../../../nic/ethernet/rss.js';
import type { Matcher } from './matchers.js';

/** A context's objects of raw Ethernet. Its work queues are among its queue pairs, since the NIC treats them alike. */
export class EthernetObjects {
  readonly flows = new Handles<Pick<Flow, 'destroy'>>('flow');
  readonly matchers = new Handles<Matcher>('flow matcher');
  readonly tables = new Handles<IndirectionTable>('indirection table');
  readonly workQueues = new WeakSet<object>();

  constructor(private readonly context: Context) {}

  rawQp(handle: number): RawQueuePair {
    const { qp } = this.context.qps.get(handle);
    if (qp instanceof RawQueuePair) return qp;
    throw invalid(`${qp.name} is not a raw-packet queue pair`);
  }

  workQueue(handle: number): RawQueuePair {
    if (this.workQueues.has(this.context.qps.get(handle))) return this.rawQp(handle);
    throw invalid(`${handle} is not the handle of a work queue`);
  }

  /** Destroys all that refers to queue pairs, which can then be destroyed in any order. */
  *destroyAll(): Steps {
    const { qps } = this.context;
    yield* this.flows.destroyAll();
    yield* this.matchers.destroyAll();
    for (const { qp, handle } of qps.values()) if (qp instanceof RawQueuePair && qp.rss) yield void qps.destroy(handle);
    yield* this.tables.destroyAll();
  }
}

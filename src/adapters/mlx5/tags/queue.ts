import type { Mtu, TransportName } from '../../../model/attributes.js';
import { invalid } from '../../../model/errors.js';
import { LIMITS } from '../../../model/limits.js';
import type { Nic } from '../../../nic/nic.js';
import { DcInitiator } from '../../../nic/queues/dc.js';
import type { QpRequest } from '../../../nic/queues/qp-request.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import type { SharedReceiveQueue } from '../../../nic/queues/shared-receive-queue.js';
import { TRANSPORTS } from '../../../nic/queues/transports.js';
import type { Mlx5Cq } from '../device.js';
import { TagList } from './list.js';
import { RendezvousSends, withRendezvous } from './rendezvous.js';
import { TagResponder, type TagSource, tagSources } from './responder.js';

const RC = { ...TRANSPORTS.rc, Responder: TagResponder };
const RC_WITH_RENDEZVOUS = { ...RC, QueuePair: withRendezvous(RC.QueuePair) };
const DC_TARGET = { ...TRANSPORTS.dc_target, Responder: TagResponder };
const DC_INITIATOR = { ...TRANSPORTS.dc_initiator, QueuePair: withRendezvous(DcInitiator) };

export interface TagRequest {
  readonly logListSize: number;
  readonly cq: Mlx5Cq;
}

/** What makes a shared receive queue match tags. All its receives complete on `cq`. */
export class TagQueue implements TagSource {
  readonly list: TagList;
  readonly cq: Mlx5Cq;
  /** The device's own, for rendezvous requests that come to a DC target. */
  initiator: QueuePair | undefined = undefined;

  constructor(
    private readonly nic: Nic,
    private readonly srq: SharedReceiveQueue,
    { logListSize, cq }: TagRequest,
  ) {
    this.list = new TagList(2 ** logListSize);
    this.cq = cq;
    cq.cq.users++;
    tagSources.set(srq, this);
  }

  /** What a queue pair of this queue has in the place of the usual. One without a send ring leaves its sends to the device. */
  partsOf(type: TransportName, hasSends: boolean): Partial<QpRequest> {
    if (type === 'dc_target') return { transport: DC_TARGET };
    if (type === 'dc_initiator') return {};
    if (type !== 'rc') throw invalid('only RC and DC can use a queue that matches tags');
    return hasSends ? { transport: RC } : { transport: RC_WITH_RENDEZVOUS, sends: new RendezvousSends() };
  }

  startInitiator(mtu: Mtu, timeout: number): void {
    if (this.initiator) throw invalid('the queue has its DC parameters already');
    const qp = this.nic.createQp({
      type: 'dc_initiator',
      transport: DC_INITIATOR,
      pd: this.srq.pd,
      sends: new RendezvousSends(),
      maxFailedStreams: Number.POSITIVE_INFINITY,
      signalAll: false,
      onEvent() {},
    });
    try {
      qp.modify({ state: 'init', port: 1, pkeyIndex: 0 });
      qp.modify({ state: 'rtr', mtu });
      qp.modify({ state: 'rts', sendPsn: 0, timeout, retryCount: 7, rnrRetry: 7, maxReadAtomic: LIMITS.maxReadAtomic });
    } catch (error) {
      qp.destroy();
      throw error;
    }
    this.initiator = qp;
  }

  destroy(): void {
    this.initiator?.destroy();
    this.cq.cq.users--;
  }
}

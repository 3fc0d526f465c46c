/** Completion queues and shared receive queues. */
import { checkRange, invalid, VerbsError } from '../../../model/errors.js';
import { checkSrqSize } from '../../../nic/queues/capacity.js';
import {
  completionQueueOf,
  MAX_QUEUE_SIZE,
  OwnEvent,
  QUEUE_PAIRS,
  receiveQueueOf,
  SrqMask,
  sendQueueOf,
} from '../layout.js';
import { MAX_CQ_SIZE } from '../limits.js';
import type { Guest, Handlers } from './guest.js';
import type { Virtqueue } from './virtqueue.js';
import { CompletionBuffers, ReceiveQueue } from './work-queues.js';

/** The lowest, so that a driver which has set up only the first few virtqueues is given those. */
export function freePair({ queues }: Guest): number {
  for (let pair = 0; pair < QUEUE_PAIRS; pair++) {
    if (!queues[sendQueueOf(pair)].onKick && !queues[receiveQueueOf(pair)].onKick) return pair;
  }
  throw new VerbsError(
    'ENOMEM',
    `queue pairs and shared receive queues have taken all ${QUEUE_PAIRS} pairs of virtqueues`,
  );
}

/** Requests stay in their virtqueue until they are done, so it must have room for as many as are promised. */
export const checkDepth = (name: string, depth: number, { size }: Virtqueue): number =>
  checkRange(name, depth, 0, size || MAX_QUEUE_SIZE);

const checkCqSize = (cqe: number): number => checkRange('the size of a completion queue', cqe, 1, MAX_CQ_SIZE);

export const QUEUE_COMMANDS: Handlers = {
  CREATE_CQ(guest, { cqe }) {
    const { nic, run, cqs, events } = guest;
    checkCqSize(cqe);
    cqs.checkRoom();
    nic.admit(run, 'create_cq');
    let cqn = 0;
    while (cqs.objects.has(cqn)) cqn++;
    const buffers = new CompletionBuffers(guest.queues[completionQueueOf(cqn)], cqe);
    const onNotify = (): void => events.raise(buffers, OwnEvent.CqNotice, cqn);
    const cq = nic.createCq({ run, sink: buffers, onNotify, onEvent: guest.listenerFor(buffers, () => cqn) });
    buffers.queue.onKick = () => buffers.publish();
    return { cqn: cqs.add({ cq, buffers, destroy: () => cq.destroy() }, cqn) };
  },

  DESTROY_CQ({ cqs, events }, { cqn }) {
    const { buffers } = cqs.destroy(cqn);
    events.forget(buffers);
    buffers.close();
    return {};
  },

  REQ_NOTIFY_CQ({ cqs }, { cqn, solicited_only }) {
    cqs.get(cqn).cq.arm(solicited_only !== 0);
    return {};
  },

  RESIZE_CQ({ cqs }, { cqn, cqe }) {
    cqs.get(cqn).buffers.resize(checkCqSize(cqe));
    return {};
  },

  CREATE_SRQ(guest, { pdn, max_wr, max_sge }) {
    const { nic, run, srqs } = guest;
    const { pd } = guest.pds.get(pdn);
    checkSrqSize(max_wr, max_sge);
    srqs.checkRoom();
    const handle = freePair(guest);
    const receives = new ReceiveQueue(guest.queues[receiveQueueOf(handle)], max_sge);
    checkDepth('max_wr', max_wr, receives.queue);
    nic.admit(run, 'create_srq');
    const srq = nic.createSrq(
      pd,
      receives,
      guest.listenerFor(receives, () => handle),
    );
    receives.number = handle;
    // Receives are read when a message needs one.
    receives.queue.onKick = () => {};
    return { srq_handle: srqs.add({ srq, receives, size: max_wr, destroy: () => srq.destroy() }, handle) };
  },

  MODIFY_SRQ({ srqs }, { srq_handle, attr_mask, max_wr, srq_limit }) {
    const entry = srqs.get(srq_handle);
    const { srq, receives } = entry;
    if (attr_mask & ~(SrqMask.Size | SrqMask.Limit)) throw invalid('attr_mask has unknown bits');
    const size = attr_mask & SrqMask.Size ? max_wr : entry.size;
    if (attr_mask & SrqMask.Size) {
      checkSrqSize(checkDepth('max_wr', size, receives.queue), receives.maxSge);
      if (size < receives.unread)
        throw invalid(`the queue holds ${receives.unread} receives, so it cannot shrink to ${size}`);
    }
    srq.limit = checkRange('the limit', attr_mask & SrqMask.Limit ? srq_limit : srq.limit, 0, size);
    entry.size = size;
    return {};
  },

  QUERY_SRQ({ srqs }, { srq_handle }) {
    const { srq, receives, size } = srqs.get(srq_handle);
    return { max_wr: size, max_sge: receives.maxSge, srq_limit: srq.limit };
  },

  DESTROY_SRQ({ srqs, events }, { srq_handle }) {
    const { receives } = srqs.destroy(srq_handle);
    events.forget(receives);
    receives.close();
    return {};
  },
};

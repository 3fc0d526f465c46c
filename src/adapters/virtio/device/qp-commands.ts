import { decodeAttributes } from '../../../model/attribute-mask.js';
import { checkAttributeRanges, type QpCapacity, type QpState } from '../../../model/attributes.js';
import { addCounters } from '../../../model/counters.js';
import { checkRange, VerbsError } from '../../../model/errors.js';
import { Gid } from '../../../model/gid.js';
import { checkQpCapacity } from '../../../nic/queues/capacity.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import { decodePath, encodeAttributes, encodeText } from '../fields.js';
import {
  OwnEvent,
  QP_TYPE_CODES,
  QUEUE_PAIRS,
  type Request,
  type Response,
  receiveQueueOf,
  sendQueueOf,
} from '../layout.js';
import { MAX_GROUPS } from '../limits.js';
import type { Guest, Handlers } from './guest.js';
import { findMapping } from './memory-commands.js';
import { checkDepth, freePair } from './queue-commands.js';
import { ReceiveQueue, SendQueue } from './work-queues.js';

const TYPES = Object.keys(QP_TYPE_CODES) as (keyof typeof QP_TYPE_CODES)[];

function capacityOf(request: Request<'CREATE_QP_EX'>): QpCapacity {
  const capacity = {
    maxSend: request.max_send_wr,
    maxSendSge: request.max_send_sge,
    maxInline: request.max_inline_data,
    maxReceive: request.is_srq ? 0 : request.max_recv_wr,
    maxReceiveSge: request.is_srq ? 0 : request.max_recv_sge,
  };
  checkQpCapacity(capacity);
  return capacity;
}

function createQp(guest: Guest, request: Request<'CREATE_QP_EX'>): Response<'CREATE_QP'> {
  const { nic, queues, cqs, qps } = guest;
  const type = TYPES.find((name) => QP_TYPE_CODES[name] === request.qp_type);
  if (!type)
    throw new VerbsError('EOPNOTSUPP', `qp_type is ${request.qp_type}; the device has RC (2), UC (3) and UD (4)`);
  const parents = {
    pd: guest.pds.get(request.pdn).pd,
    sendCq: cqs.get(request.send_cqn).cq,
    receiveCq: cqs.get(request.recv_cqn).cq,
  };
  const srq = request.is_srq ? guest.srqs.get(request.srq_handle).srq : undefined;
  const capacity = capacityOf(request);
  qps.checkRoom();
  const pair = freePair(guest);
  checkDepth('max_send_wr', capacity.maxSend, queues[sendQueueOf(pair)]);
  checkDepth('max_recv_wr', capacity.maxReceive, queues[receiveQueueOf(pair)]);
  nic.admit(guest.run, 'create_qp');

  const sends = new SendQueue(queues[sendQueueOf(pair)], capacity, (mrn, key, access) =>
    findMapping(guest, mrn, key, access),
  );
  const receives = srq ? undefined : new ReceiveQueue(queues[receiveQueueOf(pair)], capacity.maxReceiveSge);
  const onStateChange = (state: QpState): void => {
    if (state === 'error' || state === 'sqe') guest.events.raise(sends, OwnEvent.QpFailed, qp.number);
  };
  const qp: QueuePair = nic.createQp({
    ...parents,
    type,
    sends,
    receives: srq ?? (receives as ReceiveQueue),
    signalAll: request.sq_sig_all !== 0,
    qpnAlignment: QUEUE_PAIRS,
    qpnRemainder: pair,
    // A cause names the peer's addresses and sequence numbers, and the guest can read it.
    mayInspect: (qpn) => qps.objects.has(qpn),
    onEvent: guest.listenerFor(sends, () => qp.number),
    onStateChange,
  });
  sends.qpn = qp.number;
  sends.queue.onKick = () => qp.wake();
  if (receives) {
    receives.number = qp.number;
    receives.queue.onKick = sends.queue.onKick;
  }
  const destroy = (): void => {
    qp.destroy();
    addCounters(guest.counters, qp.counters);
  };
  return { qpn: qps.add({ qp, capacity, sends, receives, destroy }, qp.number) };
}

export const QP_COMMANDS: Handlers = {
  CREATE_QP: (guest, request) => createQp(guest, { ...request, max_inline_data: 0, sq_sig_all: 0 }),
  CREATE_QP_EX: createQp,

  MODIFY_QP({ qps, limits }, { qpn, attr_mask, attr }) {
    const { qp } = qps.get(qpn);
    const changes = decodeAttributes(attr_mask, attr, () => decodePath(attr.ah_attr));
    checkRange('max_rd_atomic', changes.maxReadAtomic ?? 0, 0, limits.maxQpInitRdAtom);
    checkRange('max_dest_rd_atomic', changes.maxDestReadAtomic ?? 0, 0, limits.maxQpRdAtom);
    checkAttributeRanges(changes);
    qp.modify(changes);
    return {};
  },

  QUERY_QP({ qps }, { qpn }) {
    const { qp, capacity } = qps.get(qpn);
    const attributes = qp.query();
    return {
      ...encodeAttributes({ ...attributes, currentState: attributes.state }),
      path_mig_state: qp.migrationState,
      sq_draining: Number(qp.isDraining),
      cap: {
        max_send_wr: capacity.maxSend,
        max_recv_wr: capacity.maxReceive,
        max_send_sge: capacity.maxSendSge,
        max_recv_sge: capacity.maxReceiveSge,
        max_inline_data: capacity.maxInline,
      },
    };
  },

  QUERY_QP_CAUSE: ({ qps }, { qpn }) => ({ text: encodeText(qps.get(qpn).qp.cause ?? '') }),

  DESTROY_QP({ qps, events }, { qpn }) {
    const { sends, receives } = qps.destroy(qpn);
    events.forget(sends);
    sends.close();
    receives?.close();
    return {};
  },

  ATTACH_MCAST({ nic, qps }, { qpn, gid }) {
    const group = new Gid(gid);
    const joined = [...qps.objects.values()].flatMap(({ qp }) => qp.groups);
    if (new Set([...joined, group].map(String)).size > MAX_GROUPS) {
      throw new VerbsError('ENOMEM', `the guest is already in its ${MAX_GROUPS} multicast groups`);
    }
    nic.multicast.attach(qps.get(qpn).qp, group);
    return {};
  },

  DETACH_MCAST({ nic, qps }, { qpn, gid }) {
    nic.multicast.detach(qps.get(qpn).qp, new Gid(gid));
    return {};
  },
};

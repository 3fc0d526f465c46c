/** Raw Ethernet as libmlx5 asks for it. */

import { type Command, CommandCode, type Handlers, unsupported } from '../../../../host/uverbs/command.js';
import { EventSource } from '../../../../host/uverbs/events.js';
import { createUserQp, type QpFactory, type QpFields } from '../../../../host/uverbs/qp-commands.js';
import { UserQp } from '../../../../host/uverbs/user-qp.js';
import type { QpState } from '../../../../model/attributes.js';
import { NO_CAPACITY } from '../../../../model/attributes.js';
import { checkRange, invalid } from '../../../../model/errors.js';
import type { RawQueuePair } from '../../../../nic/ethernet/raw-queue-pair.js';
import { MAX_TABLE_ENTRIES, Rss, TOEPLITZ } from '../../../../nic/ethernet/rss.js';
import { Mlx5Qp } from '../../device.js';
import { BLOCK_BYTES } from '../../layout.js';
import { QpFlag } from '../abi.js';
import type { Mlx5Context } from '../context.js';
import { checkReceives } from '../places.js';
import {
  CREATE_FLOW,
  CREATE_TABLE,
  CREATE_WQ,
  CREATED_FLOW,
  CREATED_TABLE,
  CREATED_WQ,
  DESTROY_FLOW,
  DESTROY_TABLE,
  DESTROY_WQ,
  DESTROYED_WQ,
  MLX5_CREATE_RSS_QP,
  MLX5_CREATE_WQ,
  MODIFY_WQ,
} from './abi.js';
import { RAW_PACKET } from './capabilities.js';
import { decodeFlow } from './flows.js';

/** Of `enum ibv_wq_attr_mask`. */
const enum WqChange {
  State = 1,
  CurrentState = 2,
  Flags = 4,
}

/** In the order of `enum ibv_wq_state`. */
const WQ_STATES: readonly QpState[] = ['reset', 'rtr', 'error'];

const HAS_SIGNATURE = 1;

function createRssQp(context: Mlx5Context, command: Command, request: QpFields): UserQp {
  const { rx_hash_function, rx_hash_fields_mask, rx_hash_key, rx_key_len, flags } =
    command.readProviderPart(MLX5_CREATE_RSS_QP);
  if (rx_hash_function !== TOEPLITZ) throw unsupported('hash but Toeplitz');
  // Without an uplink, a table of work queues receives its own program's frames, whether or not it asks for loopback.
  const loopback = context.run.uplink ? 0 : QpFlag.UnicastLoopback | QpFlag.MulticastLoopback;
  if (request.create_flags || flags & ~(QpFlag.TunnelOffloads | loopback))
    throw unsupported('such flags for receive-side scaling');
  if (request.max_send_wr > 0 || request.max_recv_wr > 0 || request.is_srq) {
    throw invalid('a queue pair with an indirection table has no queues of its own');
  }
  const { nic, run, pds, ethernet } = context;
  const table = ethernet.tables.get(request.rwq_ind_tbl_handle ?? 0);
  const rss = new Rss(table, rx_hash_key.subarray(0, rx_key_len), Number(rx_hash_fields_mask));
  const pd = pds.get(request.pd_handle);
  nic.admit(run, 'create_qp');
  return new UserQp(context, new EventSource(request.user_handle), (listeners) => {
    const qp = nic.createQp({ type: 'raw', ...listeners, pd, signalAll: false }) as RawQueuePair;
    qp.spreadBy(rss);
    return { qp, capacity: NO_CAPACITY, receives: undefined, destroy: () => qp.destroy() };
  });
}

export const ETHERNET_QPS: Record<number, QpFactory<Mlx5Context>> = {
  [RAW_PACKET](context, command, request) {
    return request.comp_mask
      ? createRssQp(context, command, request)
      : createUserQp(context, command, request, { type: 'raw' });
  },
};

export const ETHERNET_COMMANDS: Handlers<Mlx5Context> = {
  [CommandCode.Extended + CommandCode.CreateWq](context, command) {
    const { user_handle, wq_type, create_flags, pd_handle, cq_handle } = command.read(CREATE_WQ, CREATED_WQ);
    const request = command.readProviderPart(MLX5_CREATE_WQ, MLX5_CREATE_WQ.offsets.single_stride_log_num_of_bytes);
    if (wq_type !== 0 || create_flags !== 0 || request.comp_mask !== 0) {
      throw unsupported('work queues that stride, strip VLAN tags, scatter the FCS or delay drops');
    }
    const receives = checkReceives(command, request, request.user_index, (request.flags & HAS_SIGNATURE) !== 0);
    const sends = { ...receives, count: 0, entryBytes: BLOCK_BYTES };
    const cq = context.cqs.get(cq_handle).device;
    const init = { type: 'raw' as const, pd: context.pds.get(pd_handle), sendCq: cq, receiveCq: cq, srq: undefined };
    const userQp = new UserQp(
      context,
      new EventSource(user_handle),
      ({ onEvent, onStateChange }) =>
        new Mlx5Qp(context.nic, {
          ...init,
          sends,
          receives,
          capacity: NO_CAPACITY,
          onEvent: () => onEvent('wq_fatal'),
          onStateChange,
        }),
    );
    context.ethernet.workQueues.add(userQp);
    command.respond(CREATED_WQ, {
      response_length: CREATED_WQ.size,
      wq_handle: userQp.handle,
      wqn: userQp.qp.number,
      max_wr: userQp.device.capacity.maxReceive,
      max_sge: userQp.device.capacity.maxReceiveSge,
    });
  },

  [CommandCode.Extended + CommandCode.ModifyWq]({ ethernet }, command) {
    const { attr_mask, wq_handle, wq_state, curr_wq_state, flags, flags_mask } = command.read(MODIFY_WQ);
    const wq = ethernet.workQueue(wq_handle);
    const from = wq.attributes.state;
    if (attr_mask & WqChange.Flags && flags & flags_mask) throw unsupported('flags for work queues');
    if (attr_mask & WqChange.CurrentState && WQ_STATES[curr_wq_state] !== from) {
      throw invalid('the work queue is not in the state that is given as current');
    }
    if (!(attr_mask & WqChange.State)) return;
    const state = WQ_STATES[checkRange('wq_state', wq_state, 0, WQ_STATES.length - 1)];
    if (state !== 'rtr') wq.modify({ state });
    else if (from !== 'rtr') wq.makeReady();
  },

  [CommandCode.Extended + CommandCode.DestroyWq](context, command) {
    const { wq_handle } = command.read(DESTROY_WQ, DESTROYED_WQ);
    context.ethernet.workQueue(wq_handle);
    const events_reported = context.withdrawEvents(context.qps.destroy(wq_handle).events);
    command.respond(DESTROYED_WQ, { response_length: DESTROYED_WQ.size, events_reported });
  },

  [CommandCode.Extended + CommandCode.CreateTable]({ nic, ethernet }, command) {
    const { log_ind_tbl_size } = command.read(CREATE_TABLE, CREATED_TABLE);
    const length = 2 ** checkRange('log_ind_tbl_size', log_ind_tbl_size, 0, Math.log2(MAX_TABLE_ENTRIES));
    const handles = command.readTail(4 * length);
    const queues = Array.from({ length }, (_, index) => ethernet.workQueue(handles.readUInt32LE(4 * index)));
    const handle = ethernet.tables.add(nic.ethernet.createTable(queues));
    command.respond(CREATED_TABLE, {
      response_length: CREATED_TABLE.size,
      ind_tbl_handle: handle,
      ind_tbl_num: handle,
    });
  },

  [CommandCode.Extended + CommandCode.DestroyTable]({ ethernet }, command) {
    ethernet.tables.destroy(command.read(DESTROY_TABLE).ind_tbl_handle);
  },

  [CommandCode.Extended + CommandCode.CreateFlow]({ nic, ethernet }, command) {
    const { qp_handle, flow_attr } = command.read(CREATE_FLOW, CREATED_FLOW);
    const request = decodeFlow(flow_attr, command.readTail(flow_attr.size));
    const flow = nic.ethernet.createFlow(ethernet.rawQp(qp_handle), request);
    command.respond(CREATED_FLOW, { flow_handle: ethernet.flows.add(flow) });
  },

  [CommandCode.Extended + CommandCode.DestroyFlow]({ ethernet }, command) {
    ethernet.flows.destroy(command.read(DESTROY_FLOW).flow_handle);
  },
};

/** Making and querying queue pairs and DC targets. */
import { EventSource } from '../../../host/uverbs/events.js';
import { UserQp } from '../../../host/uverbs/user-qp.js';
import { mtuCode, NO_CAPACITY, type QpState, type TransportName } from '../../../model/attributes.js';
import { LIMITS } from '../../../model/limits.js';
import { alignUp } from '../../../os/struct.js';
import { LOG_MAX_STREAMS, Mlx5Qp, type Mlx5QpRequest } from '../device.js';
import { BLOCK_BYTES, DataAt, LARGEST_RECEIVE_ENTRY, SEGMENT_BYTES } from '../layout.js';
import type { Mlx5Context } from '../uverbs/context.js';
import * as abi from './abi.js';
import {
  checkNumber,
  creating,
  type FirmwareCommand,
  modifying,
  type ObjectRequest,
  querying,
  type Request,
} from './command.js';
import { EventCode, Subscriptions } from './events.js';
import { findPd } from './keys.js';
import { encode, FirmwareRefusal, FirmwareStatus, type Values } from './mailbox.js';
import { FirmwareObject } from './objects.js';
import { checkUar, findCq, findSrq } from './queues.js';
import {
  describeMarking,
  describeRights,
  findQp,
  readMarking,
  readMtu,
  readRights,
  readSourceIndex,
} from './transitions.js';
import { findRange, findRecord, type Umem } from './umem.js';

const { log2 } = Math;

/** By `st`. */
const TRANSPORTS: readonly (TransportName | undefined)[] = ['rc', 'uc', 'ud', undefined, undefined, 'dc_initiator'];
const XRC = 3;
const STATES: readonly QpState[] = ['reset', 'init', 'rtr', 'rts', 'sqe', 'sqd', 'error'];
const MIGRATED = 3;
const [DCT_ACTIVE, DCT_DRAINED] = [0, 2];

const enum Receives {
  Own = 0,
  Shared = 1,
  None = 3,
}

function adopt(
  context: Mlx5Context,
  request: Omit<Mlx5QpRequest, 'onEvent' | 'capacity'>,
  umems: Umem[],
): FirmwareObject {
  const events = new Subscriptions();
  const capacity = { ...NO_CAPACITY, maxSend: request.sends.count };
  const { qp, handle } = new UserQp(
    context,
    new EventSource(0n),
    ({ onStateChange }) => new Mlx5Qp(context.nic, { ...request, capacity, onStateChange, onEvent: events.listener }),
  );
  events.number = qp.number;
  return new FirmwareObject({
    kind: 'queue pair',
    number: qp.number,
    resource: qp,
    table: context.qps,
    handle,
    umems,
    events,
  });
}

/** The device serves rendezvous requests wherever it can, and the field must say so. */
function checkOffload({ input }: Request<'offload_type'>, servesRendezvous: boolean): void {
  if (input.get('offload_type') === Number(servesRendezvous)) return;
  throw input.refusal('offload_type', 'it must be 1 with an XRQ and no send queue, and 0 otherwise');
}

function createQp(request: Request<keyof typeof abi.CREATE_QP>): FirmwareObject {
  const { context, input } = request;
  input.refuseAny({
    input_qpn: 'way to choose the number of a queue pair',
    send_dbr_mode: 'send queues without a doorbell record',
    cd_master: 'cross-channel',
    cd_slave_send: 'cross-channel',
    cd_slave_receive: 'cross-channel',
  });
  const type = TRANSPORTS[input.get('st')];
  if (!type) throw input.unsupported('st', 'queue pairs of DEVX but RC, UC, UD and DC initiators');
  const rqType = input.get('rq_type');
  if (![Receives.Own, Receives.Shared, Receives.None].includes(rqType))
    throw input.refusal('rq_type', 'it must be 0, 1 or 3');
  checkUar(request);

  const headerBytes = input.get('wq_signature') * SEGMENT_BYTES;
  const receiveCount = rqType === Receives.Own ? 2 ** input.get('log_rq_size') : 0;
  const strides = [Math.sign(headerBytes), log2(LARGEST_RECEIVE_ENTRY / DataAt.End)] as const;
  const receiveBytes = DataAt.End << (receiveCount && input.within('log_rq_stride', ...strides));
  const sendCount = input.get('no_sq') ? 0 : 2 ** input.get('log_sq_size');
  const sendsAt = alignUp(receiveCount * receiveBytes, BLOCK_BYTES);
  const ringBytes = sendCount > 0 ? sendsAt + sendCount * BLOCK_BYTES : receiveCount * receiveBytes;
  const ring = ringBytes > 0 ? findRange(request, 'wq_umem_id', 'wq_umem_offset', ringBytes) : undefined;
  const record = findRecord(request, ring);
  const place = { space: record.umem.space, address: ring?.address ?? 0, record: record.address };

  // A half that the queue pair lacks needs no completion queue.
  const sendCq = findCq(request, sendCount > 0 ? 'cqn_snd' : 'cqn_rcv');
  const userIndex = input.get('user_index');
  input.within('log_num_dci_stream_channels', 0, LOG_MAX_STREAMS);
  const init = {
    type,
    pd: findPd(request),
    sendCq,
    receiveCq: rqType === Receives.None ? sendCq : findCq(request, 'cqn_rcv'),
    srq: rqType === Receives.Shared ? findSrq(request, 'srqn_rmpn_xrqn') : undefined,
    sends: { ...place, address: place.address + sendsAt, count: sendCount, entryBytes: BLOCK_BYTES },
    receives: { ...place, count: receiveCount, entryBytes: receiveBytes, isLinked: false, headerBytes, userIndex },
    ignoresOwnMulticast: input.get('block_lb_mc') === 1,
    maxFailedStreams: 2 ** input.within('log_num_dci_errored_streams', 0, LOG_MAX_STREAMS),
  };
  checkOffload(request, init.srq?.tags !== undefined && sendCount === 0);
  const object = adopt(context, init, ring ? [ring.umem, record.umem] : [record.umem]);
  context.qps.get(object.handle).qp.drainsOnSignatureError = input.get('drain_sigerr') === 1;
  return object;
}

function describeRings(context: Mlx5Context, { request, sends, receives, qp }: Mlx5Qp): Values<typeof abi.QP> {
  const { ring } = sends;
  const { count, entryBytes, userIndex } = request.receives;
  const ofOwn = { rq_type: Receives.Own, log_rq_size: log2(count), log_rq_stride: log2(entryBytes / DataAt.End) };
  const ofShared = { rq_type: Receives.Shared, srqn_rmpn_xrqn: request.srq?.srq.number };
  return {
    ...(request.srq ? ofShared : count > 0 ? ofOwn : { rq_type: Receives.None }),
    ...(request.sends.count > 0 ? { log_sq_size: log2(request.sends.count) } : { no_sq: true }),
    pd: context.numberOfPd(request.pd),
    cqn_snd: request.sendCq.number,
    cqn_rcv: request.receiveCq.number,
    hw_sq_wqebb_counter: qp.isHoldingSend ? ring.lastFetched : ring.fetched,
    sw_sq_wqebb_counter: ring.posted,
    hw_rq_counter: receives?.taken,
    user_index: userIndex,
  };
}

function queryQp(request: ObjectRequest<'qpn'>): Buffer {
  const { qp, device } = findQp(request);
  const { state, path, ...attributes } = qp.query();
  const logOf = (depth: number): number => Math.ceil(log2(Math.max(1, depth)));
  return encode(abi.QP, {
    ...(device instanceof Mlx5Qp && describeRings(request.context, device)),
    ...describeRights(attributes.access),
    state: STATES.indexOf(state),
    st: qp.type.startsWith('xrc') ? XRC : TRANSPORTS.indexOf(qp.type),
    pm_state: MIGRATED,
    drain_sigerr: qp.drainsOnSignatureError,
    mtu: mtuCode(attributes.mtu),
    log_msg_max: log2(LIMITS.maxMessageSize),
    remote_qpn: attributes.remoteQpn,
    vhca_port_num: attributes.port,
    ack_timeout: attributes.timeout,
    rgid_rip: path?.gid.bytes,
    src_addr_index: path?.sourceGidIndex,
    ...describeMarking(path),
    log_sra_max: logOf(attributes.maxReadAtomic),
    log_rra_max: logOf(attributes.maxDestReadAtomic),
    retry_count: attributes.retryCount,
    rnr_retry: attributes.rnrRetry,
    min_rnr_nak: attributes.minRnrTimer,
    next_send_psn: attributes.sendPsn,
    next_rcv_psn: attributes.receivePsn,
    q_key: attributes.qkey,
  });
}

/** A target has no states to go through: it receives as soon as it is made. */
function createDct(request: Request<keyof typeof abi.DCT>): FirmwareObject {
  const { context, input } = request;
  const [cq, srq, mtu] = [findCq(request, 'cqn'), findSrq(request, 'srqn_xrqn'), readMtu(request)];
  checkOffload(request, srq.tags !== undefined);
  const port = Math.max(1, input.within('port', 0, 1));
  const pkeyIndex = input.within('pkey_index', 0, 0);
  const path = {
    gid: context.nic.port.address,
    sourceGidIndex: readSourceIndex(request, 'my_addr_index'),
    ...readMarking(input),
  };
  const none = { ...srq.ring.place, count: 0, isLinked: false, userIndex: input.get('user_index') };
  const rings = { sendCq: cq, receiveCq: cq, srq, sends: none, receives: none };
  const init = { ...rings, type: 'dc_target' as const, pd: findPd(request), accessKey: input.big('dc_access_key') };
  const object = adopt(context, init, []);
  try {
    const { qp } = context.qps.get(object.handle);
    qp.modify({ state: 'init', port, pkeyIndex, access: readRights(input) });
    qp.modify({ state: 'rtr', path, mtu, minRnrTimer: input.get('min_rnr_nak') });
  } catch (error) {
    object.destroy();
    throw error;
  }
  return object;
}

function findDct({ context, input, handle }: ObjectRequest<'dctn'>): Mlx5Qp {
  const { qp, device } = context.qps.get(handle);
  checkNumber(input, 'dctn', qp.number);
  if (qp.type === 'dc_target') return device as Mlx5Qp;
  throw new FirmwareRefusal(FirmwareStatus.BadResource, `${qp.name} is no DC target`);
}

function queryDct(request: ObjectRequest<'dctn'>): Buffer {
  const { qp, request: made } = findDct(request);
  const { state, access, mtu, port, path, minRnrTimer } = qp.attributes;
  return encode(abi.DCT, {
    ...describeRights(access),
    state: state === 'rtr' ? DCT_ACTIVE : DCT_DRAINED,
    user_index: made.receives.userIndex,
    cqn: made.receiveCq.number,
    srqn_xrqn: made.srq?.srq.number,
    pd: request.context.numberOfPd(qp.pd),
    dc_access_key: made.accessKey,
    mtu: mtuCode(mtu),
    port,
    min_rnr_nak: minRnrTimer,
    my_addr_index: path?.sourceGidIndex,
    ...describeMarking(path),
  });
}

export const QP_COMMANDS: readonly FirmwareCommand[] = [
  creating('CREATE_QP', 0x500, abi.CREATE_QP, createQp),
  querying('QUERY_QP', 0x50b, 'queue pair', abi.NAMED_QP, queryQp),
  creating('CREATE_DCT', 0x710, abi.DCT, createDct),
  querying('QUERY_DCT', 0x713, 'queue pair', abi.NAMED_DCT, queryDct),
  modifying('DRAIN_DCT', 0x712, 'queue pair', abi.NAMED_DCT, (request) => {
    findDct(request).qp.modify({ state: 'error' });
    request.object?.events?.raise({ type: EventCode.DctDrained });
  }),
];

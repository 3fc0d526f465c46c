/** Completion queues, and shared receive queues, which the firmware calls RMP, or XRQ if they match tags. */

import { addCq } from '../../../host/uverbs/cq-commands.js';
import { addSrq } from '../../../host/uverbs/srq-commands.js';
import { LIMITS } from '../../../model/limits.js';
import { LARGEST_RING, type Mlx5Cq, Mlx5Srq } from '../device.js';
import { CqeAt, DataAt, LARGEST_RECEIVE_ENTRY, LinkAt } from '../layout.js';
import { NO_USER_INDEX } from '../receive-ring.js';
import { LOG_LIST_SIZE } from '../tags/layout.js';
import type { TagQueue, TagRequest } from '../tags/queue.js';
import type { Mlx5Context } from '../uverbs/context.js';
import { listSrq } from '../uverbs/flushing.js';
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
import { encode, FirmwareStatus, type Values } from './mailbox.js';
import { FirmwareObject } from './objects.js';
import { readMtu } from './transitions.js';
import { findRange, findRecord } from './umem.js';

const { log2 } = Math;

/** One event queue serves all completion vectors. */
export const EQ_NUMBER = 1;

const CQ_OVERFLOWED = 9;
const RMP_READY = 1;
const [LINKED, CYCLIC] = [0, 1];
const [MATCHES_TAGS, RENDEZVOUS] = [1, 1];
const COMPLETION = { type: EventCode.Completion };

export const findCq = <Name extends string>({ context, input }: Request<Name>, name: NoInfer<Name>): Mlx5Cq =>
  input.find(name, 'completion queue', (number) => context.cqsByNumber.get(number));

export const findSrq = <Name extends string>({ context, input }: Request<Name>, name: NoInfer<Name>): Mlx5Srq =>
  input.find(name, 'shared receive queue', (number) => {
    for (const { device } of context.srqs.values()) if (device.srq.number === number && !device.srq.xrc) return device;
    return undefined;
  });

export function checkUar({ context, input }: Request<'uar_page'>): void {
  input.find('uar_page', 'UAR', (number) => context.uars.find(number));
}

function createCq(request: Request<keyof typeof abi.CREATE_CQ>): FirmwareObject {
  const { context, input } = request;
  input.refuseAny({ cc: 'collapsed completion queues', cqe_comp_en: 'compression for queues of DEVX' });
  input.within('c_eqn', EQ_NUMBER, EQ_NUMBER);
  checkUar(request);
  const count = 2 ** input.within('log_cq_size', 1, log2(LIMITS.maxCqSize + 1));
  const entryBytes = CqeAt.End << input.within('cqe_sz', 0, 1);
  const ring = findRange(request, 'cq_umem_id', 'cq_umem_offset', count * entryBytes, true);
  const record = findRecord(request, ring);
  const events = new Subscriptions();
  const device = context.makeCq({
    place: { space: ring.umem.space, address: ring.address, record: record.address, count, entryBytes },
    ignoresOverrun: input.get('oi') === 1,
    onNotify: () => events.raise(COMPLETION),
    onEvent: events.listener,
  });
  events.number = device.number;
  return new FirmwareObject({
    kind: 'completion queue',
    number: device.number,
    resource: device.cq,
    events,
    table: context.cqs,
    handle: addCq(context, device),
    umems: [ring.umem, record.umem],
  });
}

/** With `mayBeBasic`, the entries of a cyclic queue lack the room for a link that they otherwise begin with. */
function createShared(
  request: Request<keyof typeof abi.WORK_QUEUE>,
  mayBeBasic: boolean,
  tags?: TagRequest,
): FirmwareObject {
  const { context, input } = request;
  if (input.get('wq_type') > CYCLIC) throw input.unsupported('wq_type', 'striding receive queues');
  const isLinked = input.get('wq_type') === LINKED;
  const isBasic = !isLinked && mayBeBasic && input.get('wq_signature') === 0;
  const headerBytes = isBasic ? 0 : LinkAt.End;
  const count = 2 ** input.within('log_wq_sz', 0, log2(LARGEST_RING));
  const entryBytes = 2 ** input.within('log_wq_stride', log2(headerBytes + DataAt.End), log2(LARGEST_RECEIVE_ENTRY));
  const limit = input.within('lwm', 0, count);
  const ring = findRange(request, 'wq_umem_id', 'wq_umem_offset', count * entryBytes);
  const record = findRecord(request, ring);
  const place = { space: ring.umem.space, address: ring.address, record: record.address, count, entryBytes };
  const events = new Subscriptions();
  const receives = { ...place, isLinked, headerBytes, userIndex: NO_USER_INDEX };
  const device = new Mlx5Srq(context.nic, findPd(request), receives, events.listener, { tags });
  listSrq(context.directory, device, undefined);
  device.srq.limit = limit;
  events.number = device.srq.number;
  return new FirmwareObject({
    kind: 'shared receive queue',
    number: device.srq.number,
    resource: device.srq,
    events,
    table: context.srqs,
    handle: addSrq(context, device),
    umems: [ring.umem, record.umem],
  });
}

function createRmp(request: Request<keyof typeof abi.RMP>): FirmwareObject {
  request.input.within('state', RMP_READY, RMP_READY);
  return createShared(request, request.input.get('basic_cyclic_rcv_wqe') === 1);
}

function createXrq(request: Request<keyof typeof abi.XRQ>): FirmwareObject {
  const { input } = request;
  if (input.get('topology') !== MATCHES_TAGS) throw input.unsupported('topology', 'XRQs but for tag matching');
  if (input.get('offload') !== RENDEZVOUS) throw input.unsupported('offload', 'XRQs but with rendezvous offload');
  const logListSize = input.within('log_matching_list_sz', 1, LOG_LIST_SIZE);
  return createShared(request, false, { logListSize, cq: findCq(request, 'cqn') });
}

function findXrq({ context, input, handle }: ObjectRequest<'xrqn'>): [Mlx5Srq, TagQueue] {
  const { device } = context.srqs.get(handle);
  checkNumber(input, 'xrqn', device.srq.number);
  if (device.tags) return [device, device.tags];
  throw input.refusal('xrqn', 'that queue does not match tags', FirmwareStatus.BadResource);
}

const describeShared = (context: Mlx5Context, { srq, ring }: Mlx5Srq): Values<typeof abi.WORK_QUEUE> => ({
  wq_type: ring.place.isLinked ? LINKED : CYCLIC,
  pd: context.numberOfPd(srq.pd),
  lwm: srq.limit,
  hw_counter: ring.taken,
  log_wq_sz: log2(ring.place.count),
  log_wq_stride: log2(ring.place.entryBytes),
});

export const QUEUE_COMMANDS: readonly FirmwareCommand[] = [
  creating('CREATE_CQ', 0x400, abi.CREATE_CQ, createCq),

  querying('QUERY_CQ', 0x402, 'completion queue', abi.QUERY_CQ, ({ context, input, handle }) => {
    const { number, cq, ring } = context.cqs.get(handle).device;
    checkNumber(input, 'cqn', number);
    ring.readConsumed();
    return encode(abi.CQ, {
      status: cq.hasOverrun ? CQ_OVERFLOWED : 0,
      cqe_sz: log2(ring.place.entryBytes / CqeAt.End),
      oi: ring.options.ignoresOverrun,
      log_cq_size: log2(ring.place.count),
      c_eqn: EQ_NUMBER,
      consumer_counter: ring.consumed,
      producer_counter: ring.produced,
    });
  }),

  creating('CREATE_RMP', 0x90c, abi.RMP, createRmp),

  modifying('MODIFY_RMP', 0x90d, 'shared receive queue', abi.MODIFY_RMP, ({ context, input, handle }) => {
    const { srq, ring } = context.srqs.get(handle).device;
    checkNumber(input, 'rmpn', srq.number);
    if (input.get('state') !== RMP_READY) throw input.unsupported('state', 'way to stop a shared receive queue');
    if (input.get('modify_lwm')) srq.limit = input.within('lwm', 0, ring.place.count);
  }),

  querying('QUERY_RMP', 0x90f, 'shared receive queue', abi.QUERY_RMP, ({ context, input, handle }) => {
    const { device } = context.srqs.get(handle);
    checkNumber(input, 'rmpn', device.srq.number);
    const isBasic = device.ring.place.headerBytes === 0;
    return encode(abi.RMP, { ...describeShared(context, device), state: RMP_READY, basic_cyclic_rcv_wqe: isBasic });
  }),

  creating('CREATE_XRQ', 0x717, abi.XRQ, createXrq),

  querying('QUERY_XRQ', 0x719, 'shared receive queue', abi.NAMED_XRQ, (request) => {
    const [device, { list, cq }] = findXrq(request);
    return encode(abi.XRQ, {
      ...describeShared(request.context, device),
      topology: MATCHES_TAGS,
      offload: RENDEZVOUS,
      cqn: cq.number,
      log_matching_list_sz: log2(list.size),
      append_next_index: list.nextIndex,
      sw_phase_cnt: list.seen,
      hw_phase_cnt: list.delivered,
    });
  }),

  modifying('SET_XRQ_DC_PARAMS_ENTRY', 0x726, 'shared receive queue', abi.XRQ_DC_PARAMETERS, (request) => {
    request.input.within('pkey_table_index', 0, 0);
    findXrq(request)[1].startInitiator(readMtu(request), request.input.get('ack_timeout'));
  }),
];

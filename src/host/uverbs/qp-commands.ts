import { encodeChanges } from '../../model/attribute-mask.js';
import { acceptsSends, type QpCapacity, type QpType } from '../../model/attributes.js';
import { invalid } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { hookPollsOf } from '../hooks.js';
import { ACKNOWLEDGED, checkAcknowledged } from '../sanitizer/unacked-events.js';
import {
  CREATE_EXTENDED_QP,
  CREATE_QP,
  CREATED_EXTENDED_QP,
  CREATED_QP,
  EVENTS_REPORTED,
  MODIFIED_QP,
  MODIFY_QP,
  MULTICAST,
  QUERIED_QP,
  RESPONSE_AND_HANDLE,
} from './abi.js';
import { decodeChanges, encodeDestination } from './attributes.js';
import { type Command, CommandCode, type Handler, type Handlers, unsupported } from './command.js';
import type { Context, DeviceQp, QpInit } from './context.js';
import { EventSource } from './events.js';
import { adviseIfSelfConnected } from './own-gid.js';
import { awaitPeer } from './resolution.js';
import { type QpListeners, UserQp } from './user-qp.js';

/** By `enum ibv_qp_type`. */
export const QP_TYPE_CODES: Record<number, QpType | undefined> = { 2: 'rc', 3: 'uc', 4: 'ud' };

const XRC_SEND = 9;
const BLOCK_OWN_MULTICAST = 2;

const encodeCapacity = (capacity: QpCapacity): Omit<GivensOf<typeof CREATED_QP>, 'reserved'> => ({
  max_send_wr: capacity.maxSend,
  max_recv_wr: capacity.maxReceive,
  max_send_sge: capacity.maxSendSge,
  max_recv_sge: capacity.maxReceiveSge,
  max_inline_data: capacity.maxInline,
});

/** The fields of the extended command, of which the classic one lacks the last few. */
export type QpFields = Omit<ValuesOf<typeof CREATE_QP>, 'response'> & Partial<ValuesOf<typeof CREATE_EXTENDED_QP>>;

export type QpFactory<C = Context> = (context: C, command: Command, request: QpFields) => UserQp;

/** Makes a queue pair that has a protection domain and completion queues, with the family's `createQp`. */
export function createUserQp(
  context: Context,
  command: Command,
  request: QpFields,
  kind: Pick<QpInit, 'type'>,
): UserQp {
  const { pds, cqs, srqs } = context;
  const flags = request.create_flags ?? 0;
  if (request.comp_mask || flags & ~BLOCK_OWN_MULTICAST)
    throw unsupported('such creation flags, and no indirection table for this type');
  const init = {
    capacity: {
      maxSend: request.max_send_wr,
      maxReceive: request.max_recv_wr,
      maxSendSge: request.max_send_sge,
      maxReceiveSge: request.max_recv_sge,
      maxInline: request.max_inline_data,
    },
    pd: pds.get(request.pd_handle),
    sendCq: cqs.get(request.send_cq_handle).device,
    receiveCq: cqs.get(request.recv_cq_handle).device,
    srq: request.is_srq ? srqs.get(request.srq_handle).device : undefined,
    ignoresOwnMulticast: (flags & BLOCK_OWN_MULTICAST) !== 0,
    signalAll: request.sq_sig_all !== 0,
    ...kind,
  };
  if (context.hasExtendedCqs)
    for (const handle of new Set([request.send_cq_handle, request.recv_cq_handle]))
      hookPollsOf(command.call, cqs.get(handle).events.tag);
  const make = (listeners: QpListeners): DeviceQp => context.createQp(Object.assign(init, listeners), command);
  return new UserQp(context, new EventSource(request.user_handle), make, init.signalAll);
}

export const describeCreated = ({ handle, qp, device }: UserQp): GivensOf<typeof CREATED_QP> => ({
  qp_handle: handle,
  qpn: qp.number,
  ...encodeCapacity(device.capacity),
});

function createQp(context: Context, command: Command, request: QpFields): GivensOf<typeof CREATED_QP> {
  // A program that connects through librdmacm has a time-out running, which may be no longer than the warm-up.
  if (context.nic.cm.ids.size === 0) command.call.awaitWarmUp();
  if (request.qp_type === XRC_SEND && request.is_srq) throw invalid('an XRC sender has no shared receive queue');
  const type = QP_TYPE_CODES[request.qp_type];
  const make = context.family.otherQps?.[request.qp_type] as QpFactory | undefined;
  if (make) return describeCreated(make(context, command, request));
  if (type) return describeCreated(createUserQp(context, command, request, { type }));
  throw unsupported(`queue pairs of type ${request.qp_type}`);
}

/** The extended form only adds a rate limit, which the mask then asks for. */
const modifyQp: Handler = (context, command) => {
  const fields = command.read(MODIFY_QP);
  const userQp = context.qps.get(fields.qp_handle);
  const ownPath = fields.dest.is_global ? undefined : context.pathOfInternalQp?.(userQp, fields.dest_qp_num);
  const changes = decodeChanges(fields, context.family, ownPath);
  if (userQp.qp.isDraining && (changes.state === 'rts' || changes.state === 'sqd'))
    throw invalid('the send queue has not drained yet');
  awaitPeer(context, command.call, userQp.qp, changes);
  context.modifyQp(userQp, changes, command);
  if (changes.sendPsn !== undefined) adviseIfSelfConnected(userQp.qp);
  if (acceptsSends(userQp.qp.attributes.state)) userQp.allow(command.call.client.doorbell);
};

export const QP_COMMANDS: Handlers = {
  [CommandCode.CreateQp](context, command) {
    command.respond(CREATED_QP, createQp(context, command, command.read(CREATE_QP, CREATED_QP)));
  },

  [CommandCode.Extended + CommandCode.CreateQp](context, command) {
    const request = command.read(CREATE_EXTENDED_QP, CREATED_EXTENDED_QP);
    const base = createQp(context, command, request);
    command.respond(CREATED_EXTENDED_QP, { base, response_length: CREATED_EXTENDED_QP.size });
  },

  [CommandCode.ModifyQp]: modifyQp,

  [CommandCode.Extended + CommandCode.ModifyQp](context, command) {
    modifyQp(context, command);
    command.respond(MODIFIED_QP, { response_length: MODIFIED_QP.size });
  },

  [CommandCode.QueryQp]({ qps }, command) {
    const { qp, device, signalAll } = qps.get(command.read(RESPONSE_AND_HANDLE, QUERIED_QP).handle);
    qp.run.attempt('query_qp', qp);
    const attributes = qp.query();
    command.respond(QUERIED_QP, {
      ...encodeChanges({ ...attributes, currentState: attributes.state }),
      ...encodeCapacity(device.capacity),
      dest: encodeDestination(attributes.path),
      path_mig_state: qp.migrationState,
      sq_draining: Number(qp.isDraining),
      sq_sig_all: Number(signalAll),
    });
  },

  [CommandCode.DestroyQp](context, command) {
    const { handle } = command.read(RESPONSE_AND_HANDLE, EVENTS_REPORTED);
    const { qp, events } = context.qps.get(handle);
    const withdraw = (): number => context.withdrawEvents(events);
    const reported =
      qp.groups.length > 0 ? undefined : checkAcknowledged(command.call, events, ACKNOWLEDGED.qp, withdraw);
    context.run.attempt('destroy_qp', qp);
    context.qps.destroy(handle);
    command.respond(EVENTS_REPORTED, { events_reported: reported ?? withdraw() });
  },

  [CommandCode.AttachMulticast]({ nic, qps }, command) {
    const { gid, qp_handle, mlid } = command.read(MULTICAST);
    const [{ qp, groupLids }, group] = [qps.get(qp_handle), new Gid(gid)];
    nic.multicast.attach(qp, group);
    groupLids.set(`${group}`, mlid);
  },

  [CommandCode.DetachMulticast]({ nic, qps }, command) {
    const { gid, qp_handle, mlid } = command.read(MULTICAST);
    const [{ qp, groupLids }, group] = [qps.get(qp_handle), new Gid(gid)];
    qp.run.attempt('detach_mcast', qp);
    const lid = groupLids.get(`${group}`) ?? mlid;
    if (lid !== mlid) throw invalid(`the queue pair joined ${group} with the LID ${lid}, not ${mlid}`);
    nic.multicast.detach(qp, group);
    groupLids.delete(`${group}`);
  },
};

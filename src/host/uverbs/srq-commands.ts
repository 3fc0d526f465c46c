import { checkRange, invalid } from '../../model/errors.js';
import type { ValuesOf } from '../../os/struct.js';
import { ACKNOWLEDGED, checkAcknowledged } from '../sanitizer/unacked-events.js';
import { logSrq } from '../stacks/logged-queues.js';
import {
  CREATE_SRQ,
  CREATE_TYPED_SRQ,
  CREATED_SRQ,
  EVENTS_REPORTED,
  MODIFY_SRQ,
  QUERIED_SRQ,
  RESPONSE_AND_HANDLE,
} from './abi.js';
import { type Command, CommandCode, type Handlers, unsupported } from './command.js';
import type { Context, DeviceSrq, SrqInit } from './context.js';
import { EventSource } from './events.js';

const BASIC_TYPE = 0;
const CHANGE_SIZE = 1;
const CHANGE_LIMIT = 2;

/** Returns its handle. */
export function addSrq(context: Context, device: DeviceSrq, events = new EventSource(0n)): number {
  const unlog = logSrq(context.opener.log, events.tag, device.srq);
  const destroy = (): void => {
    device.destroy();
    unlog?.();
    context.directory.delete(device);
  };
  return context.srqs.add({ device, events, destroy });
}

/** The limit of a new queue is ignored, as `ibv_create_srq` says. */
export function createSrq(
  context: Context,
  command: Command,
  request: ValuesOf<typeof CREATE_SRQ>,
  kind: Pick<SrqInit, 'xrc' | 'tags'> = {},
): void {
  const events = new EventSource(request.user_handle);
  const pd = context.pds.get(request.pd_handle);
  const init = { ...kind, pd, size: request.max_wr, maxSge: request.max_sge, onEvent: context.listenerFor(events) };
  const device = context.createSrq(init, command);
  command.respond(CREATED_SRQ, {
    srq_handle: addSrq(context, device, events),
    max_wr: context.sizeOf(device),
    max_sge: device.maxSge,
    srqn: device.srq.number,
  });
}

export function readSrqChanges(command: Command): { handle: number; size?: number; limit?: number } {
  const { srq_handle, attr_mask, max_wr, srq_limit } = command.read(MODIFY_SRQ);
  return {
    handle: srq_handle,
    size: attr_mask & CHANGE_SIZE ? max_wr : undefined,
    limit: attr_mask & CHANGE_LIMIT ? srq_limit : undefined,
  };
}

export const SRQ_COMMANDS: Handlers = {
  [CommandCode.CreateSrq](context, command) {
    createSrq(context, command, command.read(CREATE_SRQ, CREATED_SRQ));
  },

  [CommandCode.CreateTypedSrq](context, command) {
    const request = command.read(CREATE_TYPED_SRQ, CREATED_SRQ);
    if (request.srq_type !== BASIC_TYPE) throw unsupported('such shared receive queues');
    createSrq(context, command, request);
  },

  [CommandCode.ModifySrq](context, command) {
    const { handle, size, limit } = readSrqChanges(command);
    const { device } = context.srqs.get(handle);
    if (size !== undefined) throw invalid('the device cannot resize a shared receive queue');
    if (limit !== undefined) device.srq.limit = checkRange('the limit', limit, 0, context.sizeOf(device));
  },

  [CommandCode.QuerySrq](context, command) {
    const { device } = context.srqs.get(command.read(RESPONSE_AND_HANDLE, QUERIED_SRQ).handle);
    const { maxSge, srq } = device;
    command.respond(QUERIED_SRQ, { max_wr: context.sizeOf(device), max_sge: maxSge, srq_limit: srq.limit });
  },

  [CommandCode.DestroySrq](context, command) {
    const { handle } = command.read(RESPONSE_AND_HANDLE, EVENTS_REPORTED);
    const { device, events } = context.srqs.get(handle);
    const withdraw = (): number => context.withdrawEvents(events);
    const reported =
      device.srq.users > 0 ? undefined : checkAcknowledged(command.call, events, ACKNOWLEDGED.srq, withdraw);
    context.srqs.destroy(handle);
    command.respond(EVENTS_REPORTED, { events_reported: reported ?? withdraw() });
  },
};

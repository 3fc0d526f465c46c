import { checkRange } from '../../model/errors.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { ACKNOWLEDGED, checkAcknowledged } from '../sanitizer/unacked-events.js';
import { logCq } from '../stacks/logged-queues.js';
import {
  ARM_CQ,
  COMPLETION_EVENT,
  CREATE_CQ,
  CREATE_EXTENDED_CQ,
  CREATED_CHANNEL,
  CREATED_CQ,
  CREATED_EXTENDED_CQ,
  DESTROYED_CQ,
  RESPONSE_AND_HANDLE,
  RESPONSE_ONLY,
} from './abi.js';
import { type Command, CommandCode, type Handlers, unsupported } from './command.js';
import type { Context, DeviceCq } from './context.js';
import { completionVectors } from './device-commands.js';
import { CompletionChannel, EventSource } from './events.js';

/** Returns its handle. */
export function addCq(
  context: Context,
  device: DeviceCq,
  events = new EventSource(0n),
  notifications = events,
  channel?: CompletionChannel,
): number {
  const unlog = logCq(context.opener, events.tag, device.cq);
  const destroy = (): void => {
    device.destroy();
    unlog?.();
    context.directory.delete(device);
    context.onCqDestroyed?.(device);
  };
  return context.cqs.add({ device, events, notifications, channel, destroy });
}

function createCq(
  context: Context,
  command: Command,
  request: Omit<ValuesOf<typeof CREATE_CQ>, 'response'>,
  flags = 0,
): GivensOf<typeof CREATED_CQ> {
  checkRange('comp_vector', request.comp_vector, 0, completionVectors() - 1);
  const channel = request.comp_channel < 0 ? undefined : command.call.fileOf(request.comp_channel, CompletionChannel);
  const events = new EventSource(request.user_handle);
  const notifications = new EventSource(request.user_handle);
  const notification = COMPLETION_EVENT.encode({ cq_handle: request.user_handle });
  const onNotify = (): void => channel?.post(notifications, notification);
  const onEvent = context.listenerFor(events);
  const init = {
    size: request.cqe,
    flags,
    tag: request.user_handle,
    hasChannel: channel !== undefined,
    onNotify,
    onEvent,
  };
  const device = context.createCq(init, command);
  device.cq.poller = command.call.client.poller;
  return { cq_handle: addCq(context, device, events, notifications, channel), cqe: context.sizeOf(device) };
}

export const CQ_COMMANDS: Handlers = {
  [CommandCode.CreateChannel](_context, command) {
    command.read(RESPONSE_ONLY, CREATED_CHANNEL);
    command.respond(CREATED_CHANNEL, {});
    command.call.install(command.output.address, (pipe) => new CompletionChannel(pipe, COMPLETION_EVENT.size));
  },

  [CommandCode.CreateCq](context, command) {
    command.respond(CREATED_CQ, createCq(context, command, command.read(CREATE_CQ, CREATED_CQ)));
  },

  [CommandCode.Extended + CommandCode.CreateCq](context, command) {
    const request = command.read(CREATE_EXTENDED_CQ, CREATED_EXTENDED_CQ);
    if (request.comp_mask !== 0) throw unsupported('further attributes of completion queues');
    const base = createCq(context, command, request, request.flags);
    command.respond(CREATED_EXTENDED_CQ, { base, response_length: CREATED_EXTENDED_CQ.size });
  },

  [CommandCode.ArmCq]({ cqs }, command) {
    const { cq_handle, solicited_only } = command.read(ARM_CQ);
    cqs.get(cq_handle).device.cq.arm(solicited_only !== 0);
  },

  [CommandCode.DestroyCq](context, command) {
    const { handle } = command.read(RESPONSE_AND_HANDLE, DESTROYED_CQ);
    const { device, events, notifications, channel } = context.cqs.get(handle);
    const withdrawNotices = (): number => channel?.withdraw(notifications) ?? 0;
    const withdrawEvents = (): number => context.withdrawEvents(events);
    const [notices, others] =
      device.cq.users > 0
        ? []
        : [
            checkAcknowledged(command.call, notifications, ACKNOWLEDGED.completions, withdrawNotices),
            checkAcknowledged(command.call, events, ACKNOWLEDGED.cq, withdrawEvents),
          ];
    context.cqs.destroy(handle);
    command.respond(DESTROYED_CQ, {
      comp_events_reported: notices ?? withdrawNotices(),
      async_events_reported: others ?? withdrawEvents(),
    });
  },
};

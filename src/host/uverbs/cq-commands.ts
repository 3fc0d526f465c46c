import { RxeCq } from '../../adapters/rxe/device.js';
import { checkRange } from '../../model/errors.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import {
  ARM_CQ,
  COMPLETION_EVENT,
  CREATE_CQ,
  CREATE_EXTENDED_CQ,
  CREATED_CHANNEL,
  CREATED_CQ,
  CREATED_EXTENDED_CQ,
  DESTROYED_CQ,
  RESIZE_CQ,
  RESIZED_CQ,
  RESPONSE_AND_HANDLE,
  RESPONSE_ONLY,
  RXE_MAPPING,
} from './abi.js';
import { type Command, CommandCode, type Handlers, unsupported } from './command.js';
import type { Context } from './context.js';
import { COMPLETION_VECTORS } from './device-commands.js';
import { CompletionChannel, EventSource } from './events.js';

const mappingOf = (context: Context, { ring }: RxeCq): Buffer => RXE_MAPPING.encode(context.rings.mappingOf(ring));

function createCq(
  context: Context,
  command: Command,
  request: Omit<ValuesOf<typeof CREATE_CQ>, 'response'>,
): [GivensOf<typeof CREATED_CQ>, Buffer] {
  checkRange('comp_vector', request.comp_vector, 0, COMPLETION_VECTORS - 1);
  const channel = request.comp_channel < 0 ? undefined : command.call.fileOf(request.comp_channel, CompletionChannel);
  const events = new EventSource(request.user_handle);
  const notices = new EventSource(request.user_handle);
  const notice = COMPLETION_EVENT.encode({ cq_handle: request.user_handle });
  const onNotify = (): void => channel?.post(notices, notice);
  const rxe = new RxeCq(context.nic, context.run, context.rings, request.cqe, onNotify, context.listenerFor(events));
  const handle = context.cqs.add({ rxe, events, notices, channel, destroy: () => rxe.destroy() });
  return [{ cq_handle: handle, cqe: rxe.ring.mask }, mappingOf(context, rxe)];
}

export const CQ_COMMANDS: Handlers = {
  [CommandCode.CreateChannel](_context, command) {
    command.read(RESPONSE_ONLY, CREATED_CHANNEL);
    command.respond(CREATED_CHANNEL, {});
    command.call.install(command.output.address, (pipe) => new CompletionChannel(pipe, COMPLETION_EVENT.size));
  },

  [CommandCode.CreateCq](context, command) {
    command.respond(CREATED_CQ, ...createCq(context, command, command.read(CREATE_CQ, CREATED_CQ)));
  },

  [CommandCode.Extended + CommandCode.CreateCq](context, command) {
    const request = command.read(CREATE_EXTENDED_CQ, CREATED_EXTENDED_CQ);
    if (request.comp_mask !== 0 || request.flags !== 0) throw unsupported('timestamps, nor a way to ignore an overrun');
    const [base, mapping] = createCq(context, command, request);
    command.respond(CREATED_EXTENDED_CQ, { base, response_length: CREATED_EXTENDED_CQ.size }, mapping);
  },

  [CommandCode.ResizeCq](context, command) {
    const { cq_handle, cqe } = command.read(RESIZE_CQ, RESIZED_CQ);
    const { rxe } = context.cqs.get(cq_handle);
    rxe.resize(cqe);
    context.updateLedger();
    command.respond(RESIZED_CQ, { cqe: rxe.ring.mask }, mappingOf(context, rxe));
  },

  [CommandCode.ArmCq]({ cqs }, command) {
    const { cq_handle, solicited_only } = command.read(ARM_CQ);
    cqs.get(cq_handle).rxe.cq.arm(solicited_only !== 0);
  },

  [CommandCode.DestroyCq](context, command) {
    const { events, notices, channel } = context.cqs.destroy(command.read(RESPONSE_AND_HANDLE, DESTROYED_CQ).handle);
    command.respond(DESTROYED_CQ, {
      comp_events_reported: channel?.withdraw(notices),
      async_events_reported: context.withdrawEvents(events),
    });
  },
};

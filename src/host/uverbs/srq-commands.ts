import { RxeSrq } from '../../adapters/rxe/device.js';
import { invalid } from '../../model/errors.js';
import type { ValuesOf } from '../../os/struct.js';
import {
  CREATE_SRQ,
  CREATE_TYPED_SRQ,
  CREATED_SRQ,
  EVENTS_REPORTED,
  MODIFY_SRQ,
  QUERIED_SRQ,
  RESPONSE_AND_HANDLE,
  RXE_MAPPING,
  RXE_MODIFY_SRQ,
} from './abi.js';
import { type Command, CommandCode, type Handlers, unsupported } from './command.js';
import type { Context } from './context.js';
import { EventSource } from './events.js';

const BASIC_TYPE = 0;
const CHANGE_SIZE = 1;
const CHANGE_LIMIT = 2;

/** The limit of a new queue is ignored, as `ibv_create_srq` says. */
function createSrq(context: Context, command: Command, request: ValuesOf<typeof CREATE_SRQ>): void {
  const { nic, rings, pds, srqs } = context;
  const events = new EventSource(request.user_handle);
  const rxe = new RxeSrq(
    nic,
    rings,
    pds.get(request.pd_handle),
    request.max_wr,
    request.max_sge,
    context.listenerFor(events),
  );
  const handle = srqs.add({ rxe, events, destroy: () => rxe.destroy() });
  const created = { srq_handle: handle, max_wr: rxe.ring.mask, max_sge: rxe.maxSge };
  command.respond(CREATED_SRQ, created, RXE_MAPPING.encode(rings.mappingOf(rxe.ring)));
}

export const SRQ_COMMANDS: Handlers = {
  [CommandCode.CreateSrq](context, command) {
    createSrq(context, command, command.read(CREATE_SRQ, CREATED_SRQ));
  },

  [CommandCode.CreateTypedSrq](context, command) {
    const request = command.read(CREATE_TYPED_SRQ, CREATED_SRQ);
    if (request.srq_type !== BASIC_TYPE) throw unsupported('XRC or tag matching');
    createSrq(context, command, request);
  },

  [CommandCode.ModifySrq](context, command) {
    const { srq_handle, attr_mask, max_wr, srq_limit } = command.read(MODIFY_SRQ);
    const { rxe } = context.srqs.get(srq_handle);
    if (attr_mask & ~(CHANGE_SIZE | CHANGE_LIMIT)) throw invalid('only the size and the limit can change');
    const limit = attr_mask & CHANGE_LIMIT ? srq_limit : undefined;
    if (!(attr_mask & CHANGE_SIZE)) {
      rxe.modify({ limit });
      return;
    }
    // This command has no response, so the provider says where it wants to hear of the new ring.
    const { mmap_info_addr } = command.readProviderPart(RXE_MODIFY_SRQ, MODIFY_SRQ);
    rxe.modify({ size: max_wr, limit });
    context.updateLedger();
    command.call.client.memory.write(mmap_info_addr, RXE_MAPPING.encode(context.rings.mappingOf(rxe.ring)));
  },

  [CommandCode.QuerySrq]({ srqs }, command) {
    const { rxe } = srqs.get(command.read(RESPONSE_AND_HANDLE, QUERIED_SRQ).handle);
    command.respond(QUERIED_SRQ, { max_wr: rxe.ring.mask, max_sge: rxe.maxSge, srq_limit: rxe.srq.limit });
  },

  [CommandCode.DestroySrq](context, command) {
    const { events } = context.srqs.destroy(command.read(RESPONSE_AND_HANDLE, EVENTS_REPORTED).handle);
    command.respond(EVENTS_REPORTED, { events_reported: context.withdrawEvents(events) });
  },
};

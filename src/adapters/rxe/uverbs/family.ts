import { POST_SEND, RESIZE_CQ, RESIZED_CQ } from '../../../host/uverbs/abi.js';
import { CommandCode, type Handlers, unsupported } from '../../../host/uverbs/command.js';
import { bitsAt, COMMON_CAPABILITIES, FLUSHES, onDemandPaging } from '../../../host/uverbs/device-commands.js';
import type { Family } from '../../../host/uverbs/family.js';
import { readSrqChanges } from '../../../host/uverbs/srq-commands.js';
import { acceptsSends } from '../../../model/attributes.js';
import { invalid } from '../../../model/errors.js';
import { RXE_MODIFY_SRQ } from './abi.js';
import { RxeContext } from './context.js';
import { RXE_FLUSHING } from './flushing.js';
import { createOwnQueues } from './own-queues.js';

const COMMANDS: Handlers<RxeContext> = {
  [CommandCode.ResizeCq](context, command) {
    const { cq_handle, cqe } = command.read(RESIZE_CQ, RESIZED_CQ);
    const { device } = context.cqs.get(cq_handle);
    device.resize(cqe);
    command.providerResponse = context.announce(device);
    command.respond(RESIZED_CQ, { cqe: device.ring.mask });
  },

  [CommandCode.ModifySrq](context, command) {
    const { handle, ...changes } = readSrqChanges(command);
    const { device } = context.srqs.get(handle);
    if (changes.size === undefined) {
      device.modify(changes);
      return;
    }
    // This command has no response, so the provider says where it wants to hear of the new ring.
    const { mmap_info_addr } = command.readProviderPart(RXE_MODIFY_SRQ);
    device.modify(changes);
    command.call.client.memory.write(mmap_info_addr, context.announce(device));
  },

  /** A process has posted, and asks because its doorbell does not allow this queue pair. */
  [CommandCode.PostSend]({ qps }, command) {
    const { qp_handle, wr_count } = command.read(POST_SEND);
    if (wr_count !== 0) throw unsupported('way to post but its rings');
    const userQp = qps.get(qp_handle);
    const { state } = userQp.qp.attributes;
    if (!acceptsSends(state)) {
      userQp.device.sends.clear();
      throw invalid(`a queue pair in ${state} cannot send`);
    }
    userQp.allow(command.call.client.doorbell);
    userQp.qp.wake();
  },
};

export const RXE: Family = {
  node: 'uverbs0',
  deviceName: 'rxe0',
  providerAbi: 2,
  driver: 'rdma_rxe',
  driverId: 14,
  // Soft-RoCE's, so that programs treat the two alike.
  device: { vendor_id: 0xffffff },
  extendedDevice: { odp_caps: onDemandPaging(bitsAt({ flush: 6, atomicWrite: 7 })) },
  capabilities: COMMON_CAPABILITIES | FLUSHES | bitsAt({ srqResize: 13, atomicWrite: 40 }),
  isSoftware: true,
  commands: COMMANDS,
  flushing: RXE_FLUSHING,
  createOwnQueues,
  open: (init) => new RxeContext(init),
};

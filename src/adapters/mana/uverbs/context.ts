import type { Steps } from '../../../host/call.js';
import { ContextAt, type Hooks, hookContextOf } from '../../../host/hooks.js';
import type { ProcessMemory } from '../../../host/process-memory.js';
import { HookEffect, LATCH_SLOT_BYTES, LatchAt } from '../../../host/shim-protocol.js';
import { CREATE_CQ } from '../../../host/uverbs/abi.js';
import type { Command } from '../../../host/uverbs/command.js';
import { Context, type CqInit, type QpInit } from '../../../host/uverbs/context.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import { invalid } from '../../../model/errors.js';
import { LIMITS } from '../../../model/limits.js';
import { unmap } from '../../../os/memory.js';
import { MirroredRing } from '../../../os/mirrored-ring.js';
import { checkManaCq, checkManaQp, ManaCq, ManaQp, unsupportedByMana, type WorkQueues } from '../device.js';
import { CqeAt, DoorbellWord, queueBytes, queueIdsOf, RollbackAt, sendBytes } from '../layout.js';
import { MANA_CREATE_CQ, MANA_CREATE_RC_QP, MANA_CREATE_UC_QP, MANA_CREATED_CQ, RDMA_CQ_FLAG } from './abi.js';
import { listCq, listQp } from './flushing.js';

/** Sends ring at the start of the doorbell page, and reads and receives at the next register. */
const LATCHED = { latch_count: 2, latch_stride: 0x400 };

/** A receive needs no engine until a message comes, so it is only latched. */
const HOOKS: Hooks = {
  [ContextAt.PostSend]: { effects: HookEffect.Latch | HookEffect.Ring, ...LATCHED, latch_first: 0 },
  [ContextAt.PostReceive]: { effects: HookEffect.Latch, ...LATCHED, latch_first: 2 },
  [ContextAt.ArmCq]: { effects: HookEffect.Arm },
};

const LARGEST_QUEUE_BYTES = queueBytes(LIMITS.maxQueueSize * sendBytes(LIMITS.maxSge, true));

function queueAt(memory: ProcessMemory, address: number, size: number): MirroredRing {
  if (size > LARGEST_QUEUE_BYTES || size !== queueBytes(size)) throw invalid(`a queue cannot have ${size} bytes`);
  memory.checkMapped(address, size, true);
  return new MirroredRing(memory, address, size);
}

function rcQueuesOf(command: Command): WorkQueues {
  const { memory } = command.call.client;
  const part = command.readProviderPart(MANA_CREATE_RC_QP);
  return {
    sends: queueAt(memory, part['queue_buf[0]'], part['queue_size[0]'] - RollbackAt.End),
    reads: queueAt(memory, part['queue_buf[2]'], part['queue_size[2]']),
    receives: queueAt(memory, part['queue_buf[3]'], part['queue_size[3]']),
  };
}

function ucQueuesOf(command: Command): WorkQueues {
  const { memory } = command.call.client;
  const part = command.readProviderPart(MANA_CREATE_UC_QP);
  return {
    sends: queueAt(memory, part['queue_buf[0]'], part['queue_size[0]']),
    receives: queueAt(memory, part['queue_buf[1]'], part['queue_size[1]']),
  };
}

/** The stock provider makes the queues in its own memory, and the shim keeps its doorbells for us. */
export class ManaContext extends Context<ManaCq, never, ManaQp> {
  private readonly latch = this.file.map(0, LatchAt.End);
  private cqsMade = 0;

  createCq({ size, onNotify, onEvent }: CqInit, command: Command): ManaCq {
    const { call } = command;
    const part = command.readProviderPart(MANA_CREATE_CQ, MANA_CREATE_CQ.offsets.flags);
    if (!(part.flags & RDMA_CQ_FLAG)) throw unsupportedByMana('raw Ethernet here');
    checkManaCq(size);
    const queue = queueAt(call.client.memory, part.buf_addr, size * CqeAt.End);
    hookContextOf(call, command.read(CREATE_CQ).user_handle, HOOKS);
    command.providerResponse = MANA_CREATED_CQ.encode({ cqid: ++this.cqsMade });
    const cq = new ManaCq(this.nic, this.run, queue, onNotify, onEvent);
    listCq(this.directory, cq);
    return cq;
  }

  createSrq(): never {
    throw unsupportedByMana('shared receive queues');
  }

  createQp(init: QpInit<ManaCq, never>, command: Command): ManaQp {
    checkManaQp(init);
    const device = new ManaQp(this.nic, init, init.type === 'rc' ? rcQueuesOf(command) : ucQueuesOf(command));
    command.providerResponse = Buffer.from(Uint32Array.from(queueIdsOf(device.qp.number, init.type)).buffer);
    return device;
  }

  sizeOf({ entries }: ManaCq): number {
    return entries;
  }

  map(offset: number): number {
    if (offset !== 0) throw invalid('the device has only its doorbell page to map');
    return 0;
  }

  override onQpCreated({ handle, device }: UserQp<ManaQp>): void {
    device.useDoorbells(new Int32Array(this.latch, LatchAt.Words + handle * LATCH_SLOT_BYTES, DoorbellWord.End));
    listQp(this.directory, device);
  }

  override *close(): Steps {
    yield* super.close();
    unmap(this.latch);
  }
}

import type { Steps } from '../../../host/call.js';
import { ContextAt, type Hooks, hookContextOf, hookRequestsOf } from '../../../host/hooks.js';
import { HookEffect } from '../../../host/shim-protocol.js';
import { type Command, unsupported } from '../../../host/uverbs/command.js';
import { Context, type CqInit, type QpInit } from '../../../host/uverbs/context.js';
import { bitsAt } from '../../../host/uverbs/device-commands.js';
import { FileRanges } from '../../../host/uverbs/file-ranges.js';
import { RingKind, type RingListing } from '../../../host/uverbs/ring-directory.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import type { QpChanges } from '../../../model/attributes.js';
import { checkRange, invalid } from '../../../model/errors.js';
import { LIMITS } from '../../../model/limits.js';
import type { AddressHandle } from '../../../nic/queues/address-handle.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import { AddressHandleNumbers } from '../address-handles.js';
import { EFA_LIMITS, EfaCq, EfaQp } from '../device.js';
import { CqeAt, type Queue, RECEIVE_BUFFERS, RING_AT, ringBytes, SEND_BUFFERS } from '../layout.js';
import {
  CqFlag,
  EFA_ADDRESS_HANDLE,
  EFA_CREATE_CQ,
  EFA_CREATE_QP,
  EFA_CREATED_CQ,
  EFA_CREATED_QP,
  EFA_DEVICE,
  EFA_PD,
  HAS_DOORBELL,
  SRD,
  UNSOLICITED_WRITES,
} from './abi.js';
import { Doorbells, ring } from './doorbells.js';

/** The next poll overwrites an arming in the doorbell, so the shim reports it. */
const HOOKS: Hooks = {
  [ContextAt.PostSend]: { effects: HookEffect.Ring },
  [ContextAt.ArmCq]: { effects: HookEffect.Arm },
};

const DEVICE = EFA_DEVICE.encode({
  max_sq_wr: EFA_LIMITS.maxSends,
  max_rq_wr: EFA_LIMITS.maxReceives,
  max_sq_sge: SEND_BUFFERS,
  max_rq_sge: RECEIVE_BUFFERS,
  max_rdma_size: LIMITS.maxMessageSize,
  device_caps: Number(bitsAt({ read: 0, rnrRetry: 1, notifications: 2, sourceGid: 3, write: 5, unsolicitedWrites: 6 })),
});

const CHANGEABLE = ['state', 'currentState', 'notifyDrained', 'pkeyIndex', 'port', 'qkey', 'sendPsn', 'rnrRetry'];

/** The device makes the rings, and the stock provider maps them. */
export class EfaContext extends Context<EfaCq, never, EfaQp> {
  override readonly hasExtendedCqs = true;
  private readonly ranges = new FileRanges(this.file);
  private readonly doorbells = new Doorbells(this.host);
  private readonly handleNumbers = new WeakMap<ProtectionDomain, AddressHandleNumbers>();
  private cqsMade = 0;

  handlesOf(pd: ProtectionDomain): AddressHandleNumbers {
    if (!this.handleNumbers.has(pd)) this.handleNumbers.set(pd, new AddressHandleNumbers());
    return this.handleNumbers.get(pd) as AddressHandleNumbers;
  }

  createCq({ size, flags, tag, hasChannel, onNotify, onEvent }: CqInit, command: Command): EfaCq {
    const part = command.readProviderPart(EFA_CREATE_CQ, EFA_CREATE_CQ.offsets.flags);
    if (flags !== 0 || part.flags & ~(CqFlag.Channel | CqFlag.Source)) throw unsupported('such completion queues');
    if (part.comp_mask !== 0) throw invalid('the command has unknown fields');
    if (part.flags & CqFlag.Source && part.cq_entry_size !== CqeAt.WideEnd)
      throw invalid(`a completion with its sender's GID has ${CqeAt.WideEnd} bytes`);
    checkRange('num_sub_cqs', part.num_sub_cqs, 1, 1);
    hookContextOf(command.call, tag, HOOKS);
    const cq = EfaCq.create(this.nic, this.ranges, {
      run: this.run,
      entries: size,
      entryBytes: part.cq_entry_size,
      onNotify: hasChannel ? onNotify : undefined,
      onEvent,
      onPublish: this.doorbells.onCompletion,
    });
    const at = this.offsetOf(cq.queue);
    if (hasChannel) this.doorbells.addCq(cq);
    this.directory.set(cq, { ...this.placeOf(cq.queue), kind: RingKind.Completions });
    command.providerResponse = EFA_CREATED_CQ.encode({
      comp_mask: HAS_DOORBELL,
      db_mmap_key: at,
      q_mmap_key: at + RING_AT,
      q_mmap_size: ringBytes(cq.queue),
      cq_idx: this.cqsMade++ & 0xffff,
    });
    return cq;
  }

  override onCqDestroyed(cq: EfaCq): void {
    this.doorbells.removeCq(cq);
  }

  createSrq(): never {
    throw unsupported('shared receive queues');
  }

  createQp(init: QpInit<EfaCq, never>, command: Command): EfaQp {
    if (init.type !== 'ud' && init.type !== 'srd') throw unsupported(`queue pairs of type ${init.type}`);
    const part = command.readProviderPart(EFA_CREATE_QP, EFA_CREATE_QP.offsets.flags);
    if (init.ignoresOwnMulticast || part.flags & ~UNSOLICITED_WRITES) throw unsupported('such creation flags');
    if (init.type === 'srd' && part.driver_qp_type !== SRD) throw unsupported("type of its driver's but SRD");
    if (part.comp_mask !== 0) throw invalid('the command has unknown fields');
    const device = new EfaQp(this.nic, this.ranges, {
      ...init,
      hasUnsolicitedWrites: part.flags === UNSOLICITED_WRITES,
      sendRingBytes: part.sq_ring_size,
      receiveRingBytes: part.rq_ring_size,
      handles: this.handlesOf(init.pd),
    });
    const [sendsAt, receivesAt] = [this.offsetOf(device.sends.queue), this.offsetOf(device.receives.queue)];
    command.providerResponse = EFA_CREATED_QP.encode({
      sq_db_mmap_key: sendsAt,
      llq_desc_mmap_key: sendsAt + RING_AT,
      rq_db_mmap_key: receivesAt,
      rq_mmap_key: receivesAt + RING_AT,
      rq_mmap_size: ringBytes(device.receives.queue),
    });
    return device;
  }

  override onQpCreated({ device }: UserQp<EfaQp>): void {
    const { sends, receives, request } = device;
    const qpn = device.qp.number;
    this.doorbells.addQp(device);
    this.directory.set(sends, { ...this.placeOf(sends.queue), kind: RingKind.Sends, qpn, cq: request.sendCq });
    this.directory.set(device, {
      ...this.placeOf(receives.queue),
      kind: RingKind.Receives,
      qpn,
      cq: request.receiveCq,
    });
  }

  override onQpDestroyed({ device }: UserQp<EfaQp>): void {
    this.doorbells.removeQp(device);
  }

  /** What was posted before the change comes before it. */
  override modifyQp(userQp: UserQp<EfaQp>, changes: QpChanges, command: Command): void {
    const foreign = Object.keys(changes).filter((name) => !CHANGEABLE.includes(name));
    if (foreign.length > 0) throw unsupported(`such attributes of a queue pair: ${foreign.join(', ')}`);
    if (ring(userQp.device)) this.host.runEngine();
    super.modifyQp(userQp, changes, command);
    hookRequestsOf(command.call, userQp.events.tag);
  }

  override onDoorbell({ device }: UserQp<EfaQp>): void {
    this.doorbells.onAnnounced(device);
  }

  sizeOf({ queue }: EfaCq): number {
    return queue.entries;
  }

  map(offset: number): number {
    return offset;
  }

  override describePd(handle: number): Buffer {
    return EFA_PD.encode({ pdn: handle & 0xffff });
  }

  override describeAddressHandle({ pd, destination }: AddressHandle): Buffer {
    return EFA_ADDRESS_HANDLE.encode({ efa_address_handle: this.handlesOf(pd).add(destination) });
  }

  override describeDevice(): Buffer {
    return DEVICE;
  }

  override *close(): Steps {
    this.doorbells.stop();
    yield* super.close();
  }

  private offsetOf(queue: Queue): number {
    return this.ranges.offsetOf(queue.bytes.buffer);
  }

  private placeOf(queue: Queue): RingListing {
    return { address: this.offsetOf(queue), count: queue.entries, entryBytes: queue.entryBytes };
  }
}

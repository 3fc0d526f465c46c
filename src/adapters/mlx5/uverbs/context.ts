import type { Call, Steps } from '../../../host/call.js';
import { ContextAt, hookContextOf, hookRequestsOf } from '../../../host/hooks.js';
import { Poll } from '../../../host/poll.js';
import { HookEffect } from '../../../host/shim-protocol.js';
import { type Command, unsupported } from '../../../host/uverbs/command.js';
import { Context, type ContextInit, type CqInit, type QpInit, type SrqInit } from '../../../host/uverbs/context.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import type { OpenTarget } from '../../../host/uverbs/xrc-commands.js';
import { acceptsSends, type Path, type QpChanges } from '../../../model/attributes.js';
import { NumberTable } from '../../../model/collections.js';
import { checkRange } from '../../../model/errors.js';
import { macOf } from '../../../nic/port.js';
import type { AddressHandle } from '../../../nic/queues/address-handle.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import type { ValuesOf } from '../../../os/struct.js';
import { LARGEST_RING, LOG_MAX_STREAMS, MAX_SRQ_SGE, Mlx5Cq, type Mlx5CqRequest, Mlx5Qp, Mlx5Srq } from '../device.js';
import { DevxObjects } from '../devx/objects.js';
import {
  BLOCK_BYTES,
  DataAt,
  LARGEST_RECEIVE_ENTRY,
  LARGEST_SEND_ENTRY,
  LARGEST_SEND_RING,
  LinkAt,
  NUMBER_MASK,
  SEND_REGISTER_BYTES,
} from '../layout.js';
import { NO_USER_INDEX } from '../receive-ring.js';
import {
  MLX5_CONTEXT,
  MLX5_CREATE_CQ,
  MLX5_CREATE_QP,
  MLX5_CREATE_SRQ,
  MLX5_CREATED_ADDRESS_HANDLE,
  MLX5_CREATED_QP,
  MLX5_DEVICE,
  MLX5_GET_CONTEXT,
  MLX5_MODIFIED_QP,
  MLX5_NUMBER,
  QpFlag,
} from './abi.js';
import { DeviceMemories } from './device-memory.js';
import { MLX5_ETHERNET, wantsCompression } from './ethernet/capabilities.js';
import { EthernetObjects } from './ethernet/objects.js';
import { listCq, listQp, listSrq } from './flushing.js';
import { placeOfMapping, writeClockPage } from './pages.js';
import { checkPlace, checkReceives } from './places.js';
import { Registers } from './registers.js';
import { newUars } from './uars.js';

const ALLOCATES_UARS = 2n;
const LEAVES_DRAINED_STATE = 8;
const CQ_IGNORES_OVERRUN = 2;
const CQ_HAS_TIMESTAMPS = 1;

/** All 128 bytes of such an entry are always written. */
const PADS_LONG_COMPLETIONS = 2;

/** Scattering into the completion is a permission, which the device does not use. */
const KNOWN_QP_FLAGS =
  QpFlag.Signature |
  QpFlag.ScatterToCqe |
  QpFlag.AllowScatterToCqe |
  QpFlag.OwnRegister |
  QpFlag.OwnUar |
  QpFlag.DcStreams |
  QpFlag.DcInitiator |
  QpFlag.DcTarget;

const CONTEXT = {
  response_length: MLX5_CONTEXT.size,
  comp_mask: LEAVES_DRAINED_STATE,
  qp_tab_size: 2 ** 18,
  num_ports: 1,
  cache_line_size: 64,
  max_sq_desc_sz: LARGEST_SEND_ENTRY,
  max_rq_desc_sz: LARGEST_RECEIVE_ENTRY,
  max_send_wqebb: LARGEST_SEND_RING,
  max_recv_wr: LARGEST_RING,
  max_srq_recv_wr: LARGEST_RING,
  // Completions name their queue by its user index.
  cqe_version: 1,
  // Querying the device and creating an address handle both have a provider's part.
  cmds_supp_uhw: 3,
  // No header of a raw packet need be inline.
  eth_min_inline: 1,
  clock_info_versions: 1,
  log_uar_size: 12,
  num_uars_per_page: 1,
  bf_reg_size: 2 * SEND_REGISTER_BYTES,
};

/** For a library from before UARs were objects. It cannot import a context. */
const FIXED_REGISTERS = { tot_bfregs: 2, num_dyn_bfregs: 1024 };

const powerOfTwoFrom = (least: number): number => 2 ** Math.ceil(Math.log2(least));

export const readQpRequest = (command: Command): ValuesOf<typeof MLX5_CREATE_QP> =>
  command.readProviderPart(MLX5_CREATE_QP, MLX5_CREATE_QP.offsets.ece_options);

type AnyQp = Mlx5Qp | OpenTarget;

/** The provider makes the rings in its own memory, and says where they are. */
export class Mlx5Context extends Context<Mlx5Cq, Mlx5Srq, AnyQp> {
  override readonly hasExtendedCqs = true;
  readonly devx = new DevxObjects();
  readonly uars = newUars();
  readonly cqsByNumber = new NumberTable<Mlx5Cq>(1, NUMBER_MASK);
  readonly ethernet: EthernetObjects = new EthernetObjects(this);
  readonly deviceMemories = new DeviceMemories(this.file, this.regions);
  readonly registers = new Registers(this.file);
  private readonly stopPolling = Poll.watch(this.host, this.registers);
  private readonly stopDeviceEvents = this.run.watch(this.devx.events.listener);

  /** `description` is the provider's part of the response to opening it, and to importing it. */
  private constructor(
    init: ContextInit,
    readonly description: Buffer,
  ) {
    super(init);
  }

  static open(init: ContextInit, command: Command): Mlx5Context {
    const { lib_caps, max_cqe_version } = command.readProviderPart(
      MLX5_GET_CONTEXT,
      MLX5_GET_CONTEXT.offsets.max_cqe_version,
    );
    if (max_cqe_version === 0) throw unsupported('completions without a user index');
    const context = new Mlx5Context(
      init,
      MLX5_CONTEXT.encode({ ...CONTEXT, ...(lib_caps & ALLOCATES_UARS ? {} : FIXED_REGISTERS) }),
    );
    writeClockPage(context.file, context.nic.engine.clock);
    command.providerResponse = context.description;
    return context;
  }

  createCq({ size, flags, tag, hasChannel, onNotify, onEvent }: CqInit, command: Command): Mlx5Cq {
    const request = command.readProviderPart(MLX5_CREATE_CQ);
    const { buf_addr, db_addr, cqe_size } = request;
    if (flags & ~(CQ_HAS_TIMESTAMPS | CQ_IGNORES_OVERRUN)) throw unsupported('such completion queues');
    hookContextOf(command.call, tag, {
      [ContextAt.PostSend]: { effects: HookEffect.Ring },
      [ContextAt.BindWindow]: { effects: HookEffect.Ring },
      [ContextAt.ArmCq]: { effects: HookEffect.ArmSolicitedFirst },
    });
    const cq = this.makeCq({
      place: checkPlace(command, { address: buf_addr, record: db_addr, count: size + 1, entryBytes: cqe_size }),
      compresses: wantsCompression(request),
      ignoresOverrun: (flags & CQ_IGNORES_OVERRUN) !== 0,
      onNotify: hasChannel ? onNotify : undefined,
      onEvent,
    });
    command.providerResponse = MLX5_NUMBER.encode({ pdn: cq.number });
    return cq;
  }

  makeCq(request: Omit<Mlx5CqRequest, 'run'>): Mlx5Cq {
    const cq = new Mlx5Cq(this.nic, { ...request, run: this.run });
    cq.number = this.cqsByNumber.add(cq);
    if (request.onNotify) this.registers.notifiers.add(cq);
    listCq(this.directory, cq);
    return cq;
  }

  override onCqDestroyed(cq: Mlx5Cq): void {
    this.registers.notifiers.delete(cq);
    this.cqsByNumber.delete(cq.number);
  }

  createSrq({ pd, xrc, tags, size, maxSge, onEvent }: SrqInit<Mlx5Cq>, command: Command): Mlx5Srq {
    const { buf_addr, db_addr, uidx } = command.readProviderPart(MLX5_CREATE_SRQ);
    const place = checkPlace(command, {
      address: buf_addr,
      record: db_addr,
      count: powerOfTwoFrom(size + 1),
      entryBytes: powerOfTwoFrom(LinkAt.End + DataAt.End * Math.max(1, checkRange('maxSge', maxSge, 0, MAX_SRQ_SGE))),
      isLinked: true,
      headerBytes: LinkAt.End,
      userIndex: xrc ? uidx & NUMBER_MASK : NO_USER_INDEX,
    });
    const srq = new Mlx5Srq(this.nic, pd, place, onEvent, {
      xrc: xrc && { domain: xrc.domain, cq: xrc.cq.cq },
      tags: tags && { logListSize: 32 - Math.clz32(tags.count), cq: tags.cq },
    });
    listSrq(this.directory, srq, xrc?.cq);
    command.providerResponse = MLX5_NUMBER.encode({ pdn: srq.srq.number });
    return srq;
  }

  createQp(init: QpInit<Mlx5Cq, Mlx5Srq>, command: Command): Mlx5Qp {
    const request = readQpRequest(command);
    const { buf_addr, db_addr: record, flags } = request;
    if (flags & ~KNOWN_QP_FLAGS) throw unsupported('such queue pairs');
    const receives = checkReceives(command, request, request.uidx, (flags & QpFlag.Signature) !== 0);
    // A raw queue pair's sends have a buffer of their own, whose address shares its field with DC's key.
    const address = init.type === 'raw' ? Number(request.access_key) : buf_addr + receives.count * receives.entryBytes;
    const sends = checkPlace(command, { address, record, count: request.sq_wqe_count, entryBytes: BLOCK_BYTES });
    const [logStreams, logFailed] = flags & QpFlag.DcStreams ? request.dci_streams : [0, 0];
    checkRange('log_num_concurent', logStreams, 0, LOG_MAX_STREAMS);
    const maxFailedStreams = 2 ** checkRange('log_num_errored', logFailed, 0, LOG_MAX_STREAMS);
    const qp = new Mlx5Qp(this.nic, { ...init, sends, receives, accessKey: request.access_key, maxFailedStreams });
    // Register 0 is the one without BlueFlame, which would only copy each entry to where we do not read it.
    command.providerResponse = MLX5_CREATED_QP.encode({
      bfreg_index: flags & QpFlag.OwnRegister ? request.bfreg_index : 0,
    });
    return qp;
  }

  override onQpCreated({ device }: UserQp<AnyQp>): void {
    if (!(device instanceof Mlx5Qp)) return;
    if (device.request.sends.count > 0) this.registers.senders.add(device);
    listQp(this.directory, device);
  }

  override onQpDestroyed({ device }: UserQp<AnyQp>): void {
    if (device instanceof Mlx5Qp) this.registers.senders.delete(device);
  }

  /** What was posted before the change comes before it, and what was posted too early goes out after it. */
  moveQp(userQp: UserQp, changes: QpChanges, call: Call): void {
    this.onDoorbell(userQp);
    this.host.runEngine();
    userQp.qp.modify(changes);
    this.onDoorbell(userQp);
    // DEVX makes queue pairs that the library knows nothing of.
    if (userQp.events.tag === 0n) return;
    hookRequestsOf(call, userQp.events.tag);
    if (acceptsSends(userQp.qp.attributes.state)) userQp.allow(call.client.doorbell);
  }

  override modifyQp(userQp: UserQp<AnyQp>, changes: QpChanges, command: Command): void {
    this.moveQp(userQp, changes, command.call);
    // A DC target learns its number here.
    command.providerResponse = MLX5_MODIFIED_QP.encode({
      response_length: MLX5_MODIFIED_QP.size,
      dctn: userQp.qp.number,
    });
  }

  /** libmlx5 makes such a one for the list operations of each queue that matches tags. */
  override pathOfInternalQp({ qp, device }: UserQp<AnyQp>, remoteQpn: number): Path | undefined {
    if (!(device instanceof Mlx5Qp && device.sends.tags) || remoteQpn !== qp.number) return undefined;
    const [sourceGidIndex] = this.run.addressIndexes;
    return { gid: qp.address, sourceGidIndex, hopLimit: 1, trafficClass: 0, flowLabel: 0, serviceLevel: 0 };
  }

  override onDoorbell({ qp, device }: UserQp): void {
    if (device instanceof Mlx5Qp && acceptsSends(qp.attributes.state)) device.ring();
  }

  sizeOf({ ring }: Mlx5Cq | Mlx5Srq): number {
    return ring.place.count - 1;
  }

  map(offset: number): number {
    return placeOfMapping(offset, (index) => this.deviceMemories.offsetOf(index));
  }

  numberOfPd(pd: ProtectionDomain): number | undefined {
    return this.pds.handleOf(pd);
  }

  override describePd(handle: number): Buffer {
    return MLX5_NUMBER.encode({ pdn: handle });
  }

  override describeAddressHandle({ destination }: AddressHandle): Buffer {
    return MLX5_CREATED_ADDRESS_HANDLE.encode({
      response_length: MLX5_CREATED_ADDRESS_HANDLE.size,
      dmac: macOf(destination),
    });
  }

  override describeDevice(): Buffer {
    return MLX5_DEVICE.encode({
      ...MLX5_ETHERNET,
      response_length: MLX5_DEVICE.size,
      flags: PADS_LONG_COMPLETIONS,
      dci_streams_caps: Uint8Array.of(LOG_MAX_STREAMS, LOG_MAX_STREAMS),
    });
  }

  override *close(): Steps {
    this.stopPolling();
    this.stopDeviceEvents();
    this.registers.close();
    yield* super.close();
    yield* this.devx.close();
  }

  protected override *destroyQueues(): Steps {
    yield* this.ethernet.destroyAll();
    yield* super.destroyQueues();
  }

  protected override *destroyKeys(): Steps {
    yield* this.devx.destroyPsvs();
    yield* super.destroyKeys();
    yield* this.deviceMemories.destroyAll();
  }
}

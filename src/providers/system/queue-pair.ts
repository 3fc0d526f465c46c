import {
  QP_STATES,
  type QpAttributes,
  type QpCapacity,
  type QpChanges,
  type QpState,
  type QpType,
} from '../../model/attributes.js';
import { CompletionOpcode, Status } from '../../model/codes.js';
import { checkChoice, checkRange, invalid } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import type { DeviceLimits } from '../../model/limits.js';
import type { ProviderCq, ProviderQp, QpRequest } from '../../model/provider.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../model/work.js';
import { checkTransition } from '../../nic/queues/transitions.js';
import { TRANSPORTS } from '../../nic/queues/transports.js';
import type { GivensOf } from '../../os/struct.js';
import { QP, QP_ATTRIBUTES, type QP_CAPACITY, QP_REQUEST } from './abi.js';
import { decodeQpAttributes, encodeQpAttributes, QP_TYPE_CODES, QUERY_MASK } from './attributes.js';
import { ReceiveChain } from './chain.js';
import type { SystemCq } from './completion-queue.js';
import type { SystemPd } from './domain.js';
import { created, destroyed, type Pointer, structAt, succeeded } from './foreign.js';
import type { Libibverbs } from './libibverbs.js';
import type { SystemProvider } from './provider.js';
import { SendChain } from './sends.js';
import type { SystemSrq } from './shared-receive-queue.js';

/** `IBV_QP_INIT_ATTR_PD` and `IBV_QP_INIT_ATTR_SEND_OPS_FLAGS`, with `IBV_QP_EX_WITH_ATOMIC_WRITE`. */
const WITH_ATOMIC_WRITE = { comp_mask: 1 | (1 << 6), send_ops_flags: 1 << 12 };

const encodeCapacity = (wanted: QpCapacity, limits: DeviceLimits): GivensOf<typeof QP_CAPACITY> => ({
  max_send_wr: checkRange('maxSend', wanted.maxSend, 0, limits.maxQueueSize),
  max_recv_wr: checkRange('maxReceive', wanted.maxReceive, 0, limits.maxQueueSize),
  // Inline data is handed over as one element.
  max_send_sge: Math.max(1, checkRange('maxSendSge', wanted.maxSendSge, 0, limits.maxSge)),
  max_recv_sge: checkRange('maxReceiveSge', wanted.maxReceiveSge, 0, limits.maxSge),
  max_inline_data: checkRange('maxInline', wanted.maxInline, 0, limits.maxInline),
});

function createQp(pd: SystemPd, request: QpRequest): [Pointer, QpCapacity] {
  const { context, limits, features } = pd.device;
  const srq = request.srq as SystemSrq | undefined;
  const isExtended = request.type === 'rc' && features.includes('atomic_write');
  const attributes = QP_REQUEST.encode({
    send_cq: (request.sendCq as SystemCq).pointer,
    recv_cq: (request.receiveCq as SystemCq).pointer,
    srq: srq?.pointer,
    cap: encodeCapacity(srq ? { ...request.capacity, maxReceive: 0, maxReceiveSge: 0 } : request.capacity, limits),
    qp_type: QP_TYPE_CODES[request.type],
    pd: pd.pointer,
    ...(isExtended && WITH_ATOMIC_WRITE),
  });
  const pointer = isExtended
    ? created('ibv_create_qp_ex', context.operations.create_qp_ex(context.pointer, attributes))
    : created('ibv_create_qp', context.verbs.ibv_create_qp(pd.pointer, attributes));
  const { cap } = QP_REQUEST.read(attributes);
  const capacity = {
    maxSend: cap.max_send_wr,
    maxReceive: srq ? 0 : cap.max_recv_wr,
    maxSendSge: cap.max_send_sge,
    maxReceiveSge: srq ? 0 : cap.max_recv_sge,
    maxInline: cap.max_inline_data,
  };
  return [pointer, capacity];
}

export class SystemQp implements ProviderQp {
  readonly device: SystemProvider;
  readonly pointer: Pointer;
  readonly number: number;
  readonly type: QpType;
  readonly capacity: QpCapacity;
  /** Set once the caller writes the send ring itself: the queue that its entries complete on. */
  directSendCq: ProviderCq | undefined = undefined;
  /** A query is a system call, so the state is kept until a failed completion or an event casts doubt on it. */
  private knownState: QpState | undefined = 'reset';
  private readonly verbs: Libibverbs;
  private readonly sends: SendChain;
  private readonly receives: ReceiveChain;
  private readonly hasSrq: boolean;
  private readonly canQuery: boolean;
  private readonly groups = new Map<string, Gid>();

  constructor(pd: SystemPd, request: QpRequest) {
    const { device } = pd;
    [this.pointer, this.capacity] = createQp(pd, request);
    const { pointer, capacity } = this;
    const post = device.context.operations.post_recv;
    this.number = structAt(QP, pointer).qp_num;
    this.type = request.type;
    this.device = device;
    this.verbs = device.context.verbs;
    this.hasSrq = request.srq !== undefined;
    this.canQuery = device.features.includes('query');
    this.sends = new SendChain(device, pointer, request.type === 'ud', capacity);
    this.receives =
      (request.srq as SystemSrq | undefined)?.receives ??
      new ReceiveChain(
        { verb: 'ibv_post_recv', post, queue: pointer, maxSge: capacity.maxReceiveSge },
        capacity.maxReceive,
      );
    device.queuePairs.set(this.number, this);
    device.events.listeners.set(pointer, (type) => {
      if (type.startsWith('qp_')) this.noteFailure();
      request.onEvent(type);
    });
  }

  get state(): QpState {
    return this.knownState ?? this.query().state;
  }

  modify(changes: QpChanges): void {
    checkChoice('state', changes.state ?? this.state, QP_STATES);
    checkChoice('currentState', changes.currentState ?? this.state, QP_STATES);
    try {
      succeeded(
        'ibv_modify_qp',
        this.verbs.ibv_modify_qp(this.pointer, ...encodeQpAttributes(changes, this.device.gids())),
      );
    } catch (error) {
      // The device decides, but gives only an errno. If the state machine knows the reason, that is the better error.
      checkTransition(
        this.type,
        TRANSPORTS[this.type].attributes,
        this.canQuery ? this.query().state : this.state,
        changes,
      );
      throw error;
    }
    this.knownState = changes.state ?? this.knownState;
    if (changes.state !== 'reset') return;
    this.sends.reset();
    if (!this.hasSrq) this.receives.outstanding = 0;
  }

  query(): QpAttributes {
    const answer = QP_ATTRIBUTES.encode({});
    succeeded('ibv_query_qp', this.verbs.ibv_query_qp(this.pointer, answer, QUERY_MASK, QP_REQUEST.encode({})));
    const attributes = decodeQpAttributes(answer, QUERY_MASK) as QpAttributes;
    this.knownState = attributes.state;
    return attributes;
  }

  pushSend(work: SendWork, inline: readonly Uint8Array[]): boolean {
    if (this.directSendCq) throw invalid('takeSendQueue has taken the send queue; post through SendEntryBuilder');
    return this.sends.push(work, inline);
  }

  /** The library does not see entries that others write, so it must post no more of its own. */
  giveUpSends(cq: ProviderCq): void {
    if (this.sends.outstanding > 0) throw invalid('the send queue has requests that have not completed');
    this.directSendCq = cq;
  }

  ringSend(): void {
    this.sends.post();
  }

  pushReceive(work: ReceiveWork): boolean {
    return this.receives.push(work);
  }

  ringReceive(): void {
    this.receives.post();
  }

  /** A failed completion does not say which queue it is from, so it frees no room that we know of. */
  noteCompletion({ status, opcode }: WorkCompletion): void {
    if (status !== Status.Success) this.noteFailure();
    else if (opcode >= CompletionOpcode.Receive) this.receives.retire(1);
    else this.sends.noteCompletion();
  }

  attach(group: Gid): void {
    succeeded('ibv_attach_mcast', this.verbs.ibv_attach_mcast(this.pointer, group.bytes, 0));
    this.groups.set(group.toString(), group);
  }

  detach(group: Gid): void {
    destroyed('ibv_detach_mcast', this.verbs.ibv_detach_mcast(this.pointer, group.bytes, 0));
    this.groups.delete(group.toString());
  }

  destroy(): void {
    for (const group of this.groups.values()) this.detach(group);
    destroyed('ibv_destroy_qp', this.verbs.ibv_destroy_qp(this.pointer));
    this.device.queuePairs.delete(this.number);
    this.device.events.listeners.delete(this.pointer);
  }

  /** The news may be older than a reset, or mean only that the send queue has stopped. */
  private noteFailure(): void {
    this.knownState = this.canQuery && this.knownState !== 'error' ? undefined : 'error';
  }
}

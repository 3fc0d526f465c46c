import {
  acceptsSends,
  checkAttributeRanges,
  PORT_NUMBER,
  type QpAttributes,
  type QpCapacity,
  type QpChanges,
  type QpState,
  type QpType,
} from '../model/attributes.js';
import { invalid, VerbsError } from '../model/errors.js';
import type { DeviceLimits } from '../model/limits.js';
import type { ProviderQp } from '../model/provider.js';
import {
  accessBits,
  checkOptions,
  checkResource,
  type PathOptions,
  REMOTE_ACCESS,
  type RemoteAccess,
  remoteAccessNames,
  toPath,
} from './arguments.js';
import type { Completion } from './completion.js';
import { CompletionQueue } from './completion-queue.js';
import { type AnyRequest, isList, refusalAt, SendEncoder } from './encoding.js';
import type { ProtectionDomain } from './protection-domain.js';
import { batchLength, ReceivePoster, SharedReceiveQueue } from './receives.js';
import type { DatagramRequest, Local, RcRequest, ReceiveRequest } from './requests.js';
import { cancelled, Resource } from './resource.js';
import type { Scratch } from './scratch.js';
import { inMicrotask } from './waiters.js';

/** By default each queue holds 255 requests of 3 elements, and 48 bytes can go inline. */
export interface QpOptions<Type extends QpType = QpType> extends Partial<QpCapacity> {
  readonly type: Type;
  /** For sends, and for receives unless `receiveCq` is given. */
  readonly cq: CompletionQueue;
  readonly receiveCq?: CompletionQueue;
  /** It takes its receives from there. */
  readonly srq?: SharedReceiveQueue;
}

const defaultCapacity = ({ maxQueueSize, maxSge, maxInline }: DeviceLimits): QpCapacity => ({
  maxSend: Math.min(255, maxQueueSize),
  maxReceive: Math.min(255, maxQueueSize),
  maxSendSge: Math.min(3, maxSge),
  maxReceiveSge: Math.min(3, maxSge),
  maxInline: Math.min(48, maxInline),
});

export const CAPACITY_OPTIONS = ['maxSend', 'maxReceive', 'maxSendSge', 'maxReceiveSge', 'maxInline'];
export const QP_OPTIONS = ['type', 'cq', 'receiveCq', 'srq', ...CAPACITY_OPTIONS];

/** The attributes of `ibv_qp_attr`. */
export interface QpSettings extends Omit<QpAttributes, 'access' | 'path'> {
  access: readonly RemoteAccess[];
  path: PathOptions | undefined;
}

const SETTINGS: readonly (keyof QpChanges)[] = [
  'state',
  'currentState',
  'port',
  'pkeyIndex',
  'access',
  'qkey',
  'path',
  'mtu',
  'remoteQpn',
  'receivePsn',
  'sendPsn',
  'timeout',
  'retryCount',
  'rnrRetry',
  'minRnrTimer',
  'maxReadAtomic',
  'maxDestReadAtomic',
  'notifyDrained',
];

export const withoutUndefined = <T extends object>(values: T): T =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined)) as T;

export const sendQueueFull = ({ maxSend }: QpCapacity): VerbsError =>
  new VerbsError('ENOMEM', `the send queue is full: maxSend is ${maxSend}`);

/** What all types of queue pair share. A new one is in the `init` state, so that receives can be posted. */
export abstract class QueuePair<
  Request extends RcRequest | DatagramRequest = RcRequest | DatagramRequest,
> extends Resource {
  abstract readonly type: QpType;
  readonly qpn: number;
  /** At least what was asked for. */
  readonly capacity: QpCapacity;
  readonly sendCq: CompletionQueue;
  readonly receiveCq: CompletionQueue;
  /** @internal */
  readonly provider: ProviderQp;
  /** @internal */
  protected readonly firstPsn: number;
  private readonly scratch: Scratch;
  private readonly encoder: SendEncoder;
  private readonly receives: ReceivePoster | undefined;
  private isDoorbellDue = false;

  /** @internal */
  constructor(
    readonly pd: ProtectionDomain,
    { type, cq, receiveCq = cq, srq, ...capacity }: QpOptions,
  ) {
    const { device } = pd;
    const provider = pd.provider.createQp({
      type,
      sendCq: checkResource('cq', cq, CompletionQueue, device).provider,
      receiveCq: checkResource('receiveCq', receiveCq, CompletionQueue, device).provider,
      srq: srq === undefined ? undefined : checkResource('srq', srq, SharedReceiveQueue, device).provider,
      capacity: { ...defaultCapacity(device.limits), ...withoutUndefined(capacity) },
      onEvent: (event) => device.raise({ type: event, source: this }),
    });
    super('queue pair', provider, srq ? [pd, cq, receiveCq, srq] : [pd, cq, receiveCq]);
    this.provider = provider;
    this.qpn = provider.number;
    this.firstPsn = device.entropy.random() >>> 8;
    // A spread would give each copy a shape of its own, which V8 is slow to read from.
    const { maxSend, maxReceive, maxSendSge, maxReceiveSge, maxInline } = provider.capacity;
    this.capacity = Object.freeze({ maxSend, maxReceive, maxSendSge, maxReceiveSge, maxInline });
    this.sendCq = cq;
    this.receiveCq = receiveCq;
    this.scratch = device.scratch;
    this.encoder = new SendEncoder(pd, type, this.capacity);
    if (!srq)
      this.receives = new ReceivePoster(
        provider,
        device.scratch.receive,
        'maxReceiveSge',
        maxReceiveSge,
        () => `maxReceive is ${maxReceive}`,
      );
    try {
      this.initialize(type);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** The state as it is now. A failed request moves it to `error`, or to `sqe` if it is not reliable. */
  get state(): QpState {
    this.checkOpen();
    return this.provider.state;
  }

  /** Its attributes as they are now: `ibv_query_qp`. */
  query(): QpSettings {
    this.checkOpen();
    this.pd.device.checkHas('query');
    const { access, path, ...rest } = this.provider.query();
    return { ...rest, access: remoteAccessNames(access), path: path && { ...path, gid: path.gid.toString() } };
  }

  /**
   * One step of the state machine: `ibv_modify_qp`. The keys that are given are the attribute mask. A refusal names the
   * missing and the forbidden ones.
   */
  modify(settings: Partial<QpSettings> & { currentState?: QpState }): void {
    this.checkOpen();
    checkOptions('modify', settings, SETTINGS);
    if (settings.state === 'sqd') this.pd.device.checkHas('drain');
    const { access, path, ...rest } = settings;
    const changes = withoutUndefined({
      ...rest,
      access: access === undefined ? undefined : accessBits(access, REMOTE_ACCESS),
      path: path === undefined ? undefined : toPath(path, this.pd.device.provider.gids()),
    });
    // No device moves from reset straight to error.
    if (changes.state === 'error' && this.state === 'reset' && Object.keys(changes).length === 1)
      this.initialize(this.type);
    this.change(changes);
  }

  /** @internal */
  change(changes: QpChanges): void {
    this.ringIfDue();
    checkAttributeRanges(changes);
    this.provider.modify(changes);
    if (changes.qkey !== undefined) this.encoder.ownQkey = changes.qkey | 0;
    if (changes.state === 'reset') this.cancelPromises(new VerbsError('ECANCELED', 'the queue pair was reset'));
  }

  /**
   * Posts one request, an array, or the first `count` of an array: `ibv_post_send`. It allocates nothing. If one is
   * refused, the `VerbsError` has its `index`, and those before it were posted.
   */
  postSend(requests: Request | readonly Request[], count?: number): void {
    this.checkCanSend();
    const length = batchLength(requests, count);
    let index = 0;
    try {
      for (; index < length; index++) {
        const request = isList(requests) ? requests[index] : requests;
        this.encoder.encode(request);
        this.push(request);
      }
    } catch (error) {
      throw refusalAt(index, length, error);
    } finally {
      if (index > 0) this.provider.ringSend();
    }
  }

  /** Posts one request, an array, or the first `count` of an array: `ibv_post_recv`. It allocates nothing. */
  postReceive(requests: ReceiveRequest | readonly ReceiveRequest[], count?: number): void {
    this.receivePoster().post(requests, count);
  }

  /** Posts a receive, and resolves when a message has filled it. */
  async receive(local?: Local): Promise<Completion> {
    const cq = this.receiveCq;
    this.receivePoster().postWithId(local, cq.promised);
    cq.serviceSoon();
    return cq.promised.add(this);
  }

  /** @internal Promises made in one run of the caller's code share a doorbell, and so a system call. */
  protected perform(request: AnyRequest): Promise<Completion> {
    const cq = this.sendCq;
    this.checkCanSend();
    this.encoder.encode(request);
    cq.promised.nextId(this.scratch.send.id);
    this.push(request);
    if (!this.isDoorbellDue) inMicrotask(() => this.ringIfDue());
    this.isDoorbellDue = true;
    cq.serviceSoon();
    return cq.promised.add(this);
  }

  /** @internal Brings a queue pair that is new or was reset to `init`. */
  protected initialize(type: QpType): void {
    const { state } = this;
    if (state !== 'reset' && state !== 'init') throw invalid(`the queue pair is in ${state}; move it to reset first`);
    if (state === 'init') return;
    const hasAtomics = this.pd.device.features.has('atomic');
    const access = REMOTE_ACCESS.filter((right) => hasAtomics || right !== 'remote_atomic');
    const own = type === 'ud' ? { qkey: 0 } : { access };
    this.modify({ state: 'init', port: PORT_NUMBER, pkeyIndex: 0, ...own });
  }

  /** @internal */
  protected override onClose(): void {
    this.ringIfDue();
    this.cancelPromises(cancelled('queue pair'));
  }

  private ringIfDue(): void {
    if (!this.isDoorbellDue) return;
    this.isDoorbellDue = false;
    try {
      this.provider.ringSend();
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      this.cancelPromises(error);
    }
  }

  private cancelPromises(error: Error): void {
    this.sendCq.cancel(this, error);
    this.receiveCq.cancel(this, error);
  }

  private push(request: AnyRequest): void {
    const { send, inlineParts } = this.scratch;
    if (!this.provider.pushSend(send, inlineParts)) throw sendQueueFull(this.capacity);
    if (request.opcode === 'bind') this.encoder.noteBind(request);
  }

  private checkCanSend(): void {
    const { state } = this;
    if (acceptsSends(state)) return;
    throw invalid(`a queue pair in ${state} cannot send; call ${this.type === 'ud' ? 'ready' : 'connect'} first`);
  }

  private receivePoster(): ReceivePoster {
    if (this.state === 'reset') throw invalid('a queue pair in reset takes no receives; move it to init first');
    if (!this.receives)
      throw invalid('this queue pair takes its receives from a shared receive queue; post them there');
    return this.receives;
  }
}

/** Our own driver for MANA's queues: a provider of the verbs API, for a NIC in the same process. */
import type { QpAttributes, QpCapacity, QpChanges, QpState } from '../../model/attributes.js';
import { type EventListener, Status } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import type { Feature } from '../../model/features.js';
import type { Provider, ProviderCq, ProviderPd, ProviderQp, ProviderRegion, QpRequest } from '../../model/provider.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../model/work.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import { addressOf } from '../../os/memory.js';
import { BufferSpace, HostedDriver, type NicHost } from '../../providers/hosted-driver.js';
import { checkManaCq, checkManaQp, MANA_LIMITS, ManaCq, ManaQp, unsupportedByMana } from './device.js';
import { CqeAt, CqeType, DoorbellWord, ERROR_CODES, ownerOf, Queue, queueBytes, Tail } from './layout.js';
import { ReceiveQueue, SendQueue, type WorkQueue } from './posting.js';

const refuse = (what: string) => (): never => {
  throw unsupportedByMana(what);
};

const STATUSES = new Map(ERROR_CODES.flatMap(([status, ...codes]) => codes.map((code) => [code, status])));

export class ManaDriver extends HostedDriver implements Provider {
  readonly name = 'mana';
  readonly limits = MANA_LIMITS;
  override readonly features: readonly Feature[] = [
    'rc',
    'uc',
    'immediate',
    'read',
    'zero_based',
    'events',
    'counters',
    'connections',
  ];

  createPd(): ProviderPd {
    return new PdDriver(this.host);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): ProviderCq {
    checkManaCq(size);
    return new CqDriver(this.host, size, onNotify, onEvent);
  }
}

class PdDriver implements ProviderPd {
  readonly createWindow = refuse('memory windows');
  readonly createAddressHandle = refuse('address handles');
  readonly createSrq = refuse('shared receive queues');
  private readonly pd: ProtectionDomain;

  constructor(private readonly host: NicHost) {
    this.pd = host.nic.createPd(host.run);
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    const segments = [{ address: addressOf(bytes), length: bytes.length }];
    const region = this.host.nic.createRegion(this.pd, { space: new BufferSpace(bytes), segments, iova, access });
    return { lkey: region.lkey, rkey: region.key, destroy: () => region.destroy() };
  }

  createQp(request: QpRequest): ProviderQp {
    checkManaQp(request);
    return new QpDriver(this.host, this.pd, request);
  }

  destroy(): void {
    this.pd.destroy();
  }
}

class CqDriver implements ProviderCq {
  readonly resize = refuse('resizing of completion queues');
  readonly device: ManaCq;
  readonly size: number;
  /** The work queues that complete here, by the id and the direction in their entries. */
  readonly queues = new Map<number, WorkQueue>();
  /** Failed queues that still hold requests. */
  private readonly flushing = new Fifo<WorkQueue>();
  private consumed = 0;
  private isArmed = false;

  constructor(
    private readonly host: NicHost,
    size: number,
    private readonly onNotify: () => void,
    onEvent: EventListener,
  ) {
    const queue = new Queue(queueBytes(size * CqeAt.End));
    this.device = new ManaCq(host.nic, host.run, queue, () => this.notify(), onEvent);
    this.device.consumed = 0;
    this.size = this.device.entries;
  }

  poll(into: readonly WorkCompletion[]): number {
    const count = this.drain(into);
    if (count > 0) return count;
    this.host.poll();
    return this.drain(into);
  }

  arm(): void {
    this.isArmed = true;
    this.device.cq.arm(false);
  }

  /** The device does not complete what is posted to a failed queue, so the driver flushes it. */
  flushSoon(queue: WorkQueue): void {
    this.addToFlush(queue);
    this.notify();
  }

  /** Empties the entries of a queue that was reset, so that none is taken for that of a later request. */
  dropEntriesOf(queue: WorkQueue): void {
    const { device } = this;
    for (let index = this.consumed; index !== device.written; index = (index + 1) | 0) {
      const at = device.offsetOf(index);
      if (this.queueOf(at) === queue) device.queue.view.setUint8(at + CqeAt.Type, CqeType.None);
    }
  }

  destroy(): void {
    this.device.destroy();
  }

  private notify(): void {
    if (!this.isArmed) return;
    this.isArmed = false;
    this.onNotify();
  }

  private queueOf(at: number): WorkQueue | undefined {
    return this.queues.get(this.device.queue.view.getInt32(at + CqeAt.Tail, true) & (Tail.IdMask | Tail.IsSend));
  }

  private drain(into: readonly WorkCompletion[]): number {
    const { device } = this;
    const { view } = device.queue;
    let count = this.flush(into, 0);
    while (count < into.length) {
      const at = device.offsetOf(this.consumed);
      if (view.getUint32(at + CqeAt.Tail, true) >>> Tail.OwnerShift !== ownerOf(this.consumed, this.size)) break;
      this.consumed = (this.consumed + 1) | 0;
      const queue = this.queueOf(at);
      const type: CqeType = view.getUint8(at + CqeAt.Type);
      if (queue === undefined || type === CqeType.None) continue;
      const status = type === CqeType.Error ? STATUSES.get(view.getInt32(at, true) >> 8) : Status.Success;
      queue.complete(view, at, status as Status, into[count++]);
      if (type !== CqeType.Error) continue;
      this.addToFlush(queue);
      count = this.flush(into, count);
    }
    device.consumed = this.consumed;
    return count;
  }

  private addToFlush(queue: WorkQueue): void {
    if (!queue.isFlushing) this.flushing.push(queue);
    queue.isFlushing = true;
  }

  /** Fills `into` from `start` on, and returns where it stopped. */
  private flush(into: readonly WorkCompletion[], start: number): number {
    let count = start;
    while (count < into.length && this.flushing.size > 0) {
      const queue = this.flushing.shift() as WorkQueue;
      queue.isFlushing = false;
      while (queue.hasFailed && queue.used > 0 && count < into.length) queue.retire(Status.Flushed, into[count++]);
      if (queue.hasFailed && queue.used > 0) this.addToFlush(queue);
    }
    return count;
  }
}

export class QpDriver implements ProviderQp {
  readonly attach = refuse('multicast');
  readonly detach = this.attach;
  readonly query: () => QpAttributes = refuse('querying of queue pairs');
  readonly number: number;
  readonly capacity: QpCapacity;
  readonly sends: SendQueue;
  readonly receives: ReceiveQueue;
  private readonly doorbells = new Int32Array(DoorbellWord.End);
  private readonly device: ManaQp;
  private readonly sendCq: CqDriver;
  private readonly receiveCq: CqDriver;

  constructor(
    private readonly host: NicHost,
    pd: ProtectionDomain,
    request: QpRequest,
  ) {
    const { maxSend, maxReceive, maxSendSge, maxReceiveSge } = request.capacity;
    const sends = new SendQueue(maxSend, maxSendSge);
    const receives = new ReceiveQueue(maxReceive, maxReceiveSge);
    this.sends = sends;
    this.receives = receives;
    this.sendCq = request.sendCq as CqDriver;
    this.receiveCq = request.receiveCq as CqDriver;
    this.device = new ManaQp(
      host.nic,
      { ...request, pd, sendCq: this.sendCq.device, receiveCq: this.receiveCq.device },
      { sends: sends.queue, reads: sends.reads, receives: receives.queue },
    );
    this.device.useDoorbells(this.doorbells);
    this.number = this.device.qp.number;
    this.capacity = this.device.capacity;
    sends.numbers.mtu = this.device.qp.attributes.mtu;
    sends.qpn = this.number;
    receives.qpn = this.number;
    this.sendCq.queues.set(this.number | Tail.IsSend, sends);
    this.receiveCq.queues.set(this.number, receives);
  }

  get state(): QpState {
    return this.device.qp.attributes.state;
  }

  modify(changes: QpChanges): void {
    const { qp } = this.device;
    const from = this.state;
    qp.modify(changes);
    if (from === 'sqe' && this.state === 'rts') this.sends.recover();
    if (changes.state === 'reset') this.forgetAll();
    if (changes.sendPsn !== undefined) this.sends.startAt(qp.attributes.sendPsn);
    this.sends.numbers.mtu = qp.attributes.mtu;
    this.host.transmit();
  }

  pushSend(work: SendWork): boolean {
    return this.sends.push(work);
  }

  ringSend(): void {
    this.sends.ring(this.doorbells);
    if (this.sends.hasFailed) this.sendCq.flushSoon(this.sends);
    this.wake();
  }

  pushReceive(work: ReceiveWork): boolean {
    return this.receives.push(work);
  }

  ringReceive(): void {
    this.receives.ring(this.doorbells);
    if (this.receives.hasFailed) this.receiveCq.flushSoon(this.receives);
    if (this.state === 'error') this.wake();
  }

  destroy(): void {
    this.device.destroy();
    this.forgetAll();
    this.sendCq.queues.delete(this.number | Tail.IsSend);
    this.receiveCq.queues.delete(this.number);
    this.host.transmit();
  }

  private forgetAll(): void {
    this.sends.reset();
    this.receives.reset();
    this.sendCq.dropEntriesOf(this.sends);
    this.receiveCq.dropEntriesOf(this.receives);
  }

  private wake(): void {
    this.device.qp.wake();
    this.host.transmit();
  }
}

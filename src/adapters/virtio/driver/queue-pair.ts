/** Queue pairs and shared receive queues. A request keeps its entry until the device gives the buffer back. */
import { ALL_ATTRIBUTES, decodeAttributes } from '../../../model/attribute-mask.js';
import {
  QP_STATES,
  type QpAttributes,
  type QpCapacity,
  type QpChanges,
  type QpState,
} from '../../../model/attributes.js';
import { type EventListener, SendFlag } from '../../../model/codes.js';
import { checkChoice, checkRange } from '../../../model/errors.js';
import type { Gid } from '../../../model/gid.js';
import { ATOMIC_BYTES } from '../../../model/operations.js';
import type { ProviderQp, ProviderSrq, QpRequest } from '../../../model/provider.js';
import type { ReceiveWork, SendWork } from '../../../model/work.js';
import { checkQpCapacity, checkSrqSize } from '../../../nic/queues/capacity.js';
import { writeReceive, writeSend } from '../entries.js';
import { decodePath, decodeText, encodeAttributes } from '../fields.js';
import { ElementAt, QP_TYPE_CODES, ReceiveAt, receiveQueueOf, SendAt, SrqMask, sendQueueOf, wrap } from '../layout.js';
import type { CqDriver } from './completion-queue.js';
import type { VirtioDriver } from './driver.js';
import type { DriverQueue } from './virtqueue.js';

function openReceives({ bus }: VirtioDriver, number: number, maxSge: number): DriverQueue {
  const queue = bus.queue(receiveQueueOf(number));
  queue.layOut(ReceiveAt.End + maxSge * ElementAt.End, 0);
  return queue;
}

function pushReceive(queue: DriverQueue, size: number, number: number, work: ReceiveWork): boolean {
  if (queue.outstanding >= size) return false;
  queue.offerEntry(writeReceive(queue.entries.view, queue.entryAt(queue.offered), number, work));
  return true;
}

export class SrqDriver implements ProviderSrq {
  readonly handle: number;
  private readonly queue: DriverQueue;

  constructor(
    private readonly driver: VirtioDriver,
    pdn: number,
    public size: number,
    private readonly maxSge: number,
    readonly onEvent: EventListener,
  ) {
    this.checkSize(size);
    this.handle = driver.control.call('CREATE_SRQ', { pdn, max_wr: size, max_sge: maxSge }).srq_handle;
    this.queue = openReceives(driver, this.handle, maxSge);
    driver.srqs.set(this.handle, this);
  }

  get limit(): number {
    return this.driver.control.call('QUERY_SRQ', { srq_handle: this.handle }).srq_limit;
  }

  setLimit(limit: number): void {
    const srq_limit = checkRange('the limit', limit, 0, this.size);
    this.driver.control.call('MODIFY_SRQ', { srq_handle: this.handle, attr_mask: SrqMask.Limit, srq_limit });
  }

  resize(size: number): void {
    this.checkSize(size);
    this.driver.control.call('MODIFY_SRQ', { srq_handle: this.handle, attr_mask: SrqMask.Size, max_wr: size });
    this.size = size;
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.queue, this.size, this.handle, work);
  }

  ringReceive(): void {
    this.queue.publish();
  }

  destroy(): void {
    this.driver.control.release('DESTROY_SRQ', { srq_handle: this.handle });
    this.driver.srqs.delete(this.handle);
  }

  private checkSize(size: number): void {
    checkRange('the size of a shared receive queue', size, 1, this.driver.limits.maxQueueSize);
    checkSrqSize(size, this.maxSge);
  }
}

export class QpDriver implements ProviderQp {
  readonly number: number;
  readonly capacity: QpCapacity;
  private readonly sends: DriverQueue;
  private readonly receives: DriverQueue | undefined;
  /** Unknown after the device has said that it changed. */
  private knownState: QpState | undefined = 'reset';
  private knownCause: string | undefined = undefined;
  private failures = 0;
  private readonly groups = new Map<string, Gid>();

  constructor(
    private readonly driver: VirtioDriver,
    pdn: number,
    readonly request: QpRequest,
  ) {
    const srq = request.srq as SrqDriver | undefined;
    const capacity = srq ? { ...request.capacity, maxReceive: 0, maxReceiveSge: 0 } : request.capacity;
    checkRange('maxSend', capacity.maxSend, 0, driver.limits.maxQueueSize);
    checkRange('maxReceive', capacity.maxReceive, 0, driver.limits.maxQueueSize);
    checkQpCapacity(capacity);
    this.capacity = capacity;
    this.number = driver.control.call('CREATE_QP_EX', {
      pdn,
      qp_type: QP_TYPE_CODES[request.type],
      send_cqn: (request.sendCq as CqDriver).cqn,
      recv_cqn: (request.receiveCq as CqDriver).cqn,
      is_srq: srq ? 1 : 0,
      srq_handle: srq?.handle,
      max_send_wr: capacity.maxSend,
      max_recv_wr: capacity.maxReceive,
      max_send_sge: capacity.maxSendSge,
      max_recv_sge: capacity.maxReceiveSge,
      max_inline_data: capacity.maxInline,
    }).qpn;
    this.sends = driver.bus.queue(sendQueueOf(this.number));
    this.sends.layOut(SendAt.End + Math.max(capacity.maxSendSge * ElementAt.End, capacity.maxInline, ATOMIC_BYTES), 0);
    this.receives = srq ? undefined : openReceives(driver, this.number, capacity.maxReceiveSge);
    driver.qps.set(this.number, this);
  }

  get state(): QpState {
    const { control } = this.driver;
    control.collect();
    return control.isGone ? 'error' : (this.knownState ?? this.query().state);
  }

  get cause(): string | undefined {
    const { control } = this.driver;
    if (control.isGone) return 'the virtio device has gone';
    control.collect();
    this.knownCause ??= decodeText(control.call('QUERY_QP_CAUSE', { qpn: this.number }).text);
    return this.knownCause || undefined;
  }

  modify(changes: QpChanges): void {
    for (const name of ['state', 'currentState'] as const)
      if (name in changes) checkChoice(name, changes[name], QP_STATES);
    const { mask, ...attr } = encodeAttributes(changes);
    const before = this.state;
    // An event during the command leaves the state unknown, as it should.
    this.knownState = changes.state ?? before;
    this.knownCause = undefined;
    try {
      this.driver.control.call('MODIFY_QP', { qpn: this.number, attr_mask: mask, attr });
    } catch (error) {
      this.knownState = undefined;
      throw error;
    }
  }

  query(): QpAttributes {
    const failures = this.failures;
    const fields = this.driver.control.call('QUERY_QP', { qpn: this.number, attr_mask: ALL_ATTRIBUTES });
    const readPath = () => (fields.ah_attr.port_num === 0 ? undefined : decodePath(fields.ah_attr));
    const { currentState: _same, ...attributes } = decodeAttributes(ALL_ATTRIBUTES, fields, readPath);
    if (failures === this.failures) this.knownState = attributes.state;
    return attributes as QpAttributes;
  }

  pushSend(work: SendWork, inline: readonly Uint8Array[]): boolean {
    const { sends } = this;
    if (sends.outstanding >= this.capacity.maxSend) return false;
    const at = sends.entryAt(sends.offered);
    if (work.flags & SendFlag.Inline) {
      for (let part = 0, done = 0; done < work.length; done += inline[part++].length) {
        sends.entries.bytes.set(inline[part], at + SendAt.End + done);
      }
    }
    sends.offerEntry(writeSend(sends.entries.view, at, this.number, this.request.type === 'ud', work));
    return true;
  }

  ringSend(): void {
    if (this.driver.control.isGone) this.flush();
    else this.sends.publish();
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.receives as DriverQueue, this.capacity.maxReceive, this.number, work);
  }

  ringReceive(): void {
    if (this.driver.control.isGone) this.flush();
    else this.receives?.publish();
  }

  attach(group: Gid): void {
    this.driver.control.call('ATTACH_MCAST', { qpn: this.number, gid: group.bytes });
    this.groups.set(group.toString(), group);
  }

  detach(group: Gid): void {
    this.driver.control.release('DETACH_MCAST', { qpn: this.number, gid: group.bytes });
    this.groups.delete(group.toString());
  }

  destroy(): void {
    for (const group of this.groups.values()) this.detach(group);
    this.driver.control.release('DESTROY_QP', { qpn: this.number });
    this.driver.qps.delete(this.number);
  }

  onFailed(): void {
    this.failures++;
    this.knownState = undefined;
    this.knownCause = undefined;
  }

  /** Flushes the posted requests once the device has gone, as the error state would. */
  flush(): void {
    this.flushQueue(this.sends, this.request.sendCq as CqDriver, SendAt.Id);
    if (this.receives) this.flushQueue(this.receives, this.request.receiveCq as CqDriver, ReceiveAt.Id);
  }

  private flushQueue(queue: DriverQueue, cq: CqDriver, idAt: number): void {
    for (let index = queue.usedIndex; index !== queue.offered; index = wrap(index + 1)) {
      cq.flush(this.number, queue.entries.view, queue.entryAt(index) + idAt);
    }
    queue.offered = queue.usedIndex;
  }
}

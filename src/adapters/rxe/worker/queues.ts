/** The program's ends of the rings. Posting and polling make no call to the NIC's thread. */

import {
  QP_STATES,
  type QpAttributes,
  type QpCapacity,
  type QpChanges,
  type QpState,
} from '../../../model/attributes.js';
import type { EventListener, EventType } from '../../../model/codes.js';
import type { Gid } from '../../../model/gid.js';
import type { ProviderCq, ProviderQp, ProviderSrq, QpRequest } from '../../../model/provider.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../../model/work.js';
import { stepRunning } from '../../../providers/running.js';
import { pushReceive, pushSend, takeCompletions } from '../driver-rings.js';
import { RingReader, RingWriter } from '../layout.js';
import type { Queue } from './objects.js';
import { type Id, QueueWord } from './protocol.js';
import { Handle, type NicThread } from './thread.js';

export class WorkerCq extends Handle<ProviderCq> implements ProviderCq {
  private readonly queue: Queue;
  private reader: RingReader;

  constructor(thread: NicThread, size: number, onNotify: () => void, onEvent: EventListener) {
    const queue = thread.call('createCq', size);
    super(thread, queue.id);
    this.queue = queue;
    this.reader = new RingReader(thread.call('ringOf', this.id));
    thread.listeners.set(this.id, (type: EventType | undefined) => (type ? onEvent(type) : onNotify()));
  }

  get size(): number {
    return this.reader.ring.mask;
  }

  poll(into: readonly WorkCompletion[]): number {
    this.thread.takeNotices();
    const count = takeCompletions(this.reader, into);
    if (count === 0) stepRunning();
    return count;
  }

  /** The doorbell makes up for its delay with a notice for any completion, which only the usual arming allows. */
  arm(solicitedOnly: boolean): void {
    if (solicitedOnly) this.use('arm', true);
    else this.thread.ring(this.queue);
  }

  resize(size: number): void {
    this.thread.call('use', this.id, 'resize', [size]);
    this.reader = new RingReader(this.thread.call('ringOf', this.id));
  }
}

export class WorkerSrq extends Handle<ProviderSrq> implements ProviderSrq {
  private writer = new RingWriter(this.thread.call('ringOf', this.id));

  constructor(thread: NicThread, id: Id, onEvent: EventListener) {
    super(thread, id);
    thread.listeners.set(id, onEvent);
  }

  get size(): number {
    return this.writer.ring.mask;
  }

  get limit(): number {
    return this.use('limit');
  }

  setLimit(limit: number): void {
    this.use('setLimit', limit);
  }

  resize(size: number): void {
    this.thread.call('use', this.id, 'resize', [size]);
    this.writer = new RingWriter(this.thread.call('ringOf', this.id));
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.writer, work);
  }

  ringReceive(): void {
    this.writer.publish();
  }
}

export class WorkerQp extends Handle<ProviderQp> implements ProviderQp {
  readonly number: number;
  readonly capacity: QpCapacity;
  private readonly queue: Queue;
  private readonly isDatagram: boolean;
  private readonly sends: RingWriter;
  private readonly receives: RingWriter | undefined;

  constructor(thread: NicThread, pd: Id, { type, capacity, sendCq, receiveCq, srq, onEvent }: QpRequest) {
    const facts = thread.call('createQp', pd, {
      type,
      capacity,
      sendCq: (sendCq as WorkerCq).id,
      receiveCq: (receiveCq as WorkerCq).id,
      srq: (srq as WorkerSrq | undefined)?.id,
    });
    super(thread, facts.id);
    this.number = facts.number;
    this.capacity = facts.capacity;
    this.queue = facts;
    this.isDatagram = type === 'ud';
    this.sends = new RingWriter(facts.sends);
    this.receives = facts.receives && new RingWriter(facts.receives);
    thread.listeners.set(this.id, onEvent);
  }

  get state(): QpState {
    return QP_STATES[Atomics.load(this.queue.words, QueueWord.State)];
  }

  modify(changes: QpChanges): void {
    this.use('modify', changes);
  }

  query(): QpAttributes {
    return this.use('query');
  }

  pushSend(work: SendWork, inline: readonly Uint8Array[]): boolean {
    return pushSend(this.sends, this.isDatagram, work, inline);
  }

  ringSend(): void {
    this.sends.publish();
    this.thread.ring(this.queue);
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.receives as RingWriter, work);
  }

  ringReceive(): void {
    this.receives?.publish();
    if (this.state === 'error') this.thread.ring(this.queue);
  }

  attach(group: Gid): void {
    this.use('attach', group);
  }

  detach(group: Gid): void {
    this.use('detach', group);
  }
}

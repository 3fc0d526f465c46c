/** The device side of MANA: the NIC's objects, each with the GDMA queues that a driver has made for it. */
import type { QpCapacity, QpState } from '../../model/attributes.js';
import { CompletionFlag, CompletionOpcode, type EventListener, Status } from '../../model/codes.js';
import { checkRange, VerbsError } from '../../model/errors.js';
import { type DeviceLimits, LIMITS } from '../../model/limits.js';
import type { RingDump } from '../../model/ring-dump.js';
import type { Nic } from '../../nic/nic.js';
import { checkQpCapacity } from '../../nic/queues/capacity.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QpRequest } from '../../nic/queues/qp-request.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Run } from '../../nic/run.js';
import type { CompletionSink, DeviceCompletion } from '../../nic/seam.js';
import { dumpCompletions } from './dump.js';
import { CqeAt, CqeType, DoorbellWord, ERROR_CODES, ownerOf, QPN_ALIGNMENT, type Queue, Tail } from './layout.js';
import { QueueReader, ReceiveReader, SendReader } from './sources.js';

export const MANA_LIMITS: DeviceLimits = Object.freeze({
  ...LIMITS,
  // A driver rounds the size up to a power of two.
  maxCqSize: 2 ** 19,
  maxWindow: 0,
  maxSrq: 0,
  maxAddressHandle: 0,
  maxMulticastGroup: 0,
  maxMulticastAttach: 0,
  maxInline: 0,
});

export const unsupportedByMana = (what: string): VerbsError => new VerbsError('EOPNOTSUPP', `MANA has no ${what}`);

/** These two checks come before any queue is made. */
export function checkManaCq(size: number): void {
  checkRange('the size of a completion queue', size, 1, MANA_LIMITS.maxCqSize);
}

export function checkManaQp({ type, capacity }: Pick<ManaQpRequest, 'type' | 'capacity'>): void {
  if (type === 'ud') throw unsupportedByMana('UD queue pairs');
  checkRange('maxInline', capacity.maxInline, 0, MANA_LIMITS.maxInline);
  checkQpCapacity(capacity);
}

function errorCodeOf({ status, isSend }: DeviceCompletion): number {
  const row = ERROR_CODES.find(([known]) => known === status) ?? ERROR_CODES[0];
  return row[isSend ? 1 : 2];
}

function receiveTypeOf({ opcode, flags }: DeviceCompletion): CqeType {
  if (opcode === CompletionOpcode.ReceiveWrite) return CqeType.WriteWithImmediate;
  return flags & CompletionFlag.Immediate ? CqeType.SendWithImmediate : CqeType.Send;
}

const tailOf = (qpn: number, isSend: boolean): number => qpn | (isSend ? Tail.IsSend : 0);

/** The device's end of a completion queue. */
export class CompletionWriter implements CompletionSink {
  readonly entries: number;
  /** How many entries the device has written, wrapping at 32 bits. */
  written = 0;
  /** How many the driver has read, if it says so. The stock one does not, and finds an overrun by the owner bits. */
  consumed: number | undefined = undefined;
  /** The numbers of the UC queue pairs whose requests complete here. */
  readonly unreliable = new Set<number>();
  published = 0;
  onProgress: (() => void) | undefined = undefined;
  /** The work queues that have had their one error entry, by the tails of their entries. */
  private readonly failed = new Set<number>();

  constructor(readonly queue: Queue) {
    this.entries = queue.size / CqeAt.End;
  }

  get blindCapacity(): number | undefined {
    return this.consumed === undefined ? this.entries : undefined;
  }

  hasRoom(): boolean {
    return this.consumed === undefined || ((this.written - this.consumed) | 0) !== this.entries;
  }

  hasFailed(qpn: number, isSend: boolean): boolean {
    return this.failed.size > 0 && this.failed.has(tailOf(qpn, isSend));
  }

  write(completion: DeviceCompletion): boolean {
    const { view } = this.queue;
    const { id, isSend } = completion;
    const tail = tailOf(completion.qpn, isSend);
    if (this.hasFailed(completion.qpn, isSend)) return true;
    if (!this.hasRoom()) return false;
    const at = this.offsetOf(this.written);
    for (let word = 0; word <= CqeAt.Position; word += 4) view.setInt32(at + word, 0);
    if (completion.status !== Status.Success) {
      this.failed.add(tail);
      view.setInt32(at + CqeAt.Type, CqeType.Error | (errorCodeOf(completion) << 8), true);
      if (isSend) view.setInt32(at + CqeAt.Psn, id.low, true);
    } else if (isSend) {
      view.setInt32(at + CqeAt.Type, this.unreliable.has(completion.qpn) ? CqeType.Sent : CqeType.Acknowledged, true);
      view.setInt32(at + CqeAt.Ssn, id.high, true);
      view.setInt32(at + CqeAt.Psn, completion.lastPsn, true);
    } else {
      view.setInt32(at + CqeAt.Type, receiveTypeOf(completion), true);
      view.setInt32(at + CqeAt.Length, completion.length, true);
      view.setInt32(at + CqeAt.Psn, completion.lastPsn, true);
      view.setInt32(at + CqeAt.Immediate, completion.immediate, true);
      view.setInt32(at + CqeAt.Position, id.low, true);
    }
    view.setInt32(at + CqeAt.Tail, tail | (ownerOf(this.written, this.entries) << Tail.OwnerShift), true);
    this.written = (this.written + 1) | 0;
    return true;
  }

  publish(): void {
    const { queue, entries, written } = this;
    const count = Math.min((written - this.published) | 0, entries);
    if (count === 0) return;
    const first = (written - count) | 0;
    const lapBefore = ownerOf(first - entries, entries) << (Tail.OwnerShift - 24);
    queue.publish(this.offsetOf(first), count * CqeAt.End, CqeAt.End, lapBefore);
    this.published = written;
    this.onProgress?.();
  }

  /** Where the driver does not say what it has read, this shows the newest entry. */
  dump(): RingDump {
    const { written } = this;
    return dumpCompletions(this.queue, written, this.consumed ?? (written === 0 ? 0 : written - 1));
  }

  offsetOf(index: number): number {
    return (index & (this.entries - 1)) * CqeAt.End;
  }

  forgetFailure(qpn: number, isSend: boolean): void {
    this.failed.delete(tailOf(qpn, isSend));
  }
}

export class ManaCq extends CompletionWriter {
  readonly cq: CompletionQueue;

  constructor(nic: Nic, run: Run, queue: Queue, onNotify: () => void, onEvent: EventListener) {
    super(queue);
    nic.admit(run, 'create_cq');
    this.cq = nic.createCq({ run, sink: this, onNotify, onEvent });
  }

  destroy(): void {
    this.cq.destroy();
  }
}

/** The queues that a driver posts to. RC's responder send queue and UC's memory management queue stay empty. */
export interface WorkQueues {
  readonly sends: Queue;
  readonly reads?: Queue;
  readonly receives: Queue;
}

export interface ManaQpRequest extends Pick<QpRequest, 'type' | 'pd' | 'onEvent' | 'onStateChange'> {
  readonly sendCq: ManaCq;
  readonly receiveCq: ManaCq;
  readonly capacity: QpCapacity;
}

export class ManaQp {
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends: SendReader;
  readonly receives: ReceiveReader;

  constructor(
    nic: Nic,
    readonly request: ManaQpRequest,
    queues: WorkQueues,
  ) {
    nic.admit(request.pd.run, 'create_qp');
    const doorbells = new Int32Array(DoorbellWord.End);
    const reads = queues.reads && new QueueReader(queues.reads, doorbells, DoorbellWord.Reads);
    this.sends = new SendReader(queues.sends, doorbells, DoorbellWord.Sends, reads);
    this.receives = new ReceiveReader(queues.receives, doorbells, DoorbellWord.Receives);
    this.capacity = request.capacity;
    this.qp = nic.createQp({
      ...request,
      sendCq: request.sendCq.cq,
      receiveCq: request.receiveCq.cq,
      sends: this.sends,
      receives: this.receives,
      // The driver marks each request itself.
      signalAll: false,
      qpnAlignment: QPN_ALIGNMENT,
      onStateChange: (state) => this.onStateChange(state),
    });
    this.sends.attributes = this.qp.attributes;
    if (request.type === 'uc') request.sendCq.unreliable.add(this.qp.number);
  }

  /** From now on the queue pair reads its doorbells from these words. */
  useDoorbells(doorbells: Int32Array): void {
    doorbells.fill(0);
    for (const reader of [this.sends, this.sends.reads, this.receives]) if (reader) reader.doorbells = doorbells;
  }

  destroy(): void {
    this.qp.destroy();
    this.request.sendCq.unreliable.delete(this.qp.number);
    this.forgetFailures();
  }

  private onStateChange(state: QpState): void {
    if (state === 'reset' || state === 'rts') this.forgetFailures();
    this.request.onStateChange?.(state);
  }

  private forgetFailures(): void {
    this.request.sendCq.forgetFailure(this.qp.number, true);
    this.request.receiveCq.forgetFailure(this.qp.number, false);
  }
}

/** The device side of EFA: the NIC's objects, each with the rings that the device has made for it. */

import type { QpCapacity } from '../../model/attributes.js';
import { CompletionOpcode, type EventListener, Status } from '../../model/codes.js';
import { Counter, type Counters } from '../../model/counters.js';
import { checkChoice, checkPowerOfTwo, checkRange } from '../../model/errors.js';
import { FIRST_QPN, type Nic } from '../../nic/nic.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QpRequest } from '../../nic/queues/qp-request.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Run } from '../../nic/run.js';
import type { DeviceCompletion } from '../../nic/seam.js';
import type { AddressHandleNumbers } from './address-handles.js';
import { CompletionRing } from './completion-ring.js';
import {
  ARM,
  CqeAt,
  INLINE_BYTES,
  NO_ADDRESS_HANDLE,
  PageWord,
  Queue,
  type QueueShape,
  queueBytes,
  RECEIVE_BUFFERS,
  ReceiveAt,
  SEND_BUFFERS,
  SEQUENCE_MASK,
  SEQUENCE_SHIFT,
  SendAt,
  WIDE_INLINE_BYTES,
} from './layout.js';
import { ReceiveRing } from './receive-ring.js';
import { SendRing } from './send-ring.js';

/** libefa and libfabric find a queue pair by the low bits of its number: as many as `max_qp` needs. */
const LAST_QPN = 0x3fff;

export const EFA_LIMITS = {
  maxQp: LAST_QPN - FIRST_QPN + 1,
  maxCqSize: 2 ** 19,
  leastSends: 16,
  maxSends: 4096,
  sendRingBytes: 4096 * SendAt.End,
  /** Descriptors, of which a receive has one for each buffer. */
  maxReceives: 32_768,
} as const;

export interface QueueMemory {
  allocate(bytes: number): ArrayBuffer;
  free(range: ArrayBufferLike): void;
}

function count(counters: Counters, { opcode, status, length }: DeviceCompletion): void {
  const isDone = status === Status.Success;
  if (opcode === CompletionOpcode.Read) {
    counters[isDone ? Counter.ReadRequests : Counter.ReadErrors]++;
    if (isDone) counters[Counter.ReadBytes] += length;
  } else if (opcode === CompletionOpcode.Write) {
    counters[isDone ? Counter.WriteRequests : Counter.WriteErrors]++;
    if (isDone) counters[Counter.WriteBytes] += length;
  } else if (isDone && opcode === CompletionOpcode.Send) {
    counters[Counter.SendRequests]++;
    counters[Counter.SendBytes] += length;
  } else if (isDone && opcode === CompletionOpcode.Receive) {
    counters[Counter.ReceiveBytes] += length;
  }
}

export interface EfaCqRequest extends QueueShape {
  readonly run: Run;
  /** Absent if it has no channel. */
  readonly onNotify: (() => void) | undefined;
  readonly onEvent: EventListener;
  readonly onPublish: () => void;
}

export class EfaCq extends CompletionRing {
  readonly cq: CompletionQueue;
  private isArmed = false;
  /** The driver numbers its armings, and goes on to the next number once it has read the event. */
  private answeredSequence = -1;
  private armedSequence = 0;

  static create(nic: Nic, memory: QueueMemory, request: EfaCqRequest): EfaCq {
    checkPowerOfTwo('the size of a completion queue', request.entries, 1, EFA_LIMITS.maxCqSize);
    checkChoice('the size of a completion', request.entryBytes, [CqeAt.End, CqeAt.WideEnd]);
    nic.admit(request.run, 'create_cq');
    return new EfaCq(nic, memory, request);
  }

  private constructor(
    private readonly nic: Nic,
    private readonly memory: QueueMemory,
    private readonly request: EfaCqRequest,
  ) {
    super(new Queue(memory.allocate(queueBytes(request, false)), request));
    // The queue sends its events itself, since an arming also counts entries that were written before it.
    this.cq = nic.createCq({ run: request.run, sink: this, onNotify: () => {}, onEvent: request.onEvent });
  }

  /** The doorbell may lag by any number, since a poll that drains the queue does not ring it. So no overrun can be seen. */
  get blindCapacity(): number {
    return this.queue.entries;
  }

  override write(completion: DeviceCompletion): boolean {
    count(this.nic.counters, completion);
    return super.write(completion);
  }

  override publish(): void {
    this.request.onPublish();
    if (this.isArmed) this.notify();
    else this.lookForArming();
  }

  /** For a program that rings the doorbell itself. */
  lookForArming(): void {
    if (this.queue.words[PageWord.Doorbell] & ARM) this.arm();
  }

  arm(): void {
    const sequence = (this.queue.words[PageWord.Doorbell] >> SEQUENCE_SHIFT) & SEQUENCE_MASK;
    if (sequence === this.answeredSequence || !this.request.onNotify) return;
    this.isArmed = true;
    this.armedSequence = sequence;
    if (this.unread > 0) this.notify();
  }

  destroy(): void {
    this.cq.destroy();
    this.memory.free(this.queue.bytes.buffer);
  }

  private notify(): void {
    this.isArmed = false;
    this.answeredSequence = this.armedSequence;
    this.request.onNotify?.();
  }
}

export interface EfaQpRequest
  extends Pick<QpRequest, 'type' | 'pd' | 'hasUnsolicitedWrites' | 'onEvent' | 'onStateChange'> {
  readonly sendCq: EfaCq;
  readonly receiveCq: EfaCq;
  readonly capacity: QpCapacity;
  readonly sendRingBytes: number;
  readonly receiveRingBytes: number;
  readonly handles: AddressHandleNumbers;
}

function shapesOf({
  capacity,
  sendRingBytes,
  receiveRingBytes,
}: EfaQpRequest): [sends: QueueShape, receives: QueueShape] {
  const { maxSend, maxReceive } = capacity;
  checkPowerOfTwo('max_send_wr', maxSend, 1, EFA_LIMITS.maxSends);
  checkRange('the size of the send ring', sendRingBytes, 1, EFA_LIMITS.sendRingBytes);
  const entryBytes = checkChoice('the size of a send entry', sendRingBytes / maxSend, [SendAt.End, SendAt.WideEnd]);
  checkRange('max_send_sge', capacity.maxSendSge, 0, SEND_BUFFERS);
  checkRange('max_recv_sge', capacity.maxReceiveSge, 0, RECEIVE_BUFFERS);
  checkRange('max_inline_data', capacity.maxInline, 0, entryBytes === SendAt.End ? INLINE_BYTES : WIDE_INLINE_BYTES);
  // For no receives, the size that libefa gives is an accident of its rounding.
  const descriptors =
    checkRange('max_recv_wr', maxReceive, 0, EFA_LIMITS.maxReceives) === 0 ? 1 : receiveRingBytes / ReceiveAt.End;
  checkPowerOfTwo('the number of receive descriptors', descriptors, 1, EFA_LIMITS.maxReceives);
  return [
    { entries: maxSend, entryBytes },
    { entries: descriptors, entryBytes: ReceiveAt.End },
  ];
}

export class EfaQp {
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends: SendRing;
  readonly receives: ReceiveRing;
  /** Its program has posted in a way that wakes the device. */
  isAnnounced = false;

  constructor(
    nic: Nic,
    private readonly memory: QueueMemory,
    readonly request: EfaQpRequest,
  ) {
    const { handles, sendCq, receiveCq } = request;
    const [sends, receives] = shapesOf(request);
    nic.admit(request.pd.run, 'create_qp');
    const qpn = nic.findLowQpn(LAST_QPN);
    this.capacity = request.capacity;
    this.sends = new SendRing(new Queue(memory.allocate(queueBytes(sends, true)), sends), handles);
    try {
      this.receives = new ReceiveRing(new Queue(memory.allocate(queueBytes(receives, false)), receives));
    } catch (error) {
      memory.free(this.sends.queue.bytes.buffer);
      throw error;
    }
    this.qp = nic.createQp({
      ...request,
      qpn,
      sendCq: sendCq.cq,
      receiveCq: receiveCq.cq,
      sends: this.sends,
      receives: this.receives,
      signalAll: true,
      knowsPeer: (address) => handles.numberOf(address) !== NO_ADDRESS_HANDLE,
    });
    receiveCq.handlesOf.set(qpn, handles);
  }

  destroy(): void {
    this.qp.destroy();
    this.request.receiveCq.handlesOf.delete(this.qp.number);
    for (const { queue } of [this.sends, this.receives]) this.memory.free(queue.bytes.buffer);
  }
}

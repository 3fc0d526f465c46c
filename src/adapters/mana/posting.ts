/**
 * The driver's work queues. An entry has no room for the caller's id, so each queue has a shadow that remembers it, and
 * a completion names a PSN or a position instead.
 */
import { CompletionFlag, CompletionOpcode, Opcode, SendFlag, Status } from '../../model/codes.js';
import { invalid } from '../../model/errors.js';
import { operationOf } from '../../model/operations.js';
import type { ReceiveWork, ScatterList, SendWork, Word64, WorkCompletion } from '../../model/work.js';
import { PSN_MASK, type Psn, packetCount, psnAdd, psnDistance } from '../../wire/psn.js';
import { unsupportedByMana } from './device.js';
import { bytesOfSend, Numbering, SEND_TYPES, writeReceive, writeSend } from './entries.js';
import {
  CqeAt,
  CqeType,
  DoorbellWord,
  Queue,
  queueBytes,
  ROLLBACK_TAG,
  RollbackAt,
  receiveBytes,
  sendBytes,
  UNIT_BYTES,
} from './layout.js';

const enum Shadow {
  IdHigh,
  IdLow,
  Opcode,
  Length,
  IsSignaled,
  /** It is the last one posted before its queue pair recovered from a failure. */
  EndsFailure,
  LastPsn,
  /** The position behind the entry. */
  End,
  Words,
}

/** PSNs can be compared only within half their range. */
const MOST_PSNS_POSTED = 2 ** 23;

/** Every queue has room for `capacity` of the largest entries, so only the shadow can be full. */
export abstract class WorkQueue {
  qpn = 0;
  /** The device has reported an error, and reports nothing more. */
  hasFailed = false;
  /** It is on its completion queue's list of queues to flush. */
  isFlushing = false;
  /** How many requests are posted and not completed. */
  used = 0;
  protected position = 0;
  protected readonly shadows: Int32Array;
  /** Index in `shadows`. */
  protected oldest = 0;

  constructor(
    readonly queue: Queue,
    readonly capacity: number,
    private readonly maxSge: number,
  ) {
    this.shadows = new Int32Array(capacity * Shadow.Words);
  }

  /** Completes the request that the entry at `at` is about. */
  abstract complete(view: DataView, at: number, status: Status, into: WorkCompletion): void;

  /** Completes the oldest request. */
  retire(status: Status, into: WorkCompletion): void {
    const { shadows, oldest } = this;
    into.id.set(shadows[oldest + Shadow.IdHigh], shadows[oldest + Shadow.IdLow]);
    into.status = status;
    into.qpn = this.qpn;
    into.opcode = shadows[oldest + Shadow.Opcode];
    into.length = shadows[oldest + Shadow.Length];
    into.flags = 0;
    into.immediate = 0;
    into.sourceQpn = 0;
    if (status !== Status.Success) this.hasFailed = shadows[oldest + Shadow.EndsFailure] === 0;
    this.release();
  }

  /** UC goes on after a failed send. What was posted until now is still to be flushed. */
  recover(): void {
    if (this.used === 0) this.hasFailed = false;
    else this.shadows[this.shadowAt(this.used - 1) + Shadow.EndsFailure] = 1;
  }

  reset(): void {
    this.hasFailed = false;
    this.used = 0;
    this.position = 0;
  }

  protected release(): void {
    this.oldest = this.shadowAt(1);
    this.used--;
  }

  protected hasRoomFor({ count }: ScatterList): boolean {
    if (count > this.maxSge) throw invalid(`the request has ${count} elements; the queue takes at most ${this.maxSge}`);
    return this.used < this.capacity;
  }

  /** Notes the entry that was written at `position`. Returns the index of its shadow. */
  protected remember(id: Word64, opcode: CompletionOpcode, length: number, bytes: number): number {
    const { shadows } = this;
    const at = this.shadowAt(this.used++);
    this.position = (this.position + bytes) | 0;
    shadows[at + Shadow.IdHigh] = id.high;
    shadows[at + Shadow.IdLow] = id.low;
    shadows[at + Shadow.Opcode] = opcode;
    shadows[at + Shadow.Length] = length;
    shadows[at + Shadow.EndsFailure] = 0;
    shadows[at + Shadow.End] = this.position;
    return at;
  }

  private shadowAt(age: number): number {
    return (this.oldest + age * Shadow.Words) % this.shadows.length;
  }
}

export class ReceiveQueue extends WorkQueue {
  constructor(capacity: number, maxSge: number) {
    super(new Queue(queueBytes(capacity * receiveBytes(maxSge))), capacity, maxSge);
  }

  push({ id, list }: ReceiveWork): boolean {
    if (!this.hasRoomFor(list)) return false;
    writeReceive(this.queue, this.position, list);
    this.remember(id, CompletionOpcode.Receive, 0, receiveBytes(list.count));
    return true;
  }

  ring(doorbells: Int32Array): void {
    doorbells[DoorbellWord.Receives] = this.position;
  }

  complete(view: DataView, at: number, status: Status, into: WorkCompletion): void {
    this.retire(status, into);
    if (status !== Status.Success) return;
    const type: CqeType = view.getUint8(at + CqeAt.Type);
    into.length = view.getInt32(at + CqeAt.Length, true);
    into.immediate = view.getInt32(at + CqeAt.Immediate, true);
    if (type !== CqeType.Send) into.flags = CompletionFlag.Immediate;
    if (type === CqeType.WriteWithImmediate) into.opcode = CompletionOpcode.ReceiveWrite;
  }
}

/** The requester's two queues. */
export class SendQueue extends WorkQueue {
  readonly reads: Queue;
  /** Of the next request. */
  readonly numbers = new Numbering();
  private readPosition = 0;
  /** The first PSN of the oldest request. */
  private oldestPsn: Psn = 0;

  constructor(capacity: number, maxSge: number) {
    super(new Queue(queueBytes(capacity * sendBytes(maxSge, true)), RollbackAt.End), capacity, maxSge);
    this.reads = new Queue(queueBytes(capacity * receiveBytes(maxSge)));
    this.setRollback(RollbackAt.Tag, ROLLBACK_TAG);
    this.setRollback(RollbackAt.Size, RollbackAt.End);
  }

  startAt(psn: Psn): void {
    this.numbers.psn = psn;
    this.oldestPsn = psn;
  }

  /** The whole request is checked before the first byte is written. */
  push(work: SendWork): boolean {
    const { numbers, shadows, position } = this;
    const { opcode, list } = work;
    if (SEND_TYPES[opcode] === undefined) throw unsupportedByMana('requests but sends, writes and reads');
    if (work.flags & SendFlag.Inline) throw unsupportedByMana('inline data');
    const packets = packetCount(list.length, numbers.mtu);
    if (!this.hasRoomFor(list) || ((numbers.psn - this.oldestPsn) & PSN_MASK) + packets > MOST_PSNS_POSTED)
      return false;

    if (opcode === Opcode.Read) {
      writeReceive(this.reads, this.readPosition, list, numbers.psn);
      this.readPosition = (this.readPosition + receiveBytes(list.count)) | 0;
    }
    writeSend(this.queue, position, work, numbers);
    this.setRollback(RollbackAt.Right, (position >>> 0) / UNIT_BYTES);
    const at = this.remember(work.id, operationOf(opcode).completion, list.length, bytesOfSend(work));
    shadows[at + Shadow.IsSignaled] = work.flags & SendFlag.Signaled;
    shadows[at + Shadow.LastPsn] = psnAdd(numbers.psn, packets - 1);
    numbers.psn = psnAdd(numbers.psn, packets);
    numbers.ssn = psnAdd(numbers.ssn, 1);
    return true;
  }

  ring(doorbells: Int32Array): void {
    doorbells[DoorbellWord.Reads] = this.readPosition;
    doorbells[DoorbellWord.Sends] = this.position;
  }

  /** The requests before the one that the entry names were not signalled, and have succeeded. */
  complete(view: DataView, at: number, status: Status, into: WorkCompletion): void {
    const psn = view.getInt32(at + CqeAt.Psn, true) & PSN_MASK;
    const { shadows } = this;
    if (view.getUint8(at + CqeAt.Type) === CqeType.Sent) {
      while (shadows[this.oldest + Shadow.IsSignaled] === 0) this.release();
    } else {
      while (psnDistance(shadows[this.oldest + Shadow.LastPsn], psn) > 0) this.release();
    }
    this.retire(status, into);
  }

  override reset(): void {
    super.reset();
    this.startAt(0);
    this.numbers.ssn = 1;
    this.readPosition = 0;
    this.setRollback(RollbackAt.Left, 0);
    this.setRollback(RollbackAt.Right, 0);
  }

  protected override release(): void {
    const { shadows, oldest } = this;
    this.oldestPsn = psnAdd(shadows[oldest + Shadow.LastPsn], 1);
    this.setRollback(RollbackAt.Left, (shadows[oldest + Shadow.End] >>> 0) / UNIT_BYTES);
    super.release();
  }

  private setRollback(field: RollbackAt, value: number): void {
    this.queue.view.setInt32(this.queue.size + field, value, true);
  }
}

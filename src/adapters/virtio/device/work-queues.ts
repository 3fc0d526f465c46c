/** Virtqueues as the NIC's sources of requests and its sinks of completions. */
import { constants } from 'node:os';
import type { QpCapacity } from '../../../model/attributes.js';
import { Opcode, SendFlag, Status } from '../../../model/codes.js';
import { invalid } from '../../../model/errors.js';
import { LIMITS } from '../../../model/limits.js';
import type { Remapping } from '../../../model/mapping.js';
import { ATOMIC_BYTES, Flow, operationOf } from '../../../model/operations.js';
import type { RingDump } from '../../../model/ring-dump.js';
import type { ReceiveWork, ScatterList, SendWork, WorkCompletion } from '../../../model/work.js';
import type { CompletionSink, ReceiveSource, SendSource } from '../../../nic/seam.js';
import { Arena } from '../../../os/memory.js';
import { LITTLE, readElements, readSendHeader, writeCompletion } from '../entries.js';
import { CompletionAt, ElementAt, MAX_QUEUE_SIZE, ReceiveAt, SendAt } from '../layout.js';
import { Chain } from './chain.js';
import { dumpCompletions, dumpReceives, dumpSends } from './dump.js';
import type { Virtqueue } from './virtqueue.js';

const STATUS_BYTES = 4;
const KNOWN_FLAGS = SendFlag.Fence | SendFlag.Signaled | SendFlag.Solicited | SendFlag.Inline;

const isKnown = (opcode: Opcode): boolean =>
  (opcode >= Opcode.Write && opcode <= Opcode.SendWithInvalidate) ||
  opcode === Opcode.AtomicWrite ||
  opcode === Opcode.MapRegion;

const chain = new Chain();
const entry = new Arena(SendAt.End + LIMITS.maxSge * ElementAt.End);

/** Copies the request in `chain` to `entry`, and returns its length. Of one that is too short, the rest is zero. */
function copyRequest(headerBytes: number): number {
  const length = Math.min(chain.readable.length, entry.bytes.length);
  if (length < headerBytes) entry.bytes.fill(0);
  return chain.readable.read(0, entry.address, length) ? length : 0;
}

function readList(countAt: number, start: number, end: number, maxSge: number, list: ScatterList): Status {
  const count = entry.view.getUint32(countAt, LITTLE);
  if (count > maxSge || start + count * ElementAt.End > end) return Status.LocalQpOperation;
  readElements(entry.view, start, count, list);
  return Status.Success;
}

/** A request may bring room for a status, which says whether it was well formed. The driver sees it after `retire`. */
function returnRequest(queue: Virtqueue, status: Status): void {
  entry.view.setInt32(0, status === Status.Success ? 0 : constants.errno.EINVAL, LITTLE);
  const hasStatus = chain.writable.length >= STATUS_BYTES && chain.writable.write(0, entry.address, STATUS_BYTES);
  queue.put(chain, hasStatus ? STATUS_BYTES : 0);
  queue.withhold();
}

abstract class WorkQueue {
  constructor(readonly queue: Virtqueue) {}

  retire(): void {
    this.queue.release();
  }

  publish(): void {
    this.queue.publish();
  }

  clear(): void {
    this.queue.discard(chain);
  }

  /** Gives back the driver's buffers, and leaves the virtqueue to the next object. */
  close(): void {
    this.clear();
    this.queue.onKick = undefined;
  }
}

/** What a request to map the region `mrn` gives it. */
export type MappingFinder = (mrn: number, key: number, access: number) => Remapping | undefined;

export class SendQueue extends WorkQueue implements SendSource {
  qpn = 0;
  /** Inline data waits here, in a slot for each request that can be in flight. */
  private readonly inlineData: Arena;
  private readonly slotBytes: number;
  private nextSlot = 0;

  constructor(
    queue: Virtqueue,
    private readonly capacity: QpCapacity,
    private readonly findMapping: MappingFinder,
  ) {
    super(queue);
    this.slotBytes = Math.max(ATOMIC_BYTES, capacity.maxInline);
    this.inlineData = new Arena(MAX_QUEUE_SIZE * this.slotBytes);
  }

  fetch(into: SendWork): boolean {
    if (!this.queue.take(chain)) return false;
    const length = copyRequest(SendAt.End);
    readSendHeader(entry.view, into);
    into.flags &= KNOWN_FLAGS;
    into.list.clear();
    into.length = 0;
    into.destination = undefined;
    into.mapping = undefined;
    into.status = this.readBody(length, into);
    returnRequest(this.queue, into.status);
    return true;
  }

  dump(): RingDump {
    return dumpSends(this.queue);
  }

  private readBody(length: number, work: SendWork): Status {
    const { view } = entry;
    if (length < SendAt.End || view.getInt32(SendAt.Qpn, LITTLE) !== this.qpn || !isKnown(work.opcode)) {
      return Status.LocalQpOperation;
    }
    if (work.opcode === Opcode.MapRegion) {
      const access = view.getInt32(SendAt.MapAccess, LITTLE);
      work.mapping = this.findMapping(
        view.getUint32(SendAt.MapRegion, LITTLE),
        view.getInt32(SendAt.MapKey, LITTLE),
        access,
      );
    }
    if (operationOf(work.opcode).flow === Flow.Local) return Status.Success;
    if (work.opcode === Opcode.AtomicWrite) work.flags |= SendFlag.Inline;
    if (work.flags & SendFlag.Inline) return this.readInline(view.getUint32(SendAt.Count, LITTLE), work);
    const status = readList(SendAt.Count, SendAt.End, length, this.capacity.maxSendSge, work.list);
    work.length = work.list.length;
    return status;
  }

  private readInline(length: number, work: SendWork): Status {
    if (length > (work.opcode === Opcode.AtomicWrite ? ATOMIC_BYTES : this.capacity.maxInline))
      return Status.LocalLength;
    const slot = this.inlineData.address + this.slotBytes * this.nextSlot;
    this.nextSlot = (this.nextSlot + 1) % MAX_QUEUE_SIZE;
    work.length = length;
    work.inlineAddress.setNumber(slot);
    return chain.readable.read(SendAt.End, slot, length) ? Status.Success : Status.LocalQpOperation;
  }
}

export class ReceiveQueue extends WorkQueue implements ReceiveSource {
  /** The QPN, or the handle of the shared receive queue. */
  number = 0;

  constructor(
    queue: Virtqueue,
    readonly maxSge: number,
  ) {
    super(queue);
  }

  get unread(): number {
    return this.queue.unread;
  }

  take(into: ReceiveWork): boolean {
    if (!this.queue.take(chain)) return false;
    const length = copyRequest(ReceiveAt.End);
    into.id.read(entry.view, ReceiveAt.Id, LITTLE);
    into.list.clear();
    into.status =
      entry.view.getInt32(ReceiveAt.Qpn, LITTLE) === this.number
        ? readList(ReceiveAt.Count, ReceiveAt.End, length, this.maxSge, into.list)
        : Status.LocalQpOperation;
    returnRequest(this.queue, into.status);
    return true;
  }

  dump(): RingDump {
    return dumpReceives(this.queue);
  }
}

/** Completions pass through a ring of our own, where up to `size` of them can wait for the driver's buffers. */
export class CompletionBuffers extends WorkQueue implements CompletionSink {
  private backlog: Arena;
  private first = 0;
  private count = 0;

  constructor(
    queue: Virtqueue,
    private size: number,
  ) {
    super(queue);
    this.backlog = new Arena(size * CompletionAt.End);
  }

  write(completion: WorkCompletion): boolean {
    if (this.count === this.size) this.deliver();
    if (this.count === this.size) return false;
    writeCompletion(this.backlog.view, this.offsetOf(this.count++), completion);
    return true;
  }

  override publish(): void {
    this.deliver();
    super.publish();
  }

  resize(size: number): void {
    if (size < this.count) throw invalid(`${this.count} completions wait, so the queue cannot shrink to ${size}`);
    const backlog = new Arena(size * CompletionAt.End);
    for (let index = 0; index < this.count; index++) {
      backlog.bytes.set(this.entryAt(index), index * CompletionAt.End);
    }
    this.backlog = backlog;
    this.size = size;
    this.first = 0;
  }

  dump(): RingDump {
    return dumpCompletions(this.queue, this.count, this.entryAt(0));
  }

  private entryAt(index: number): Uint8Array {
    return this.backlog.bytes.subarray(this.offsetOf(index), this.offsetOf(index) + CompletionAt.End);
  }

  private offsetOf(index: number): number {
    return ((this.first + index) % this.size) * CompletionAt.End;
  }

  private deliver(): void {
    const { queue } = this;
    while (this.count > 0 && queue.take(chain)) {
      if (!chain.writable.write(0, this.backlog.address + this.offsetOf(0), CompletionAt.End)) {
        queue.break(`a completion does not fit its buffer of ${chain.writable.length} writable bytes`);
        return;
      }
      queue.put(chain, CompletionAt.End);
      // Starting over keeps an idle queue to the first of its pages.
      this.first = --this.count === 0 ? 0 : (this.first + 1) % this.size;
    }
  }
}

/** The device side of the rxe rings: the NIC's objects, each with the rings that a driver reaches it through. */

import type { QpCapacity } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import { checkRange, invalid } from '../../model/errors.js';
import type { RingDump } from '../../model/ring-dump.js';
import { writeCompletion } from '../../model/uverbs-completion.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../model/work.js';
import type { Nic } from '../../nic/nic.js';
import { checkCqSize, checkQpCapacity, checkSrqSize } from '../../nic/queues/capacity.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QpRequest } from '../../nic/queues/qp-request.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { SharedReceiveQueue } from '../../nic/queues/shared-receive-queue.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { Run } from '../../nic/run.js';
import type { CompletionSink, ReceiveSource, SendSource } from '../../nic/seam.js';
import { alignUp } from '../../os/struct.js';
import { dumpCompletions, dumpReceives, dumpSends } from './dump.js';
import { readReceive, readSend } from './entries.js';
import {
  completionRingShape,
  ElementAt,
  type Ring,
  RingReader,
  type RingShape,
  RingWriter,
  receiveRingShape,
  sendRingShape,
} from './layout.js';

/** Where rings live: in this process for our own driver, in shared memory for a stock one. */
export interface RingMemory {
  allocate(shape: RingShape): Ring;
  free(ring: Ring): void;
}

export class SendRing extends RingReader implements SendSource {
  constructor(
    ring: Ring,
    private readonly itemBytes: number,
    private readonly isDatagram: boolean,
  ) {
    super(ring);
  }

  fetch(into: SendWork): boolean {
    const at = this.read();
    if (at >= 0) readSend(this.ring, at, this.itemBytes, this.isDatagram, into);
    into.hasRoomToSpare = 2 * this.held < this.ring.mask;
    return at >= 0;
  }

  retire(): void {
    this.release();
  }

  dump(): RingDump {
    return dumpSends(this.ring);
  }
}

export class ReceiveRing extends RingReader implements ReceiveSource {
  constructor(
    ring: Ring,
    private readonly maxSge: number,
  ) {
    super(ring);
  }

  take(into: ReceiveWork): boolean {
    const at = this.read();
    if (at < 0) return false;
    readReceive(this.ring.view, at, this.maxSge, into);
    return true;
  }

  retire(): void {
    this.release();
  }

  dump(): RingDump {
    return dumpReceives(this.ring);
  }
}

export class CompletionRing extends RingWriter implements CompletionSink {
  constructor(
    ring: Ring,
    private readonly isIpv4: boolean,
  ) {
    super(ring);
  }

  write(completion: WorkCompletion): boolean {
    const at = this.claim();
    if (at >= 0) writeCompletion(this.ring.view, at, completion, this.isIpv4);
    return at >= 0;
  }

  dump(): RingDump {
    return dumpCompletions(this.ring);
  }
}

/** A new ring with the entries of `old`, which is freed. */
function replaceRing(memory: RingMemory, old: Ring, size: number, shape: RingShape): Ring {
  if (size < old.used) throw invalid(`the queue holds ${old.used} entries, so it cannot shrink to ${size}`);
  const ring = memory.allocate(shape);
  ring.inherit(old);
  memory.free(old);
  return ring;
}

export class RxeCq {
  readonly cq: CompletionQueue;
  ring: Ring;

  constructor(
    private readonly nic: Nic,
    run: Run,
    private readonly memory: RingMemory,
    size: number,
    onNotify: () => void,
    onEvent: EventListener,
  ) {
    checkCqSize(size);
    nic.admit(run, 'create_cq');
    this.ring = memory.allocate(completionRingShape(size));
    this.cq = nic.createCq({ run, sink: this.createSink(), onNotify, onEvent });
  }

  resize(size: number): void {
    checkCqSize(size);
    this.ring = replaceRing(this.memory, this.ring, size, completionRingShape(size));
    this.cq.sink = this.createSink();
  }

  destroy(): void {
    this.cq.destroy();
    this.memory.free(this.ring);
  }

  private createSink(): CompletionSink {
    return new CompletionRing(this.ring, this.nic.port.address.isIpv4);
  }
}

export class RxeSrq {
  readonly srq: SharedReceiveQueue;
  ring: Ring;

  constructor(
    nic: Nic,
    private readonly memory: RingMemory,
    pd: ProtectionDomain,
    size: number,
    readonly maxSge: number,
    onEvent: EventListener,
  ) {
    checkSrqSize(size, maxSge);
    nic.admit(pd.run, 'create_srq');
    this.ring = memory.allocate(receiveRingShape(size, maxSge));
    this.srq = nic.createSrq(pd, new ReceiveRing(this.ring, maxSge), onEvent);
  }

  /** Changes both or neither. */
  modify({ size, limit }: { size?: number; limit?: number }): void {
    if (size !== undefined) checkSrqSize(size, this.maxSge);
    checkRange('the limit', limit ?? this.srq.limit, 0, size ?? this.ring.mask);
    if (size !== undefined) {
      this.ring = replaceRing(this.memory, this.ring, size, receiveRingShape(size, this.maxSge));
      this.srq.source = new ReceiveRing(this.ring, this.maxSge);
    }
    if (limit !== undefined) this.srq.limit = limit;
  }

  destroy(): void {
    this.srq.destroy();
    this.memory.free(this.ring);
  }
}

export interface RxeQpRequest
  extends Pick<QpRequest, 'type' | 'pd' | 'signalAll' | 'survivesLongDatagrams' | 'onEvent' | 'onStateChange'> {
  readonly sendCq: RxeCq;
  readonly receiveCq: RxeCq;
  readonly srq: RxeSrq | undefined;
  readonly capacity: QpCapacity;
  /** Linux grants nothing where nothing is asked for, and inline data to the byte. Our own driver gets a little more. */
  readonly isGenerous?: boolean;
}

const generous = (capacity: QpCapacity): QpCapacity => ({
  ...capacity,
  maxSend: Math.max(1, capacity.maxSend),
  maxReceive: Math.max(1, capacity.maxReceive),
  maxInline: alignUp(Math.max(1, capacity.maxInline), ElementAt.End),
});

export class RxeQp {
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends: SendRing;
  /** Absent with a shared receive queue. */
  readonly receives: ReceiveRing | undefined;

  constructor(
    nic: Nic,
    private readonly memory: RingMemory,
    readonly request: RxeQpRequest,
  ) {
    const { srq } = request;
    const asked = srq ? { ...request.capacity, maxReceive: 0, maxReceiveSge: 0 } : request.capacity;
    checkQpCapacity(asked);
    const wanted = request.isGenerous ? generous(asked) : asked;
    nic.admit(request.pd.run, 'create_qp');
    // Elements and inline data share their room, so asking for more of one gives more of the other.
    const itemBytes = Math.max(wanted.maxSendSge * ElementAt.End, wanted.maxInline);
    const maxSendSge = Math.floor(itemBytes / ElementAt.End);
    const sendRing = memory.allocate(sendRingShape(wanted.maxSend, itemBytes));
    this.sends = new SendRing(sendRing, itemBytes, request.type === 'ud');
    try {
      const receiveShape = receiveRingShape(wanted.maxReceive, wanted.maxReceiveSge);
      this.receives = srq ? undefined : new ReceiveRing(memory.allocate(receiveShape), wanted.maxReceiveSge);
    } catch (error) {
      memory.free(sendRing);
      throw error;
    }
    const maxReceive = this.receives?.ring.mask ?? 0;
    this.capacity = { ...wanted, maxSend: sendRing.mask, maxReceive, maxSendSge, maxInline: itemBytes };
    this.qp = nic.createQp({
      ...request,
      sendCq: request.sendCq.cq,
      receiveCq: request.receiveCq.cq,
      sends: this.sends,
      receives: srq?.srq ?? (this.receives as ReceiveRing),
    });
  }

  destroy(): void {
    this.qp.destroy();
    this.memory.free(this.sends.ring);
    if (this.receives) this.memory.free(this.receives.ring);
  }
}

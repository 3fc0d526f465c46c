/** The NIC's objects, each joined to the rings that an mlx5 driver has made for it. */

import type { QpCapacity } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import { checkChoice, checkPowerOfTwo, checkRange } from '../../model/errors.js';
import { LIMITS } from '../../model/limits.js';
import type { Nic } from '../../nic/nic.js';
import { checkCqSize } from '../../nic/queues/capacity.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QpRequest } from '../../nic/queues/qp-request.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { SharedReceiveQueue, XrcBinding } from '../../nic/queues/shared-receive-queue.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { Run } from '../../nic/run.js';
import { CompletionEntries } from './completion-entries.js';
import { type CompletionOptions, CompletionRing } from './completion-ring.js';
import { Compressor } from './compression.js';
import { CqeAt, DataAt, LARGEST_RECEIVE_ENTRY, LARGEST_SEND_RING, LinkAt, NUMBER_MASK } from './layout.js';
import { type ReceivePlace, ReceiveRing } from './receive-ring.js';
import type { RingPlace } from './ring-place.js';
import { SendEntries } from './send-entries.js';
import { SendRing } from './send-ring.js';
import { TagQueue, type TagRequest } from './tags/queue.js';
import { reportTagEvent } from './tags/responder.js';

/** Half of what a 16-bit counter can tell apart. */
export const LARGEST_RING = 32_768;

/** libmlx5 gives an RC request four blocks, so this many fit into the largest send ring. A receive ring holds more. */
export const MAX_QUEUE_SIZE = LARGEST_SEND_RING / 4;

export const MAX_SRQ_SGE = (LARGEST_RECEIVE_ENTRY - LinkAt.End) / DataAt.End;

/** Of a DC initiator's streams, and of those that may fail. */
export const LOG_MAX_STREAMS = 8;

function checkReceivePlace({ count, entryBytes }: RingPlace): void {
  checkPowerOfTwo('the size of a receive ring', count, 0, LARGEST_RING);
  if (count === 0) return;
  checkPowerOfTwo('the size of a receive entry', entryBytes, DataAt.End, LARGEST_RECEIVE_ENTRY);
}

/** A ring has one entry more than its queue's size, which is the room for the marker of a resize. */
function checkCqCount(count: number): void {
  checkCqSize(count - 1);
  checkPowerOfTwo('the size of a completion ring', count, 0, LIMITS.maxCqSize + 1);
}

export interface Mlx5CqRequest extends CompletionOptions {
  readonly run: Run;
  readonly place: RingPlace;
  /** Whether the completions of raw frames are compressed. */
  readonly compresses?: boolean;
  readonly onEvent: EventListener;
}

export class Mlx5Cq {
  /** What its context knows it by. */
  number = 0;
  readonly cq: CompletionQueue;
  readonly ring: CompletionRing;
  readonly entries: CompletionEntries;

  constructor(nic: Nic, request: Mlx5CqRequest) {
    const { run, place, onEvent } = request;
    checkCqCount(place.count);
    checkChoice('the size of a completion', place.entryBytes, [CqeAt.End, 2 * CqeAt.End]);
    nic.admit(run, 'create_cq');
    this.ring = new CompletionRing(place, request);
    const compressor = request.compresses ? new Compressor(this.ring.stage.view) : undefined;
    this.entries = new CompletionEntries(this.ring, nic.engine.clock, nic.port.address.isIpv4, compressor);
    // Arming is by the doorbell record, so the ring does the notifying.
    this.cq = nic.createCq({ run, sink: this.entries, onNotify: () => {}, onEvent });
  }

  resize(address: number, count: number): void {
    checkCqCount(count);
    this.ring.moveTo(address, count);
  }

  destroy(): void {
    this.cq.destroy();
  }
}

export class Mlx5Srq {
  readonly srq: SharedReceiveQueue;
  readonly ring: ReceiveRing;
  readonly maxSge: number;
  readonly tags: TagQueue | undefined;

  constructor(
    nic: Nic,
    pd: ProtectionDomain,
    place: ReceivePlace,
    onEvent: EventListener,
    { xrc, tags }: { xrc?: XrcBinding; tags?: TagRequest } = {},
  ) {
    this.maxSge = (place.entryBytes - place.headerBytes) / DataAt.End;
    checkReceivePlace(place);
    nic.admit(pd.run, 'create_srq');
    this.ring = new ReceiveRing(place, (cause) => {
      pd.run.explain(`a shared receive queue fails with the event srq_err: ${cause}`);
      onEvent('srq_err');
    });
    this.srq = nic.createSrq(pd, this.ring, onEvent, xrc);
    this.tags = tags && new TagQueue(nic, this.srq, tags);
    this.ring.tags = this.tags?.list;
  }

  destroy(): void {
    this.srq.destroy();
    this.tags?.destroy();
  }
}

export interface Mlx5QpRequest extends Omit<QpRequest, 'sendCq' | 'receiveCq' | 'sends' | 'receives' | 'signalAll'> {
  readonly sendCq: Mlx5Cq;
  readonly receiveCq: Mlx5Cq;
  readonly srq: Mlx5Srq | undefined;
  readonly capacity: QpCapacity;
  /** Either ring may have no entries. */
  readonly sends: RingPlace;
  readonly receives: ReceivePlace;
}

export class Mlx5Qp {
  readonly request: Mlx5QpRequest;
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends: SendEntries;
  /** Absent with a shared receive queue. */
  readonly receives: ReceiveRing | undefined;

  constructor(
    private readonly nic: Nic,
    given: Mlx5QpRequest,
  ) {
    const { pd, srq, type, receives, capacity } = given;
    const tags = srq?.tags;
    const request = tags ? { ...given, receiveCq: tags.cq } : given;
    const ofTags = tags?.partsOf(type, request.sends.count > 0);
    this.request = request;
    checkPowerOfTwo('the size of a send ring', request.sends.count, 0, LARGEST_SEND_RING);
    checkReceivePlace(receives);
    checkRange('maxSendSge', capacity.maxSendSge, 0, LIMITS.maxSge);
    checkRange('the user index', receives.userIndex, 0, NUMBER_MASK);
    nic.admit(pd.run, 'create_qp');
    const maxReceiveSge = receives.count === 0 ? 0 : (receives.entryBytes - receives.headerBytes) / DataAt.End;
    this.capacity = { ...capacity, maxReceive: receives.count, maxReceiveSge };
    const sendRing = new SendRing(request.sends, this.onFault);
    sendRing.clear();
    this.sends = new SendEntries(nic, pd, sendRing, type, receives.userIndex);
    this.receives = srq ? undefined : new ReceiveRing(receives, this.onFault);
    this.qp = nic.createQp({
      ...request,
      sendCq: request.sendCq.cq,
      receiveCq: request.receiveCq.cq,
      sends: this.sends,
      receives: srq?.srq ?? (this.receives as ReceiveRing),
      // The driver marks every entry itself.
      signalAll: false,
      ...ofTags,
    });
    this.sends.tags = tags && { list: tags.list, report: (detail) => reportTagEvent(this.qp, detail) };
    request.receiveCq.entries.userIndices.set(this.qp.number, receives.userIndex);
  }

  /** The driver may have posted sends. */
  ring(): void {
    if (this.request.sends.count > 0 && this.sends.ring.refresh()) this.qp.wake();
  }

  destroy(): void {
    this.qp.destroy();
    this.request.receiveCq.entries.userIndices.delete(this.qp.number);
  }

  /** The transport may be in the middle of reading the ring, so the failure waits for the end of the batch. */
  private readonly onFault = (cause: string): void => {
    const { qp } = this;
    this.nic.engine.publisher.afterwards(() => {
      qp.setCause(cause);
      qp.fail('qp_fatal');
      qp.wake();
    });
    qp.wake();
  };
}

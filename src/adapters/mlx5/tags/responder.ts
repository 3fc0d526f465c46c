import { Status } from '../../../model/codes.js';
import { Counter } from '../../../model/counters.js';
import { isInOwnSpace } from '../../../nic/memory/dma.js';
import { Channel } from '../../../nic/queues/dc.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import { Arena } from '../../../os/memory.js';
import type { PendingCompletion } from '../../../transport/port.js';
import { ReliableResponder } from '../../../transport/reliable-responder.js';
import { Verdict } from '../../../transport/responder.js';
import { Trait } from '../../../wire/opcodes.js';
import type { Packet } from '../../../wire/packet.js';
import type { Psn } from '../../../wire/psn.js';
import { NO_USER_INDEX } from '../receive-ring.js';
import { HeaderAt, HeaderOperation, MAX_RENDEZVOUS_BYTES, RendezvousAt, TagEvent, TagReport } from './layout.js';
import type { ListedBuffer, TagList } from './list.js';
import { RendezvousSends } from './rendezvous.js';

export interface TagSource {
  readonly list: TagList;
  readonly initiator: QueuePair | undefined;
}

/** By their shared receive queues. */
export const tagSources = new WeakMap<object, TagSource>();

/** Beyond these, a rendezvous is left to the program. */
const MOST_WAITING = 1024;

/** Takes the bytes of a message that go to no buffer. */
const discarded = new Arena(MAX_RENDEZVOUS_BYTES);

/** Stages a completion that takes nothing from the shared ring. */
export function reportTagEvent(qp: QueuePair, report: TagReport): PendingCompletion {
  const completion = qp.nic.engine.publisher.stageReport(qp, false, report);
  completion.id.set(NO_USER_INDEX, 0);
  return completion;
}

/** RC and DC for a shared receive queue that matches tags: a send's header chooses its buffer. */
export class TagResponder extends ReliableResponder {
  private readonly qp: QueuePair;
  private readonly tags: TagSource;
  /** The start of the message under way. */
  private readonly head = new DataView(new ArrayBuffer(MAX_RENDEZVOUS_BYTES));
  /** The packet that is being placed, if it begins a send. */
  private first: Packet | undefined = undefined;
  /** What the receive that it holds will complete as. */
  private event = TagEvent.NoTag;
  private index = 0;
  private skipped = 0;
  /** The buffer of a request that the device will serve. */
  private rendezvous: ListedBuffer | undefined = undefined;

  constructor(port: QueuePair | Channel) {
    super(port);
    this.qp = port instanceof Channel ? port.target : port;
    this.tags = tagSources.get(this.qp.request.receives as object) as TagSource;
  }

  override reset(): void {
    if (this.holdsReceive && this.event === TagEvent.Unexpected) this.tags.list.countUnexpected(-1);
    super.reset();
  }

  protected override place(packet: Packet): Verdict {
    const { traits, payloadLength } = packet;
    const beginsSend = (traits & Trait.Send) !== 0 && (traits & Trait.First) !== 0;
    if (beginsSend && !isInOwnSpace(packet.payload)) return Verdict.NotTaken;
    this.first = beginsSend && payloadLength >= HeaderAt.End ? packet : undefined;
    const verdict = super.place(packet);
    this.first = undefined;
    return verdict;
  }

  protected override takeReceive(): boolean {
    const { first, head, tags } = this;
    const operation = first && this.port.copier.load(first.payload, head) ? head.getUint8(HeaderAt.Operation) : 0;
    const isTagged = operation === HeaderOperation.Eager || operation === HeaderOperation.Rendezvous;
    const buffer = isTagged ? tags.list.match(head.getBigUint64(HeaderAt.Tag)) : undefined;
    this.rendezvous = undefined;
    if (first && buffer) {
      this.takeBuffer(first, buffer, operation === HeaderOperation.Eager);
    } else {
      this.event = isTagged ? TagEvent.Unexpected : TagEvent.NoTag;
      this.skipped = 0;
      if (super.takeReceive() && isTagged) tags.list.countUnexpected(1);
    }
    return this.holdsReceive;
  }

  protected override completeReceive(packet: Packet, lastPsn: Psn): PendingCompletion {
    const completion = super.completeReceive(packet, lastPsn);
    completion.length -= this.skipped;
    completion.report = this.reportOf(this.event);
    if (this.rendezvous) this.startRendezvous(this.rendezvous, packet);
    return completion;
  }

  protected override failReceive(status: Status): PendingCompletion {
    // The program does not count a message that has failed.
    if (this.event === TagEvent.Unexpected) this.tags.list.countUnexpected(-1);
    const completion = super.failReceive(status);
    completion.report = this.reportOf(this.event);
    return completion;
  }

  /** The queue pair that reads for a rendezvous, if there is one. */
  private get reader(): QueuePair | undefined {
    return this.qp.type === 'dc_target' ? this.tags.initiator : this.qp;
  }

  private takeBuffer(first: Packet, buffer: ListedBuffer, isEager: boolean): void {
    const { receive, qp } = this;
    const isWhole = (first.traits & Trait.Last) !== 0 && first.count === 1;
    const discard = (length: number): void => {
      const element = receive.list.add(length, 0);
      element.isInline = true;
      element.address.setNumber(discarded.address);
    };
    qp.counters[Counter.TagMatches]++;
    this.holdsReceive = true;
    this.index = buffer.index;
    this.skipped = isEager ? HeaderAt.End : 0;
    receive.id.set(NO_USER_INDEX, 0);
    receive.status = Status.Success;
    receive.list.clear();
    if (isEager) this.event = isWhole ? TagEvent.ConsumedWithData : TagEvent.DataArrived;
    else if (isWhole && this.mayServe(first, buffer)) [this.event, this.rendezvous] = [TagEvent.Consumed, buffer];
    else this.event = TagEvent.ConsumedWithRequest;

    if (isEager) discard(HeaderAt.End);
    if (!this.rendezvous) receive.list.add(buffer.length, buffer.place.key).address.copy(buffer.place.address);
    if (!isEager) discard(MAX_RENDEZVOUS_BYTES);
    // The program must hear of matches and of unexpected messages in their order, however long the data takes.
    if (this.event === TagEvent.DataArrived) reportTagEvent(qp, this.reportOf(TagEvent.Consumed));
    qp.injectReceiveError(receive);
  }

  private mayServe({ payloadLength }: Packet, buffer: ListedBuffer): boolean {
    const sends = this.reader?.request.sends;
    const least = this.qp.type === 'dc_target' ? RendezvousAt.EndOnDc : RendezvousAt.End;
    const isReadable = payloadLength >= least && payloadLength <= MAX_RENDEZVOUS_BYTES;
    const fits = isReadable && this.head.getUint32(RendezvousAt.Length) <= buffer.length;
    return fits && sends instanceof RendezvousSends && sends.size < MOST_WAITING;
  }

  private startRendezvous(buffer: ListedBuffer, { source }: Packet): void {
    const { qp } = this;
    const reader = this.reader as QueuePair;
    const request = new DataView(this.head.buffer.slice(0));
    const onEnd = (status: Status): void => {
      if (qp.isDestroyed) return;
      const completion = reportTagEvent(qp, new TagReport(TagEvent.DataArrived, buffer.index));
      completion.status = status;
      completion.length = request.getUint32(RendezvousAt.Length);
    };
    (reader.request.sends as RendezvousSends).add({ request, buffer, sender: source, onEnd });
    reader.wake();
  }

  private reportOf(event: TagEvent): TagReport {
    const hasHeader = [TagEvent.Consumed, TagEvent.ConsumedWithData, TagEvent.ConsumedWithRequest].includes(event);
    return new TagReport(
      event,
      this.index,
      hasHeader ? new Uint8Array(this.head.buffer.slice(0, HeaderAt.End)) : undefined,
    );
  }
}

import { Access, SendFlag, Status } from '../../model/codes.js';
import { Counter, newCounters } from '../../model/counters.js';
import { Extents } from '../../model/extents.js';
import { ATOMIC_BYTES, isAtomic, operationOf } from '../../model/operations.js';
import { hex } from '../../model/text.js';
import type { ReceiveWork, SendWork } from '../../model/work.js';
import { MEMORY_GONE } from '../../transport/causes.js';
import type { DmaClient, NumberedWork, PendingCompletion, ResponderPort } from '../../transport/port.js';
import { nameOf } from '../../wire/names.js';
import type { Packet } from '../../wire/packet.js';
import { type Psn, psnAdd } from '../../wire/psn.js';
import { causeFromRule } from '../faults/rules.js';
import type { QueuePairKeys } from '../memory/keys.js';
import type { Nic } from '../nic.js';
import { causeAtPeer, explainCompletion } from '../observation/diagnosis.js';
import { PostedReceives, PostedSends } from '../observation/posts.js';
import type { Owner } from '../owner.js';
import { type ProtectionDomain, Resource } from '../resources.js';
import type { Run } from '../run.js';
import { keysFor } from '../sanitizer/checked-keys.js';
import { QueueChecks } from '../sanitizer/queue-checks.js';
import type { ReceiveSource, SendSource } from '../seam.js';
import type { CompletionQueue } from './completion-queue.js';
import type { QpRequest } from './qp-request.js';
import type { QueuePair } from './queue-pair.js';
import { SharedReceiveQueue } from './shared-receive-queue.js';
import { initialAttributes } from './transitions.js';

/**
 * The side of a `QueuePair` that faces its driver: it takes requests from the rings, and stages their completions. Fault
 * rules and the sanitizer see each request here.
 */
export abstract class WorkQueues extends Resource {
  readonly number: number;
  readonly pd: ProtectionDomain;
  readonly run: Run;
  readonly owner: Owner;
  readonly attributes = initialAttributes();
  readonly counters = newCounters();
  keys: QueuePairKeys;
  /** Absent unless its run wants stacks. */
  readonly postedSends: PostedSends | undefined;
  readonly postedReceives: PostedReceives | undefined;
  /** Absent unless its run is sanitized. */
  readonly checks: QueueChecks | undefined;
  readonly sendCq: CompletionQueue | undefined;
  receiveCq: CompletionQueue | undefined;
  srq: SharedReceiveQueue | undefined;
  /** Why it has failed, or is about to. */
  cause: string | undefined = undefined;
  isDirty = false;

  protected readonly sends: SendSource | undefined;
  private readonly receives: ReceiveSource | undefined;
  /** V8 gives each request a shape of its own, so the data path does not read from it. */
  private readonly signalsAll: boolean;
  /** Sends that are done, and whose slots are not free yet. */
  private unretired = 0;

  protected constructor(
    readonly nic: Nic,
    readonly request: QpRequest,
  ) {
    const { pd, sendCq, receiveCq, sends, receives } = request;
    const srq = receives instanceof SharedReceiveQueue ? receives : undefined;
    super(
      nic.quotas.qp,
      [pd, sendCq, receiveCq, srq].filter((parent) => parent !== undefined),
    );
    const qp = this as WorkQueues as QueuePair;
    const { wantsStacks, sanitizer, caller } = pd.run.group;
    this.number = request.qpn
      ? nic.queuePairs.addAs(request.qpn, qp)
      : nic.queuePairs.add(qp, request.qpnAlignment, request.qpnRemainder);
    this.pd = pd;
    this.run = pd.run;
    this.owner = caller;
    this.checks = sanitizer && new QueueChecks(sanitizer, qp);
    this.keys = keysFor(nic.keys, pd, srq?.pd ?? pd, this.checks ?? this);
    this.sendCq = sendCq;
    this.receiveCq = receiveCq;
    this.postedSends = wantsStacks && sends && !sends.isInternal ? new PostedSends(sends, this.checks) : undefined;
    this.postedReceives = wantsStacks && !srq ? new PostedReceives() : undefined;
    this.sends = this.postedSends ?? sends;
    this.signalsAll = request.signalAll;
    this.receives = receives instanceof SharedReceiveQueue ? undefined : receives;
    this.srq = srq;
  }

  get name(): string {
    return `queue pair ${hex(this.number)}`;
  }

  get hasSharedReceives(): boolean {
    return this.srq !== undefined;
  }

  get longDatagrams(): NonNullable<ResponderPort['longDatagrams']> {
    if (!this.request.survivesLongDatagrams) return 'fatal';
    return this.hasSharedReceives ? 'reported' : 'dropped';
  }

  publish(): void {
    this.sends?.publish();
    this.receives?.publish();
  }

  fetchSend(this: QueuePair, into: NumberedWork): boolean {
    if (!this.sends?.fetch(into)) return false;
    if (this.signalsAll) into.flags |= SendFlag.Signaled;
    const rule =
      this.attributes.state === 'rts'
        ? this.run.faults?.injectError(this, into, operationOf(into.opcode).name)
        : undefined;
    if (rule) into.cause = causeFromRule(rule);
    if (this.postedSends && this.attributes.state === 'rts') this.run.group.trace?.onSend(this, into);
    return true;
  }

  copyLocally({ list, remote, length }: SendWork, client: DmaClient): string | undefined {
    const { keys } = this;
    const { dma, outbox } = this.nic.engine;
    const [from, to] = [new Extents(), new Extents()];
    outbox.charge(length);
    if (!keys.findLocal(list, 0, length, Access.LocalRead, from) || !keys.findCopyTarget(remote, length, to))
      return keys.refusal;
    return dma.move(from, to, length, client) ? undefined : MEMORY_GONE;
  }

  completeSend(this: QueuePair, work: NumberedWork, status: Status): void {
    const { publisher } = this.nic.engine;
    const isSignaled = status !== Status.Success || (work.flags & SendFlag.Signaled) !== 0;
    this.unretired++;
    // A card tells the driver nothing of an unsignalled send, so its slot comes free with the next completion.
    if (isSignaled || !this.run.strict || work.effect)
      for (; this.unretired > 0; this.unretired--) this.sends?.retire(work.id);
    publisher.touch(this);
    if (status === Status.Success) this.counters[Counter.Sends]++;
    else this.noteFailedSend(work, status);
    this.checks?.onSendCompleted(work, status, isSignaled);
    if (!isSignaled) return;
    const completion = publisher.stage(this, true, work.id, status);
    completion.postedAt = work.list.postedAt;
    completion.opcode = operationOf(work.opcode).completion;
    completion.length = isAtomic(work.opcode) ? ATOMIC_BYTES : work.length;
    completion.firstPsn = work.firstPsn;
    completion.lastPsn = psnAdd(work.firstPsn, work.packets - 1);
    completion.detail = work.detail;
  }

  takeReceive(this: QueuePair, into: ReceiveWork): boolean {
    if (!(this.srq ?? this.receives)?.take(into)) return false;
    this.postedReceives?.onTaken(into);
    this.checks?.onReceiveTaken(into);
    this.injectReceiveError(into);
    return true;
  }

  /** Lets the run's rules fail a receive that a message is about to fill. */
  injectReceiveError(this: QueuePair, work: ReceiveWork): void {
    const rule = this.attributes.state === 'error' ? undefined : this.run.faults?.injectError(this, work, 'recv');
    if (rule) this.setCause(causeFromRule(rule));
    if (this.attributes.state !== 'error') this.run.group.trace?.onReceive(this, work);
  }

  completeReceive(
    this: QueuePair,
    work: ReceiveWork,
    status: Status,
    firstPsn: Psn,
    lastPsn: Psn,
    psnSpace: object = this,
  ): PendingCompletion {
    if (status === Status.Success) this.counters[Counter.Receives]++;
    else this.noteFailedReceive(status);
    this.receives?.retire();
    this.nic.engine.publisher.touch(this);
    const completion = this.nic.engine.publisher.stage(this, false, work.id, status);
    this.checks?.onReceiveCompleted(work, status);
    completion.postedAt = work.list.postedAt;
    completion.psnSpace = psnSpace;
    completion.firstPsn = firstPsn;
    completion.lastPsn = lastPsn;
    return completion;
  }

  failCompletion(this: QueuePair, isSend: boolean, psn: Psn): boolean {
    const isCovered = this.nic.engine.publisher.failStaged(this, isSend, psn);
    if (isCovered) explainCompletion(this, isSend ? 'request' : 'receive', Status.LocalProtection);
    return isCovered;
  }

  setCause(cause: string): void {
    this.cause ??= cause;
  }

  noteDrop(packet: Packet, cause: string): void {
    if (this.run.isExplaining) this.noteLoss(`a ${nameOf(packet)} packet from ${packet.source}: ${cause}`);
  }

  noteLoss(what: string): void {
    if (this.run.isExplaining) this.run.explain(`${this.name} drops ${what}`);
  }

  /** Drops all that is posted, without completions. */
  protected clearRings(): void {
    this.sends?.clear();
    this.unretired = 0;
    this.receives?.clear();
    this.postedReceives?.clear();
  }

  protected noteFailedSend(this: QueuePair, work: NumberedWork, status: Status): void {
    this.counters[Counter.RequesterError]++;
    if (status === Status.RemoteInvalidRequest) this.counters[Counter.RequesterInvalid]++;
    if (status === Status.RemoteAccess) this.counters[Counter.RequesterDenied]++;
    if (status === Status.Flushed) this.counters[Counter.RequesterFlushed]++;
    else this.setCause(causeAtPeer(this.nic, this, status) ?? work.cause);
    explainCompletion(this, operationOf(work.opcode).name, status);
  }

  private noteFailedReceive(this: QueuePair, status: Status): void {
    this.counters[Counter.ResponderError]++;
    if (status === Status.LocalLength) this.counters[Counter.ResponderTooLong]++;
    if (status === Status.Flushed) this.counters[Counter.ResponderFlushed]++;
    explainCompletion(this, 'receive', status);
  }
}

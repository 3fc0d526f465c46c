import { Status } from '../model/codes.js';
import { Fifo } from '../model/collections.js';
import { invalid, quote, VerbsError } from '../model/errors.js';
import type { ProviderCq } from '../model/provider.js';
import { checkWaitOptions } from './arguments.js';
import { Completion, CompletionBatch } from './completion.js';
import type { Device } from './device.js';
import { PromisedRequests } from './promised.js';
import { cancelled, Resource } from './resource.js';
import { inMicrotask, Waiters, type WaitOptions } from './waiters.js';

export interface CqOptions {
  /**
   * At least this many completions fit. One more is an overrun, which ends the queue with `EOVERFLOW`. Default 1024.
   */
  readonly size?: number;
}

export interface CqWaitOptions extends WaitOptions {
  /** Sleep on through completions that are neither solicited nor errors. */
  readonly solicitedOnly?: boolean;
}

/** Microtasks alone would starve the event loop, so after this many polls one waits for the loop. */
const SERVICES_PER_YIELD = 64;

/** An `ibv_cq` with its completion channel. The completion of a request that returns a promise never shows here. */
export class CompletionQueue extends Resource implements AsyncIterable<Completion> {
  /** @internal */
  readonly provider: ProviderCq;
  /** @internal */
  readonly promised: PromisedRequests;
  /** Completions of `postSend` and `postReceive` that were polled while settling promises. */
  private readonly backlog = new Fifo<Completion>();
  private readonly takers: Waiters<Completion>;
  private readonly watchers: Waiters<void, boolean>;
  private consumer: ((completion: Completion) => void) | undefined = undefined;
  private isServiceDue = false;
  private services = 0;
  private overrun: VerbsError | undefined = undefined;
  /** Settling promises keeps the device's queue empty, so an overrun shows in the backlog instead. */
  private hasBacklogOverrun = false;

  /** @internal */
  constructor(
    readonly device: Device,
    size: number,
  ) {
    const provider = device.provider.createCq(
      size,
      () => this.serviceSoon(),
      () => this.noteOverrun(),
    );
    super('completion queue', provider, [device]);
    this.provider = provider;
    this.promised = new PromisedRequests(device.processRef);
    this.takers = new Waiters(device.processRef);
    this.watchers = new Waiters(device.processRef);
  }

  /** How many completions fit. */
  get size(): number {
    this.checkAlive();
    return this.provider.size;
  }

  /** Fills the batch, and returns how many it found: `ibv_poll_cq`. It never waits, and allocates nothing. */
  poll(batch: CompletionBatch): number {
    this.checkOpen();
    if (!(batch instanceof CompletionBatch)) throw invalid(`poll takes a CompletionBatch, not ${quote(batch)}`);
    const { backlog } = this;
    if (backlog.size > 0) {
      batch.count = Math.min(backlog.size, batch.records.length);
      for (let index = 0; index < batch.count; index++)
        batch.records[index].copy((backlog.shift() as Completion).record);
    } else {
      while (this.fill(batch) > 0 && batch.count === 0);
    }
    if (batch.count === 0 && this.overrun) throw this.overrun;
    return batch.count;
  }

  /** Sleeps until there is something to poll: `ibv_req_notify_cq`, `ibv_get_cq_event` and `ibv_ack_cq_events`. */
  async wait(options: CqWaitOptions = {}): Promise<void> {
    this.checkOpen();
    checkWaitOptions('wait', options, ['solicitedOnly']);
    if (options.solicitedOnly) this.device.checkHas('solicited');
    this.serviceSoon();
    return this.watchers.add(options.solicitedOnly ?? false, options.signal);
  }

  /** The next completion, failed or not, as an object that is the caller's to keep. */
  async next(options: WaitOptions = {}): Promise<Completion> {
    this.checkOpen();
    checkWaitOptions('next', options);
    this.serviceSoon();
    return this.takers.add(undefined, options.signal);
  }

  /** Every completion, until the queue is closed. */
  [Symbol.asyncIterator](): AsyncIterator<Completion> {
    return this.untilClosed(() => this.next());
  }

  /** Makes room for at least `size` completions: `ibv_resize_cq`. Needs the feature `cq_resize`. */
  resize(size: number): void {
    this.checkOpen();
    this.device.checkHas('cq_resize');
    this.provider.resize(size);
  }

  /** @internal */
  serviceSoon(): void {
    if (this.isServiceDue) return;
    this.isServiceDue = true;
    if (++this.services % SERVICES_PER_YIELD === 0) setImmediate(this.service);
    else inMicrotask(this.service);
  }

  /** @internal From now on `consumer` gets each completion that has no promise. That does not keep the process alive. */
  consume(consumer: (completion: Completion) => void): void {
    this.consumer = consumer;
    this.serviceSoon();
  }

  /** @internal Hands out all that has completed so far. */
  catchUp(): void {
    if (this.closed) return;
    this.drainAll();
    this.handOut();
  }

  /** @internal Settles an owner's promises: by their completions where those have come, and else with `error`. */
  cancel(owner: object, error: Error): void {
    if (this.promised.size > 0) this.drainAll();
    this.promised.rejectAll(error, owner);
    this.serviceSoon();
  }

  /** @internal */
  protected override onClose(): void {
    this.consumer = undefined;
    this.failWaiters(cancelled('completion queue'));
  }

  private get isAwaited(): boolean {
    return this.wantsAll || this.watchers.all.size > 0;
  }

  private get wantsAll(): boolean {
    return this.promised.size > 0 || this.takers.all.size > 0 || this.consumer !== undefined;
  }

  /** Polls, arms and polls again: a completion that came just before the arming raises no notice. */
  private readonly service = (): void => {
    this.isServiceDue = false;
    this.handOut();
    try {
      if (this.isAwaited) this.serveWaiters();
    } catch (error) {
      // Polling or arming fails on a removed device. This runs in a callback, so the promises get the error.
      if (!(error instanceof VerbsError)) throw error;
      this.promised.rejectAll(error);
      this.failWaiters(error);
    }
  };

  private serveWaiters(): void {
    let hasFound = this.drain();
    if (!hasFound) {
      this.provider.arm(!this.wantsAll && [...this.watchers.all].every(({ detail }) => detail));
      hasFound = this.drain();
    }
    this.handOut();
    if (hasFound) {
      this.hasBacklogOverrun = this.backlog.size > this.provider.size;
      if (this.hasBacklogOverrun) this.noteOverrun();
      if (this.isAwaited) this.serviceSoon();
    } else if (this.overrun) {
      this.promised.rejectAll(this.overrun);
      this.failWaiters(this.overrun);
    }
  }

  private noteOverrun(): void {
    if (this.overrun) return;
    this.overrun = new VerbsError('EOVERFLOW', `the completion queue overran its ${this.provider.size} entries`);
    this.serviceSoon();
    this.device.raise({ type: 'cq_err', source: this });
  }

  /** Returns how many completions there were, those of promises included. */
  private fill(batch: CompletionBatch): number {
    const { records } = batch;
    const found = this.hasBacklogOverrun ? 0 : this.provider.poll(records);
    batch.count = 0;
    for (let index = 0; index < found; index++) {
      const record = records[index];
      record.cause = record.status === Status.Success ? undefined : this.device.provider.causeOf(record.qpn);
      if (this.promised.settle(record)) continue;
      if (index !== batch.count) records[batch.count].copy(record);
      batch.count++;
    }
    return found;
  }

  private drain(): boolean {
    const drained = this.device.scratch.completions;
    const found = this.fill(drained);
    for (let index = 0; index < drained.count && !this.closed; index++) {
      this.backlog.push(Completion.of(drained.records[index]));
    }
    return found > 0;
  }

  /** Stops after `size` completions, since a busy peer could refill the queue for ever. */
  private drainAll(): void {
    for (
      let rounds = this.size / this.device.scratch.completions.records.length;
      rounds >= 0 && this.drain();
      rounds--
    );
  }

  private handOut(): void {
    const { backlog, takers, watchers } = this;
    while (backlog.size > 0 && this.consumer) this.consumer(backlog.shift() as Completion);
    while (backlog.size > 0 && takers.oldest) takers.oldest.resolve(backlog.shift() as Completion);
    if (backlog.size > 0) for (const watcher of watchers.all) watcher.resolve();
  }

  private failWaiters(error: Error): void {
    this.takers.rejectAll(error);
    this.watchers.rejectAll(error);
  }
}

/** Tells which call of the program posted each entry of a ring. A run that wants no stacks has none of this. */

import { Fifo } from '../../model/collections.js';
import { LIMITS } from '../../model/limits.js';
import type { Stack } from '../../model/stack.js';
import { type ReceiveWork, SendWork, type Word64 } from '../../model/work.js';
import { prepareToFetch } from '../../transport/requester.js';
import type { QueueChecks } from '../sanitizer/queue-checks.js';
import type { SendSource } from '../seam.js';

/** Delivers the news of each call that has begun. An entry can be in its ring before the NIC has read that news. */
type ReadNews = () => void;

/**
 * A send queue that is read to its end before the call that posts returns. So an entry that appears during a call is
 * that call's, and any other was written by hand.
 */
export class PostedSends implements SendSource {
  readNews: ReadNews | undefined = undefined;
  private readonly ahead = new Fifo<SendWork>();
  private readonly spare: SendWork[] = [];
  private stack: Stack | undefined = undefined;
  private openCalls = 0;

  constructor(
    private readonly source: SendSource,
    private readonly checks?: QueueChecks,
  ) {}

  onPosting(stack: Stack): void {
    this.stack = stack;
    this.openCalls++;
  }

  /** The call has written its entries, and waits. They stay in their ring unless `mayRead`. */
  onPosted(mayRead: boolean): void {
    while (mayRead && this.ahead.size < LIMITS.maxQueueSize && this.readAhead());
    this.openCalls = Math.max(0, this.openCalls - 1);
  }

  fetch(into: SendWork): boolean {
    if (this.ahead.size === 0) this.readAhead();
    const work = this.ahead.shift();
    if (work === undefined) return false;
    into.copy(work);
    this.spare.push(work);
    return true;
  }

  retire(id: Word64): void {
    this.source.retire(id);
  }

  publish(): void {
    this.source.publish();
  }

  reread(includesLast: boolean): void {
    this.source.reread?.(includesLast);
  }

  clear(): void {
    while (this.ahead.shift());
    this.source.clear();
  }

  private readAhead(): boolean {
    const work = this.spare.pop() ?? new SendWork();
    prepareToFetch(work);
    if (!this.source.fetch(work)) {
      this.spare.push(work);
      return false;
    }
    this.readNews?.();
    work.list.postedAt = this.openCalls > 0 ? this.stack : undefined;
    this.checks?.onPosted(work);
    this.ahead.push(work);
    return true;
  }
}

/** Receives are taken in the order of their posts, so counting them is enough. */
export class PostedReceives {
  readNews: ReadNews | undefined = undefined;
  private readonly calls = new Fifo<{ readonly stack: Stack; count: number }>();
  private newest: { readonly stack: Stack; count: number } | undefined = undefined;

  onPosting(stack: Stack, count: number): void {
    const { calls } = this;
    if (calls.size === 0 || this.newest?.stack !== stack) {
      if (calls.size > 2 * LIMITS.maxQueueSize) calls.shift();
      this.newest = { stack, count: 0 };
      calls.push(this.newest);
    }
    this.newest.count += count;
  }

  onRefused(count: number): void {
    if (this.newest) this.newest.count -= count;
  }

  onTaken({ list }: ReceiveWork): void {
    const { calls } = this;
    this.readNews?.();
    while (calls.oldest && calls.oldest.count <= 0) calls.shift();
    list.postedAt = calls.oldest?.stack;
    if (calls.oldest) calls.oldest.count--;
  }

  clear(): void {
    this.readNews?.();
    while (this.calls.shift());
  }
}

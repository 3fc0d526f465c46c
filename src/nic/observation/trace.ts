/** What a sweep learns of a run: from where its programs call and post, and where signals find their threads. */
import { Flow, operationOf } from '../../model/operations.js';
import type { Stack } from '../../model/stack.js';
import type { ReceiveWork, SendWork } from '../../model/work.js';
import type { Verb } from '../faults/verbs.js';
import type { Owner } from '../owner.js';
import type { QueuePair } from '../queues/queue-pair.js';

/** All calls of one verb, or all posts of one operation, that have the same stack. */
export interface CallSite {
  readonly verb?: Verb;
  readonly opcode?: string;
  /** Of the queue pair of a post. */
  readonly isReliable?: boolean;
  /** An entry that a program writes by hand has none. */
  readonly stack?: Stack;
  /** The name of the process that came there first. */
  readonly process: string;
}

export interface SignaledThread {
  readonly pid: number;
  readonly tid: number;
  readonly process: string;
  readonly signal: number;
  readonly stack?: Stack;
}

/** Of sites, and of threads. */
export const MOST_TRACED = 10_000;

export class Trace {
  /** In the order in which they were first reached. */
  readonly sites = new Map<string, CallSite>();
  readonly threads = new Map<number, SignaledThread>();
  /** How many the requests of each operation take at least. */
  readonly packets: Record<string, number> = {};

  onCall(verb: Verb, stack: Stack, owner: Owner): void {
    this.add(`${verb} ${stack.id}`, { verb, stack, process: owner.name });
  }

  onSend({ owner, requestsOf, attributes }: QueuePair, work: SendWork): void {
    const { name: opcode, flow } = operationOf(work.opcode);
    const stack = work.list.postedAt;
    const isReliable = requestsOf === 'rc' && flow !== Flow.Local;
    this.add(`${opcode} ${stack?.id}`, { opcode, isReliable, stack, process: owner.name });
    const isSegmented = flow === Flow.Outbound && requestsOf !== 'ud';
    const packets = isSegmented ? Math.ceil(work.length / attributes.mtu) || 1 : 1;
    this.packets[opcode] = (this.packets[opcode] ?? 0) + packets;
  }

  onReceive({ owner }: QueuePair, { list: { postedAt: stack } }: ReceiveWork): void {
    this.add(`recv ${stack?.id}`, { opcode: 'recv', stack, process: owner.name });
  }

  /** Signal 0 says that the program has dealt with the thread's last one. */
  onSignal(thread: SignaledThread): void {
    const { tid, signal } = thread;
    // A handler that ends its process raises another signal, from further in.
    const isKnown = this.threads.get(tid)?.stack !== undefined;
    if (signal === 0) this.threads.delete(tid);
    else if (!isKnown && this.threads.size < MOST_TRACED) this.threads.set(tid, thread);
  }

  private add(key: string, site: CallSite): void {
    if (!this.sites.has(key) && this.sites.size <= MOST_TRACED) this.sites.set(key, site);
  }
}

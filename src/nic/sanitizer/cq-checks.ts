import { CompletionOpcode, Status } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import type { Stack } from '../../model/stack.js';
import type { Nic } from '../nic.js';
import type { QueueChecks } from './queue-checks.js';
import type { PostedRequest } from './request.js';
import type { Sanitizer } from './sanitizer.js';

/** They include those of tag matching. The drivers' own, which follow, are of sends. */
export const RECEIVE_OPCODES = 7;

/** Hands what a program polls to the checks of the queue pairs. */
export class CqChecks {
  /** Whether `onPolled` hears of receives too. Whoever tells it of polls sets this. */
  seesReceives = false;
  /** Those that have succeeded, in the order of their completions. */
  private readonly sends = new Fifo<PostedRequest>();
  private readonly receives = new Fifo<PostedRequest>();
  private unpolled = 0;
  private hasOverrun = false;

  constructor(
    private readonly sanitizer: Sanitizer,
    private readonly nic: Nic,
    private readonly createdAt: Stack | undefined,
  ) {}

  onCompleted(isSend: boolean, request: PostedRequest): void {
    this.unpolledOf(isSend).push(request);
  }

  /** `qpn` is 0 if the program has not asked its queue for that. */
  onPolled(status: Status, opcode: CompletionOpcode, qpn: number, stack: Stack | undefined): void {
    const isSend = opcode < CompletionOpcode.Receive || opcode >= CompletionOpcode.Receive + RECEIVE_OPCODES;
    this.unpolled = Math.max(0, this.unpolled - 1);
    if (status !== Status.Success) return;
    const oldest = this.unpolledOf(isSend).oldest?.queue as QueueChecks | undefined;
    (qpn === 0 ? oldest : this.nic.queuePairs.get(qpn)?.checks)?.onPolled(isSend, stack);
  }

  /** A ring that cannot tell when it is full gives its `capacity`, and the polls are counted instead. */
  onWritten(capacity: number | undefined, postedAt: Stack | undefined): void {
    if (capacity !== undefined && this.seesReceives && postedAt && ++this.unpolled > capacity) this.onOverrun(postedAt);
  }

  onOverrun(postedAt: Stack | undefined): void {
    if (this.hasOverrun) return;
    this.hasOverrun = true;
    this.sanitizer.report({
      kind: 'cq-overrun',
      calls: [
        ['posted', postedAt],
        ['the queue was created', this.createdAt],
      ],
      describe: () =>
        "a request's completion finds its completion queue full. A card loses it, and fails the queue with all its " +
        'queue pairs. Poll sooner, or make the queue larger',
    });
  }

  private unpolledOf(isSend: boolean): Fifo<PostedRequest> {
    const requests = isSend ? this.sends : this.receives;
    while (requests.oldest?.isReleased) requests.shift();
    return requests;
  }
}

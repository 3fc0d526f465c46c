import { constants } from 'node:os';
import { CompletionOpcode } from '../../model/codes.js';
import type { Stack } from '../../model/stack.js';
import type { PostedReceives } from '../../nic/observation/posts.js';
import { type CqChecks, RECEIVE_OPCODES } from '../../nic/sanitizer/cq-checks.js';
import type { QueueChecks } from '../../nic/sanitizer/queue-checks.js';
import type { Summer } from '../../nic/sanitizer/sums.js';
import { SharedMemory, unmap } from '../../os/memory.js';
import { SleepFlag, wakeFutex } from '../../os/sleep-flag.js';
import {
  CRASH_SIGNALS,
  HALT_SIGNAL,
  LOG_RECORDS,
  LogWord,
  RECORD_COMPLETIONS,
  RecordKind,
  RecordWord,
} from '../shim-protocol.js';
import { StackTable } from './stack-table.js';

/** About what the engine needs for a turn, if it has a core of its own. */
const SPIN_NANOSECONDS = 20_000;

/** One of libibverbs' queues, as the log's records name it. */
export interface LoggedQueue {
  readonly sends?: { onPosting(stack: Stack): void; onPosted(hasFailed: boolean, stack: Stack): void };
  readonly receives?: PostedReceives;
  readonly polls?: CqChecks;
  readonly checks?: QueueChecks;
}

/** Where a process's shim tells of each call's stack, and of the calls that need no command. */
export class CallLog {
  readonly memory = SharedMemory.create('verbwire-calls', 4 * LogWord.End);
  /** By their addresses in the process. */
  readonly queues = new Map<number, LoggedQueue>();
  private readonly mapping = this.memory.map(0, 4 * LogWord.End);
  /** It is empty once the log is closed. */
  readonly words = new Int32Array(this.mapping);
  private readonly asleep = new SleepFlag(this.words, LogWord.Asleep);
  /** In a sanitized run. */
  summer: Summer | undefined = undefined;
  private readonly stacks: StackTable;
  /** Both count records: those that `readNews` has passed, and those that are done with. */
  private noted = 0;
  private done = 0;

  /** `maps` is the descriptor of the process's /proc/PID/maps. */
  constructor(maps: number | undefined) {
    this.stacks = new StackTable(maps);
    this.words[LogWord.SpinNanoseconds] = SPIN_NANOSECONDS;
    this.words[LogWord.FirstIgnoredOpcode] = CompletionOpcode.Receive;
    this.words[LogWord.IgnoredOpcodes] = RECEIVE_OPCODES;
  }

  get hasUnread(): boolean {
    return this.words.length > 0 && this.written() !== this.done;
  }

  /** Has the shim report crashes, and stop a thread on demand. Call it before the shim has the log. */
  watchSignals(): void {
    for (const name of CRASH_SIGNALS) this.words[LogWord.CrashSignals] |= 1 << constants.signals[name];
    this.words[LogWord.HaltSignal] = constants.signals[HALT_SIGNAL];
  }

  /** Of the request that the shim waits on. */
  commandStack(): Stack {
    return this.stacks.read(this.words, LogWord.Command);
  }

  /** Tells the queues of the posts that have begun. It changes nothing else, so the engine can call it at any time. */
  readonly readNews = (): void => {
    const { words } = this;
    if (words.length === 0) return;
    for (const end = this.written(); this.noted !== end; this.noted = (this.noted + 1) | 0) {
      const at = placeOf(this.noted);
      const kind = words[at + RecordWord.Kind];
      const count = words[at + RecordWord.Count];
      this.summer?.forget();
      if (kind === RecordKind.Refused) this.queueOf(at)?.receives?.onRefused(count);
      if (kind !== RecordKind.Posting) continue;
      if (count === 0) this.queueOf(at)?.sends?.onPosting(this.stackOf(at));
      else this.queueOf(at)?.receives?.onPosting(this.stackOf(at), count);
    }
  };

  /** Deals with all records, and lets the threads go on that wait for that. False if there was none. */
  drain(): boolean {
    const { words } = this;
    if (!this.hasUnread) return false;
    this.readNews();
    this.summer?.hold(true);
    for (const end = this.noted; this.done !== end; this.done = (this.done + 1) | 0) {
      const at = placeOf(this.done);
      if (words[at + RecordWord.Kind] === RecordKind.Posted)
        this.queueOf(at)?.sends?.onPosted(words[at + RecordWord.Count] !== 0, this.stackOf(at));
      else if (words[at + RecordWord.Kind] === RecordKind.Polled) this.readPolled(at);
    }
    this.summer?.hold(false);
    Atomics.store(words, LogWord.Read, this.done);
    if (this.asleep.take()) wakeFutex(words.subarray(LogWord.Read));
    return true;
  }

  /** Polls that bring only receives are not logged until this is called. */
  logReceivePolls(): void {
    this.words[LogWord.IgnoredOpcodes] = 0;
  }

  close(): void {
    this.queues.clear();
    this.memory.close();
    unmap(this.mapping);
  }

  private readPolled(at: number): void {
    const { words } = this;
    const polls = this.queueOf(at)?.polls;
    const stack = polls && this.stackOf(at);
    const first = at + RecordWord.Completions;
    const end = first + 3 * Math.min(words[at + RecordWord.Count], RECORD_COMPLETIONS);
    for (let word = first; word < end; word += 3) polls?.onPolled(words[word], words[word + 1], words[word + 2], stack);
  }

  /** A count that cannot be true brings no records. */
  private written(): number {
    const written = Atomics.load(this.words, LogWord.Written);
    const isSound = (written - this.done) >>> 0 <= LOG_RECORDS && ((written - this.noted) | 0) >= 0;
    return isSound ? written : this.noted;
  }

  private queueOf(at: number): LoggedQueue | undefined {
    return this.queues.get(
      (this.words[at + RecordWord.Object] >>> 0) + 2 ** 32 * this.words[at + RecordWord.Object + 1],
    );
  }

  private stackOf(at: number): Stack {
    return this.stacks.read(this.words, at + RecordWord.Stack);
  }
}

const placeOf = (record: number): number => LogWord.Records + (record & (LOG_RECORDS - 1)) * RecordWord.End;

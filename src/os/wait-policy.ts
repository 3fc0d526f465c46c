/** When a thread that runs a NIC, or polls one, spins, yields or sleeps. Being woken takes many times as long as a reply does. */
import { runnableThreads, usableCores } from './load.js';

/** The daemon spins this long for more work if a core is spare. */
const SPARE_CORE_SPIN_MS = 0.03;
/** Among more programs than cores, which all yield, it looks for more work this long, and yields in between. */
const YIELDING_SPIN_MS = 0.05;
/** Otherwise it spins only for a reply, and for less time than being woken takes. */
const REPLY_SPIN_MS = 0.006;
/** Calls come in runs, so with a core to spare the daemon stays awake this long after one. */
const CALL_SPIN_MS = 0.2;
/** An event loop keeps turning this long after a packet, which lets a peer that sleeps wake and reply. */
const EVENT_LOOP_SPIN_MS = 0.1;
/** A loop that polls in vain may hold the very core that its peer needs. */
const EMPTY_POLLS_PER_YIELD = 256;
const MOST_SKIPPED = 255;
const LOAD_INTERVAL_MS = 2;
/** The weight of the latest look at the load, in an average that no passing thread upsets. */
const LOAD_WEIGHT = 0.25;

/** How a stock program's thread waits when its polls stay empty. `WaitingWord` explains the fields. */
export interface PollerWait {
  readonly rounds: number;
  readonly workNanoseconds: number;
  readonly yields: number;
  readonly sleepNanoseconds: number;
  readonly firstSleepNanoseconds: number;
  readonly longestSleepNanoseconds: number;
  readonly replyNanoseconds: number;
  readonly yieldsAtDoorbell: boolean;
}

const SLEEP: PollerWait = {
  rounds: 8,
  workNanoseconds: 500,
  yields: 0,
  sleepNanoseconds: 50e6,
  firstSleepNanoseconds: 200e3,
  longestSleepNanoseconds: 1e6,
  replyNanoseconds: 0,
  yieldsAtDoorbell: true,
};
/** Quicker than sleeping, but it gives a whole time slice to any thread that does not yield in its turn. */
const YIELD: PollerWait = { ...SLEEP, sleepNanoseconds: 0 };
/** With more pollers than cores, one that waits long leaves the queue, and the daemon gets each one's posts at once. */
const YIELD_THEN_SLEEP: PollerWait = { ...SLEEP, rounds: 2, yields: 8, yieldsAtDoorbell: false };
const SPIN: PollerWait = { ...SLEEP, rounds: 0, replyNanoseconds: 500e3 };

/** After each attempt that has failed, twice as many are skipped as after the one before. */
export class Backoff {
  private skipped = 0;
  private toSkip = 0;

  mayTry(): boolean {
    if (this.toSkip === 0) return true;
    this.toSkip--;
    return false;
  }

  note(hasSucceeded: boolean): void {
    this.skipped = hasSucceeded ? 0 : Math.min(2 * this.skipped + 1, MOST_SKIPPED);
    this.toSkip = this.skipped;
  }
}

export class WaitPolicy {
  pollerWait = SPIN;
  private nextLoadCheck = 0;
  /** Averages: the threads that want a core, and those of them that are neither this one nor its pollers. */
  private demand = 0;
  private strangers = 0;
  private readonly replies = new Backoff();
  private isEventLoopSpinning = false;
  private eventLoopSpinEnd = 0;
  private emptyPolls = 0;

  constructor(
    private readonly clock: { readonly now: number },
    private readonly cores = usableCores(),
  ) {}

  get isCoreSpare(): boolean {
    return this.pollerWait === SPIN;
  }

  get isCrowded(): boolean {
    return this.pollerWait === SLEEP || this.pollerWait === YIELD_THEN_SLEEP;
  }

  get isLoadCheckDue(): boolean {
    return this.clock.now >= this.nextLoadCheck;
  }

  /** Those pollers that are asleep want a core too, though the system does not count them. */
  checkLoad(pollers: number, asleep: number): void {
    const demand = runnableThreads() + asleep;
    const weight = this.clock.now > this.nextLoadCheck + 10 * LOAD_INTERVAL_MS ? 1 : LOAD_WEIGHT;
    this.nextLoadCheck = this.clock.now + LOAD_INTERVAL_MS;
    this.demand += weight * (demand - this.demand);
    this.strangers += weight * (demand - pollers - 1 - this.strangers);
    if (this.demand < this.cores + 0.5) this.pollerWait = SPIN;
    else if (this.strangers >= 0.5) this.pollerWait = SLEEP;
    else this.pollerWait = pollers <= this.cores ? YIELD : YIELD_THEN_SLEEP;
  }

  /** How long the daemon may spin for any work, now that it has done all. With 0 it must not. */
  spinForWork(): number {
    if (this.isCoreSpare) return SPARE_CORE_SPIN_MS;
    return this.pollerWait === YIELD_THEN_SLEEP ? YIELDING_SPIN_MS : 0;
  }

  /** The same for the next call, after one. */
  spinForCall(): number {
    return this.isCoreSpare ? CALL_SPIN_MS : 0;
  }

  /** The same for the reply to a message that it has just delivered. After such a spin, call `noteReply`. */
  spinForReply(): number {
    return this.replies.mayTry() ? REPLY_SPIN_MS : 0;
  }

  noteReply(hasCome: boolean): void {
    this.replies.note(hasCome);
  }

  /** Call this after each step that an event loop makes. True if the next should follow at once. */
  spinsEventLoop(hasReceived: boolean): boolean {
    if (hasReceived) {
      if (this.isEventLoopSpinning) this.noteReply(true);
      if (this.isLoadCheckDue) this.checkLoad(0, 0);
      this.isEventLoopSpinning = this.spinForReply() > 0 && this.isCoreSpare;
      this.eventLoopSpinEnd = this.clock.now + EVENT_LOOP_SPIN_MS;
    } else if (this.isEventLoopSpinning && this.clock.now >= this.eventLoopSpinEnd) {
      this.noteReply(false);
      this.isEventLoopSpinning = false;
    }
    return this.isEventLoopSpinning;
  }

  /** Call this after each poll that has found no completion. True if the thread should offer its core. */
  yieldsAfterPoll(hasReceived: boolean): boolean {
    this.emptyPolls = hasReceived ? 1 : (this.emptyPolls + 1) % EMPTY_POLLS_PER_YIELD;
    return this.emptyPolls === 0;
  }
}

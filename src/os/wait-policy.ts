/** When a thread that runs a NIC spins, yields or sleeps. Being woken takes many times as long as a reply does. */
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';

/** The daemon spins this long for more work if a core is spare. */
const SPARE_CORE_SPIN_MS = 0.03;
/** If none is, it spins only for a reply, and for less time than being woken takes. */
const REPLY_SPIN_MS = 0.006;
/** An event loop keeps turning this long after a packet, which lets a peer that sleeps wake and reply. */
const EVENT_LOOP_SPIN_MS = 0.1;
/** A loop that polls in vain may hold the very core that its peer needs. */
const EMPTY_POLLS_PER_YIELD = 256;
const MOST_SPINS_SKIPPED = 255;
const LOAD_INTERVAL_MS = 20;

/** Of the whole machine, this one among them. */
function runnableThreads(): number {
  try {
    return Number.parseInt(readFileSync('/proc/loadavg', 'latin1').split(' ')[3], 10) || Number.POSITIVE_INFINITY;
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}

export class WaitPolicy {
  private readonly cores = availableParallelism();
  private nextLoadCheck = 0;
  private wasCoreSpare = false;
  /** After each spin for a reply that did not come, twice as many are skipped as after the one before. */
  private backoff = 0;
  private spinsToSkip = 0;
  private isEventLoopSpinning = false;
  private eventLoopSpinEnd = 0;
  private emptyPolls = 0;

  constructor(private readonly clock: { readonly now: number }) {}

  /** How long the daemon may spin for any work, now that it has done all. With 0 it must not. */
  spinForWork(): number {
    return this.isCoreSpare() ? SPARE_CORE_SPIN_MS : 0;
  }

  /** The same for the reply to a message that it has just delivered. After such a spin, call `noteReply`. */
  spinForReply(): number {
    if (this.spinsToSkip === 0) return REPLY_SPIN_MS;
    this.spinsToSkip--;
    return 0;
  }

  noteReply(hasCome: boolean): void {
    this.backoff = hasCome ? 0 : Math.min(2 * this.backoff + 1, MOST_SPINS_SKIPPED);
    this.spinsToSkip = this.backoff;
  }

  /** Call this after each step that an event loop makes. True if the next should follow at once. */
  spinsEventLoop(hasReceived: boolean): boolean {
    if (hasReceived) {
      if (this.isEventLoopSpinning) this.noteReply(true);
      this.isEventLoopSpinning = this.spinForReply() > 0 && this.isCoreSpare();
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

  private isCoreSpare(): boolean {
    if (this.clock.now >= this.nextLoadCheck) {
      this.nextLoadCheck = this.clock.now + LOAD_INTERVAL_MS;
      this.wasCoreSpare = runnableThreads() <= this.cores;
    }
    return this.wasCoreSpare;
  }
}

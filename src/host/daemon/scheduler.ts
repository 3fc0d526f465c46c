import { Fifo } from '../../model/collections.js';
import type { Clock } from '../../model/environment.js';
import type { Engine } from '../../nic/datapath/engine.js';
import { EngineGroup } from '../../nic/datapath/engine-group.js';
import { EngineLoop, type Steppable } from '../../nic/datapath/engine-loop.js';
import { trySyscall } from '../../os/addon.js';
import { WaitPolicy } from '../../os/wait-policy.js';
import type { Doorbell } from '../doorbell.js';
import { Pollers } from './pollers.js';

/** After so many steps, commands and other processes' doorbells get their chance. */
const STEPS_PER_TURN = 16;

/** Runs the NICs' engines for as long as doorbells and packets keep them busy. */
export class Scheduler {
  readonly pollers: Pollers;
  private readonly polled = new Fifo<Doorbell>();
  private engines: readonly Engine[] = [];
  private engine: Steppable;
  private loop: EngineLoop;
  /** The last two that woke it, which may be the two ends of a conversation. */
  private waker: Doorbell | undefined = undefined;
  private previousWaker: Doorbell | undefined = undefined;
  private callsEnd = 0;

  constructor(
    readonly clock: Clock,
    private readonly onRung: (slot: number) => void,
    private readonly policy = new WaitPolicy(clock),
  ) {
    this.engine = new EngineGroup([], clock);
    this.loop = new EngineLoop(this.engine, () => this.run(true));
    this.pollers = new Pollers(this.policy);
  }

  add(engine: Engine): void {
    engine.dma.delegate = this.pollers.offers;
    this.drive([...this.engines, engine]);
  }

  remove(engine: Engine): void {
    this.drive(this.engines.filter((other) => other !== engine));
  }

  /** A link of that engine is readable. */
  onReadable(engine: Engine): void {
    if (this.engine instanceof EngineGroup) this.engine.poll(engine);
    this.run(true);
  }

  readonly onWake = (doorbell: Doorbell): void => {
    if (doorbell !== this.waker) this.previousWaker = this.waker;
    this.waker = doorbell;
    this.poll(doorbell);
    if (this.previousWaker !== undefined) this.poll(this.previousWaker);
    this.run(false);
  };

  /** Keeps the event loop from sleeping for a moment, since waking it takes longer than most calls do. */
  expectCall(): void {
    const wasExpecting = this.callsEnd > 0;
    const milliseconds = this.policy.spinForCall();
    if (milliseconds === 0) return;
    this.callsEnd = this.clock.now + milliseconds;
    if (!wasExpecting) setImmediate(this.awaitCall);
  }

  /** The first step looks at the link and the timers only if `isFullStep`. */
  run(isFullStep: boolean): void {
    const { engine } = this;
    let isBusy = true;
    let hasWorked = false;
    for (let step = 0; isBusy && step < STEPS_PER_TURN; step++) {
      hasWorked = this.collect() || hasWorked;
      if (isFullStep || step > 1) hasWorked = engine.step() || hasWorked;
      else engine.transmit();
      this.pollers.wake();
      if (engine.hasWork) continue;
      hasWorked &&= this.awaitMore(!isFullStep && step === 0);
      isBusy = hasWorked || !this.trySleep();
    }
    this.pollers.wake();
    this.loop.schedule(isBusy);
  }

  private readonly awaitCall = (): void => {
    this.clock.refresh();
    if (this.clock.now < this.callsEnd) setImmediate(this.awaitCall);
    else this.callsEnd = 0;
    // The caller may be waiting for this very core.
    trySyscall('sched_yield');
  };

  private drive(engines: readonly Engine[]): void {
    this.loop.stop();
    this.engines = engines;
    this.engine = engines.length === 1 ? engines[0] : new EngineGroup(engines, this.clock);
    this.loop = new EngineLoop(this.engine, () => this.run(true));
    this.loop.schedule(true);
  }

  private poll(doorbell: Doorbell): void {
    if (!doorbell.isPolled) this.polled.push(doorbell);
    doorbell.stayAwake();
  }

  /** False if none had been rung. */
  private collect(): boolean {
    const { polled } = this;
    let wasRung = false;
    for (let left = polled.size; left > 0; left--) {
      const doorbell = polled.shift() as Doorbell;
      wasRung = doorbell.collect(this.onRung) || wasRung;
      polled.push(doorbell);
    }
    return wasRung;
  }

  /** True if more work has come. */
  private awaitMore(wasJustWoken: boolean): boolean {
    const { policy } = this;
    const forWork = policy.spinForWork();
    if (forWork > 0) return this.spin(forWork, true);
    const forReply = wasJustWoken && this.previousWaker !== undefined ? policy.spinForReply() : 0;
    if (forReply === 0) return false;
    const hasCome = this.spin(forReply, false);
    policy.noteReply(hasCome);
    return hasCome;
  }

  private spin(milliseconds: number, alsoForPackets: boolean): boolean {
    const { engine } = this;
    const { clock } = engine;
    if (alsoForPackets) engine.stayAwake();
    clock.refresh();
    for (const end = clock.now + milliseconds; clock.now < end; clock.refresh()) {
      if (this.collect() || (alsoForPackets && engine.step())) return true;
    }
    return false;
  }

  private trySleep(): boolean {
    const { polled } = this;
    for (let left = polled.size; left > 0; left--) {
      const doorbell = polled.shift() as Doorbell;
      if (!doorbell.trySleep()) polled.push(doorbell);
    }
    return polled.size === 0;
  }
}

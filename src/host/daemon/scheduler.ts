import { Fifo, listOfObjects } from '../../model/collections.js';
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
const MOST_WAKERS = 32;

/** Runs the NICs' engines for as long as doorbells and packets keep them busy. */
export class Scheduler {
  readonly pollers: Pollers;
  private readonly polled = new Fifo<Doorbell>();
  private engines: readonly Engine[] = [];
  private engine: Steppable;
  private loop: EngineLoop;
  /** The last that woke it, each once and the latest first. They may well be talking to each other. */
  private readonly wakers = listOfObjects<Doorbell>();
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
    const { wakers } = this;
    this.noteWaker(doorbell);
    const count = Math.min(wakers.length, this.policy.isCrowded ? MOST_WAKERS : 2);
    for (let index = 0; index < count; index++) this.poll(wakers[index]);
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

  private noteWaker(doorbell: Doorbell): void {
    const { wakers } = this;
    let index = wakers.indexOf(doorbell);
    if (index < 0) index = Math.min(wakers.length, MOST_WAKERS - 1);
    for (; index > 0; index--) wakers[index] = wakers[index - 1];
    wakers[0] = doorbell;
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
    if (forWork > 0) return this.spin(forWork, true, !policy.isCoreSpare);
    const forReply = wasJustWoken && this.wakers.length > 1 ? policy.spinForReply() : 0;
    if (forReply === 0) return false;
    const hasCome = this.spin(forReply, false, false);
    policy.noteReply(hasCome);
    return hasCome;
  }

  private spin(milliseconds: number, alsoForPackets: boolean, yields: boolean): boolean {
    const { engine } = this;
    const { clock } = engine;
    if (alsoForPackets) engine.stayAwake();
    clock.refresh();
    for (const end = clock.now + milliseconds; clock.now < end; clock.refresh()) {
      if (this.collect() || (alsoForPackets && engine.step())) return true;
      if (yields) trySyscall('sched_yield');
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

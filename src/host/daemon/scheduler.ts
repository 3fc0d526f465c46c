import { Fifo } from '../../model/collections.js';
import type { Engine } from '../../nic/datapath/engine.js';
import { EngineLoop } from '../../nic/datapath/engine-loop.js';
import { Cores } from '../../os/cores.js';
import { Patience } from '../../os/patience.js';
import type { Doorbell } from '../doorbell.js';

/** After so many steps, commands and other processes' doorbells get their chance. */
const STEPS_PER_TURN = 16;

/** With a core to spare, it waits this long for more work before it sleeps. */
const SPARE_CORE_WAIT_MS = 0.03;

/** Without one, it waits only for the reply to a message that woke it, and for less time than being woken takes. */
const REPLY_WAIT_MS = 0.006;

/** Runs the engine for as long as doorbells and packets keep it busy. */
export class Scheduler {
  private readonly polled = new Fifo<Doorbell>();
  private readonly loop: EngineLoop;
  private readonly cores: Cores;
  /** The last two that woke it, which may be the two ends of a conversation. */
  private waker: Doorbell | undefined = undefined;
  private partner: Doorbell | undefined = undefined;
  private readonly patience = new Patience();

  constructor(
    private readonly engine: Engine,
    private readonly onRung: (slot: number) => void,
  ) {
    this.loop = new EngineLoop(engine, () => this.run(true));
    this.cores = new Cores(engine.clock);
  }

  readonly onWake = (doorbell: Doorbell): void => {
    if (doorbell !== this.waker) this.partner = this.waker;
    this.waker = doorbell;
    this.poll(doorbell);
    if (this.partner !== undefined) this.poll(this.partner);
    this.run(false);
  };

  /** The first step looks at the link and the timers only if `isFullStep`. */
  run(isFullStep: boolean): void {
    const { engine } = this;
    let isBusy = true;
    let hasWorked = false;
    for (let step = 0; isBusy && step < STEPS_PER_TURN; step++) {
      hasWorked = this.collect() || hasWorked;
      if (isFullStep || step > 1) hasWorked = engine.step() || hasWorked;
      else engine.transmit();
      if (engine.hasWork) continue;
      hasWorked &&= this.awaitMore(!isFullStep && step === 0);
      isBusy = hasWorked || !this.trySleep();
    }
    this.loop.schedule(isBusy);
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
    if (this.cores.isOneSpare) return this.spin(SPARE_CORE_WAIT_MS, true);
    if (!wasJustWoken || this.partner === undefined || !this.patience.allowsSpin()) return false;
    const hasCome = this.spin(REPLY_WAIT_MS, false);
    this.patience.noteOutcome(hasCome);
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

import { Fifo } from '../../model/collections.js';
import type { Engine } from '../../nic/engine.js';
import { Pump } from '../../nic/pump.js';
import type { Doorbell } from '../doorbell.js';

/** After so many steps, commands and other processes' doorbells get their chance. */
const STEPS_PER_TURN = 16;

/** Runs the engine for as long as doorbells and packets keep it busy. It never spins: its clients need the cores. */
export class Scheduler {
  private readonly polled = new Fifo<Doorbell>();
  private readonly pump: Pump;

  constructor(
    private readonly engine: Engine,
    private readonly onRung: (slot: number) => void,
  ) {
    this.pump = new Pump(engine, () => this.run(true));
  }

  readonly onWake = (doorbell: Doorbell): void => {
    if (!doorbell.isPolled) this.polled.push(doorbell);
    doorbell.isPolled = true;
    this.run(false);
  };

  /** The first step looks at the link and the timers only if `isFullStep`. */
  run(isFullStep: boolean): void {
    const { engine } = this;
    let isBusy = true;
    for (let step = 0; isBusy && step < STEPS_PER_TURN; step++) {
      this.collect();
      if (isFullStep || step > 0) engine.step();
      else engine.transmit();
      isBusy = engine.hasWork || !this.trySleep();
    }
    this.pump.schedule(isBusy);
  }

  stop(): void {
    this.pump.stop();
  }

  private collect(): void {
    const { polled } = this;
    for (let left = polled.size; left > 0; left--) {
      const doorbell = polled.shift() as Doorbell;
      doorbell.collect(this.onRung);
      polled.push(doorbell);
    }
  }

  private trySleep(): boolean {
    const { polled } = this;
    for (let left = polled.size; left > 0; left--) {
      const doorbell = polled.shift() as Doorbell;
      doorbell.isPolled = !doorbell.trySleep();
      if (doorbell.isPolled) polled.push(doorbell);
    }
    return polled.size === 0;
  }
}

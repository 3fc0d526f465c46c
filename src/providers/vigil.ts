import type { Clock } from '../model/environment.js';
import { Cores } from '../os/cores.js';
import { Patience } from '../os/patience.js';

/** Long enough for a peer that sleeps to wake and reply. */
const VIGIL_MS = 0.1;

/** Keeps the event loop turning for a moment after a packet, since being woken takes many times as long as a reply. */
export class Vigil {
  private readonly patience = new Patience();
  private readonly cores: Cores;
  private isKept = false;
  private end = 0;

  constructor(private readonly clock: Clock) {
    this.cores = new Cores(clock);
  }

  /** Call this after each step that the event loop makes. True if the next should follow at once. */
  goesOn(hasReceived: boolean): boolean {
    if (hasReceived) {
      if (this.isKept) this.patience.noteOutcome(true);
      this.isKept = this.patience.allowsSpin() && this.cores.isOneSpare;
      this.end = this.clock.now + VIGIL_MS;
    } else if (this.isKept && this.clock.now >= this.end) {
      this.patience.noteOutcome(false);
      this.isKept = false;
    }
    return this.isKept;
  }
}

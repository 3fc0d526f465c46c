import { LONGEST_TIMER_MS } from '../../model/environment.js';
import type { Engine } from './engine.js';

const NEVER = Number.POSITIVE_INFINITY;

/** An engine, or a group of them. */
export interface Steppable extends Pick<Engine, 'clock' | 'hasWork' | 'step' | 'transmit' | 'trySleep' | 'stayAwake'> {
  readonly timers: { readonly nextCheck: number };
}

/** Runs an engine from Node's event loop while it has work or a timer is due, and otherwise lets it sleep. */
export class EngineLoop {
  private immediate: NodeJS.Immediate | undefined = undefined;
  private timeout: NodeJS.Timeout | undefined = undefined;
  private timeoutAt = NEVER;
  private isStopped = false;

  constructor(
    private readonly engine: Steppable,
    private readonly run: () => void,
  ) {}

  /** Call this after anything that may have woken a queue pair or started a timer. */
  schedule(hasWork = this.engine.hasWork): void {
    if (this.isStopped) return;
    if (this.immediate === undefined && (hasWork || !this.engine.trySleep())) {
      this.engine.stayAwake();
      this.immediate = setImmediate(this.onImmediate);
    }
    if (this.engine.timers.nextCheck < this.timeoutAt) this.setTimeout();
  }

  stop(): void {
    this.isStopped = true;
    clearImmediate(this.immediate);
    clearTimeout(this.timeout);
  }

  /** A timer alone does not keep the process alive: the owner does that while somebody waits. */
  private setTimeout(): void {
    const { timers, clock } = this.engine;
    clearTimeout(this.timeout);
    this.timeoutAt = timers.nextCheck;
    const delay = Math.min(Math.ceil(this.timeoutAt - clock.now), LONGEST_TIMER_MS);
    this.timeout = setTimeout(this.onTimeout, Math.max(1, delay)).unref();
  }

  private readonly onImmediate = (): void => {
    this.immediate = undefined;
    this.run();
  };

  private readonly onTimeout = (): void => {
    this.timeoutAt = NEVER;
    this.run();
  };
}

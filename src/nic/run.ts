import type { EventListener, EventType } from '../model/codes.js';
import type { Uplink } from './ethernet/switch.js';
import { Faults } from './faults/faults.js';
import { Interceptor } from './faults/interceptor.js';
import type { FaultRule, Verb } from './faults/rules.js';
import type { FaultCount } from './faults/trigger.js';
import type { Nic } from './nic.js';
import type { Capture } from './observation/capture.js';
import { Explainer } from './observation/explainer.js';

export interface RunSettings {
  /** Behave as the least forgiving hardware does. */
  readonly strict?: boolean;
  /** With `udp`, its traffic to other NICs never takes shared memory. */
  readonly link?: 'auto' | 'udp';
  readonly faults?: readonly FaultRule[];
  readonly seed?: number;
  readonly capture?: Capture;
  /** Gets one line for each error completion, refused call and dropped packet. */
  readonly explain?: (line: string) => void;
}

/**
 * One user's view of a NIC that may have several: a `verbwire run`, a virtual machine, or an embedded device. Every
 * object belongs to a run, which is how its settings and its device's events reach it and no other.
 */
export class Run {
  strict = false;
  link: 'auto' | 'udp' = 'auto';
  portState: 'active' | 'down' = 'active';
  timesDown = 0;
  /** Both are absent unless they have work to do, so that they cost nothing then. */
  faults: Faults | undefined = undefined;
  interceptor: Interceptor | undefined = undefined;
  /** A replay or a TAP device, for its raw queue pairs. */
  uplink: Uplink | undefined = undefined;
  /** After `end`, a capture's pipe may take longer. */
  captured: Promise<void> | undefined = undefined;
  private explainer: Explainer | undefined = undefined;
  private nic: Nic | undefined = undefined;
  private readonly listeners = new Set<EventListener>();

  /** The times of the fault rules count from now. A run that was never begun has the default settings. */
  static begin(nic: Nic, { strict = false, link = 'auto', faults = [], seed = 0, capture, explain }: RunSettings): Run {
    const run = new Run();
    run.nic = nic;
    run.strict = strict;
    run.link = link;
    run.captured = capture?.file.closed;
    if (explain) run.explainer = new Explainer(nic.engine.timers, explain);
    if (explain) nic.demultiplexer.explainingRuns.add(run);
    if (capture) nic.link.showMarkings?.();
    if (faults.length > 0) run.faults = new Faults(nic, run, faults, seed);
    if (faults.length > 0 || capture) run.interceptor = new Interceptor(nic, run, run.faults, capture);
    return run;
  }

  get isExplaining(): boolean {
    return this.explainer !== undefined;
  }

  /** Hears the events of the port and of the whole device. Returns how to stop. */
  watch(listener: EventListener): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  raise(event: EventType): void {
    if (event === 'port_err')
      this.explain('the port fails with the event port_err: its interface or a fault rule has taken it down');
    for (const listener of this.listeners) listener(event);
  }

  setPortState(state: Run['portState']): void {
    if (state === this.portState) return;
    this.portState = state;
    if (state === 'down') this.timesDown++;
    this.raise(state === 'active' ? 'port_active' : 'port_err');
  }

  /** A verb calls this before it changes anything. It throws if a fault rule says so. */
  attempt(verb: Verb): void {
    this.faults?.attempt(verb);
  }

  explain(line: string): void {
    this.explainer?.say(line);
  }

  /** Completes the capture. Objects that outlive the run meet no more faults. */
  end(): FaultCount[] {
    const { faults, interceptor, explainer } = this;
    interceptor?.close();
    this.uplink?.close();
    faults?.stop();
    explainer?.flush();
    this.faults = undefined;
    this.interceptor = undefined;
    this.explainer = undefined;
    this.nic?.demultiplexer.explainingRuns.delete(this);
    if (interceptor) for (const qp of this.nic?.queuePairs.values() ?? []) if (qp.run === this) qp.chooseRoute();
    return faults?.counts ?? [];
  }
}

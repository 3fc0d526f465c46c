import type { Path } from '../model/attributes.js';
import type { EventListener, EventType } from '../model/codes.js';
import { VerbsError } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import type { Uplink } from './ethernet/switch.js';
import { Faults } from './faults/faults.js';
import { Interceptor } from './faults/interceptor.js';
import type { Verb } from './faults/rules.js';
import type { FaultCount } from './faults/trigger.js';
import type { Nic } from './nic.js';
import { BeyondLoopback, ONE_ADDRESS_INDEX, type Port } from './port.js';
import { RunGroup, type RunSettings } from './run-group.js';

/**
 * One user's view of a NIC that may have several: a `verbwire run`, a virtual machine, or an embedded device. Every
 * object belongs to a run, which is how its settings and its device's events reach it and no other. A user with
 * several NICs has one on each, and their `group` holds what they share.
 */
export class Run {
  strict = false;
  link: 'auto' | 'udp' = 'auto';
  /** By fault rules. The port counts what its interface does. */
  timesDown = 0;
  /** Those of the device that its programs see. */
  addressIndexes = ONE_ADDRESS_INDEX;
  /** Both are absent unless they have work to do, so that they cost nothing then. */
  faults: Faults | undefined = undefined;
  interceptor: Interceptor | undefined = undefined;
  /** A replay or a TAP device, for its raw queue pairs. */
  uplink: Uplink | undefined = undefined;
  group = new RunGroup();
  /** A run that was never begun has none, and the default settings. */
  nic: Nic | undefined = undefined;
  /** Begins each explanation. */
  private label = '';
  /** By a fault rule. */
  private isPortDown = false;
  /** The port's, when it began. */
  private removals = 0;
  private readonly listeners = new Set<EventListener>();

  /** Begins a run on one NIC. */
  static begin(nic: Nic, settings: RunSettings): Run {
    return Run.join(RunGroup.begin(nic.engine.timers, settings), nic);
  }

  /** Adds a NIC to a group. Explanations give its `name`, if it has one. */
  static join(group: RunGroup, nic: Nic, name?: string): Run {
    const { triggers, capture } = group;
    const run = new Run();
    run.group = group;
    run.nic = nic;
    nic.port.refresh();
    run.removals = nic.port.removals;
    run.strict = group.strict;
    run.link = group.link;
    if (name !== undefined) run.label = `${name}: `;
    if (group.isExplaining) nic.demultiplexer.explainingRuns.add(run);
    if (capture) nic.link.showMarkings?.();
    if (triggers.length > 0) run.faults = new Faults(nic, run, triggers);
    if (triggers.length > 0 || capture) run.interceptor = new Interceptor(nic, run, run.faults, capture);
    group.members.push(run);
    return run;
  }

  get isExplaining(): boolean {
    return this.group.isExplaining;
  }

  get portState(): 'active' | 'down' {
    return this.isPortDown || this.nic?.port.isActive === false || this.isRemoved ? 'down' : 'active';
  }

  /** The NIC's interface has been deleted. One that takes its place serves only later runs. */
  get isRemoved(): boolean {
    return this.nic !== undefined && this.nic.port.removals !== this.removals;
  }

  /** Hears the events of the port and of the whole device. Returns how to stop. */
  watch(listener: EventListener): () => void {
    this.listeners.add(listener);
    const stopWatchingPort = this.nic?.port.watch((type) => {
      const isHidden = this.isPortDown && (type === 'port_err' || type === 'port_active');
      if (!isHidden && !this.isRemoved) listener(type);
    });
    return () => {
      this.listeners.delete(listener);
      stopWatchingPort?.();
    };
  }

  raise(event: EventType): void {
    if (event === 'port_err') this.explain('the port fails with the event port_err: a fault rule has taken it down');
    for (const listener of this.listeners) listener(event);
  }

  setPortState(state: Run['portState']): void {
    const before = this.portState;
    this.isPortDown = state === 'down';
    if (this.portState === before) return;
    if (state === 'down') this.timesDown++;
    this.raise(state === 'active' ? 'port_active' : 'port_err');
  }

  /** A verb calls this before it changes anything. It throws if a fault rule says so. */
  attempt(verb: Verb): void {
    this.group.usage.countCall(verb);
    this.checkPresent();
    this.faults?.attempt(verb);
  }

  /** Where a path leads from its NIC. */
  resolve(port: Port, path: Path): Gid {
    try {
      return port.resolve(path, this.addressIndexes);
    } catch (error) {
      if (error instanceof BeyondLoopback && !this.isExplaining) this.group.advise(error.message);
      throw error;
    }
  }

  checkPresent(): void {
    if (this.isRemoved) throw new VerbsError('EIO', 'the device has gone with its interface');
  }

  explain(line: string): void {
    this.group.explain(this.label + line);
  }

  /** Ends its whole group. */
  end(): FaultCount[] {
    return this.group.end();
  }

  /** Its part of the group's end. */
  leave(): void {
    const { interceptor } = this;
    this.uplink?.close();
    this.faults?.stop();
    this.faults = undefined;
    this.interceptor = undefined;
    this.nic?.demultiplexer.explainingRuns.delete(this);
    if (interceptor) for (const qp of this.nic?.queuePairs.values() ?? []) if (qp.run === this) qp.chooseRoute();
  }
}

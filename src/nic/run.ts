import type { Path } from '../model/attributes.js';
import type { EventListener, EventType } from '../model/codes.js';
import { VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import type { Uplink } from './ethernet/switch.js';
import type { Place } from './faults/aim.js';
import { Faults } from './faults/faults.js';
import { Interceptor } from './faults/interceptor.js';
import { actsOnPackets, type FaultRule } from './faults/rules.js';
import type { FaultCount } from './faults/trigger.js';
import { isAmong, NEEDING_DEVICE, type Verb } from './faults/verbs.js';
import type { Nic } from './nic.js';
import { BeyondLoopback, ONE_ADDRESS_INDEX, type Port } from './port.js';
import type { QueuePair } from './queues/queue-pair.js';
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
  place: Place = { address: Gid.ZERO };
  /** The rule that has removed the device for now, and how often one has. */
  unpluggedBy: FaultRule | undefined = undefined;
  unplugs = 0;
  /** Begins each explanation. */
  private label = '';
  /** By a fault rule. */
  private isPortDown = false;
  /** The port's, when it began. */
  private removals = 0;
  private readonly listeners = new Set<EventListener>();

  /** Begins a run on one NIC. */
  static begin(nic: Nic, settings: RunSettings & { readonly faults?: readonly FaultRule[] }): Run {
    const run = Run.join(RunGroup.begin(nic.engine.timers, settings), nic);
    run.group.rules.add(settings.faults ?? []);
    return run;
  }

  /** Adds a NIC to a group. Explanations begin with `label`, if it has one. */
  static join(group: RunGroup, nic: Nic, names: Omit<Place, 'address'> = {}, label?: string): Run {
    const run = new Run();
    run.group = group;
    run.nic = nic;
    run.place = { ...names, address: nic.port.address };
    nic.port.refresh();
    run.removals = nic.port.removals;
    run.strict = group.strict;
    run.link = group.link;
    if (label) run.label = `${label}: `;
    if (group.isExplaining) nic.demultiplexer.explainingRuns.add(run);
    if (group.capture) {
      nic.link.showMarkings?.();
      run.interceptor = new Interceptor(nic, run);
    }
    group.members.push(run);
    return run;
  }

  get isExplaining(): boolean {
    return this.group.isExplaining;
  }

  get portState(): 'active' | 'down' {
    return this.isPortDown || this.nic?.port.isActive === false || this.isRemoved ? 'down' : 'active';
  }

  /** By a rule, or since the NIC's interface has been deleted. One that takes its place serves only later runs. */
  get isRemoved(): boolean {
    return this.unpluggedBy !== undefined || (this.nic !== undefined && this.nic.port.removals !== this.removals);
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
    for (const listener of this.listeners) listener(event);
  }

  setPortState(state: Run['portState']): void {
    const before = this.portState;
    this.isPortDown = state === 'down';
    if (this.portState === before) return;
    if (state === 'down') {
      this.timesDown++;
      this.explain('the port fails with the event port_err: a fault rule has taken it down');
    }
    this.raise(state === 'active' ? 'port_active' : 'port_err');
  }

  unplug(rule: FaultRule): void {
    this.unpluggedBy = rule;
    this.unplugs++;
  }

  /** Contexts that were open before hear nothing of this. */
  plugIn(): void {
    this.unpluggedBy = undefined;
    if (this.isRemoved) return;
    this.raise('gid_change');
    if (this.portState === 'active') this.raise('port_active');
  }

  /** Its group's rules have changed, or one of them has begun or ended. */
  followRules(): void {
    const { rules, capture } = this.group;
    const onPackets = rules.triggers.filter(({ rule, isSpent }) => actsOnPackets(rule) && !isSpent);
    this.faults ??= new Faults(this.nic as Nic, this);
    this.faults.follow();
    if (onPackets.length > 0) this.intercept();
    this.interceptor?.useRules(onPackets);
    if (onPackets.length === 0 && !capture && !this.faults.outage) this.setInterceptor(undefined);
    if (rules.triggers.length === 0) this.faults = undefined;
  }

  intercept(): void {
    this.setInterceptor(this.interceptor ?? new Interceptor(this.nic as Nic, this));
  }

  /** A verb calls this before it changes anything. It throws if a fault rule says so. */
  attempt(verb: Verb, qp?: QueuePair): void {
    const { usage, trace, callStack, caller } = this.group;
    usage.countCall(verb);
    if (callStack) trace?.onCall(verb, callStack, caller);
    if (this.faults) this.group.rules.catchUp();
    if (this.isRemoved && isAmong(NEEDING_DEVICE, verb)) this.checkPresent();
    this.faults?.attempt(verb, qp);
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
    if (this.unpluggedBy)
      throw new VerbsError('EIO', `the fault rule "${this.unpluggedBy.text}" has removed the device`);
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
    this.uplink?.close();
    this.faults = undefined;
    this.setInterceptor(undefined);
    this.nic?.demultiplexer.explainingRuns.delete(this);
  }

  private setInterceptor(interceptor: Interceptor | undefined): void {
    if (interceptor === this.interceptor) return;
    this.interceptor = interceptor;
    for (const qp of this.nic?.queuePairs.values() ?? []) if (qp.run === this) qp.chooseRoute();
  }
}

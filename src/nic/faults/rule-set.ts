import { type Random, seededRandom } from '../../model/environment.js';
import { invalid, quote } from '../../model/errors.js';
import type { Fault, FaultCommand } from '../../model/faults.js';
import type { HeapTimer, Timers } from '../datapath/timers.js';
import type { Run } from '../run.js';
import { Aim } from './aim.js';
import { raiseEvent } from './events.js';
import { countedBy, type FaultRule, hasMoment, isOutage, MAX_RULES, parseFaults } from './rules.js';
import { type FaultCount, Trigger } from './trigger.js';

/** Of the rules that were removed, so many are kept to be counted at the run's end. */
const MAX_REMEMBERED = 1024;

/** The rules of a run, on all its devices: which there are, and when those act that have a moment. */
export class RuleSet {
  /** In the order of their ids. */
  triggers: readonly Trigger[] = [];
  /** The outages that hold now. */
  readonly outages = new Set<Trigger>();
  /** Their moment has come in the middle of a call or a batch, where nothing may be torn down. */
  private readonly due = new Set<Trigger>();
  private readonly timersOf = new Map<Trigger, HeapTimer>();
  private removed: readonly Trigger[] = [];
  private readonly seeds: Random;
  private lastId = 0;

  /** Only a run that was begun has `timers`, and can have rules. */
  constructor(
    private readonly members: readonly Run[],
    private timers?: Timers,
    seed = 0,
  ) {
    this.seeds = seededRandom(seed);
  }

  /** An outage is still failing queue pairs. */
  get isBusy(): boolean {
    return this.members.some(({ faults }) => faults?.isBusy);
  }

  /** The caller must run the engines afterwards. */
  execute(command: FaultCommand): Fault[] {
    const { triggers } = this;
    switch (command.type) {
      case 'add':
        return this.add(parseFaults(command.rules));
      case 'remove':
        return this.remove([...new Set(command.ids)].map((id) => this.find(id)));
      case 'clear':
        return this.remove(triggers);
      default:
        return triggers.map(({ fault }) => fault);
    }
  }

  /** All of them, or none. Their times count from now. */
  add(rules: readonly FaultRule[]): Fault[] {
    const { timers, triggers } = this;
    if (!timers) throw invalid('the run has ended');
    if (triggers.length + rules.length > MAX_RULES)
      throw invalid(`the run has ${triggers.length} fault rules, and takes ${MAX_RULES}; remove some first`);
    if (!this.members[0].group.wantsStacks && rules.some(({ stack }) => stack !== undefined))
      throw invalid('a rule with the key stack must be given to --fault, so that programs tell their stacks');
    const places = this.members.map(({ place }) => place);
    const aims = rules.map((rule) => Aim.of(rule, places));
    timers.clock.refresh();
    const added = rules.map((rule, index) => new Trigger(++this.lastId, rule, aims[index], timers.clock, this.seeds()));
    this.triggers = [...triggers, ...added];
    this.updateMembers();
    for (const trigger of added) if (hasMoment(trigger.rule) && !countedBy(trigger.rule)) this.awaitTime(trigger);
    return added.map(({ fault }) => fault);
  }

  /** The packet or the call that a rule has waited for is under way. No further packet gets past an outage. */
  onMoment(trigger: Trigger): void {
    // A packet that was delayed may outlast the rule.
    if (!this.triggers.includes(trigger)) return;
    this.due.add(trigger);
    if (isOutage(trigger.rule)) this.outages.add(trigger);
    for (const member of this.members) member.faults?.noteOutages();
    this.schedule(trigger, 0, () => this.catchUp());
    queueMicrotask(() => this.members[0].nic?.wake());
  }

  /** Carries out the rules whose moment has come. */
  catchUp(): void {
    for (const trigger of this.due) this.act(trigger);
  }

  /** Says how often each rule has fired. The devices stay as they are. */
  end(): FaultCount[] {
    const all = [...this.removed, ...this.triggers].sort((one, other) => one.id - other.id);
    for (const trigger of this.triggers) this.forget(trigger);
    this.triggers = [];
    this.removed = [];
    this.timers = undefined;
    return all.map(({ rule, fired }) => ({ rule: rule.text, fired }));
  }

  private find(id: number): Trigger {
    const trigger = this.triggers.find((each) => each.id === id);
    if (trigger) return trigger;
    const ids = this.triggers.map((each) => each.id).join(', ');
    throw invalid(`there is no fault ${quote(id)}; the run has ${ids || 'none'}`);
  }

  private remove(triggers: readonly Trigger[]): Fault[] {
    this.catchUp();
    this.triggers = this.triggers.filter((trigger) => !triggers.includes(trigger));
    this.removed = [...this.removed, ...triggers].slice(-MAX_REMEMBERED);
    for (const trigger of triggers) this.forget(trigger);
    this.updateMembers();
    return triggers.map(({ fault }) => fault);
  }

  private forget(trigger: Trigger): void {
    this.timersOf.get(trigger)?.dispose();
    this.timersOf.delete(trigger);
    this.outages.delete(trigger);
    this.due.delete(trigger);
  }

  private awaitTime(trigger: Trigger): void {
    const begin = (): void => {
      trigger.fired = 1;
      trigger.isSpent = true;
      this.act(trigger);
    };
    if (trigger.rule.after > 0) this.schedule(trigger, trigger.rule.after, begin);
    else begin();
  }

  private act(trigger: Trigger): void {
    const { rule } = trigger;
    this.forget(trigger);
    if (isOutage(rule)) this.outages.add(trigger);
    // An event that finds nothing to concern has not fired.
    else trigger.fired = this.members.reduce((count, member) => count + raiseEvent(member, trigger), 0);
    this.updateMembers();
    if (rule.for === Number.POSITIVE_INFINITY) return;
    this.schedule(trigger, rule.for, () => {
      this.forget(trigger);
      this.updateMembers();
    });
  }

  private schedule(trigger: Trigger, milliseconds: number, action: () => void): void {
    const timer = (this.timers as Timers).create(action);
    timer.startFromNow(milliseconds);
    this.timersOf.set(trigger, timer);
  }

  private updateMembers(): void {
    for (const member of this.members) member.followRules();
  }
}

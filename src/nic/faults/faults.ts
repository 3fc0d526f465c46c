import { VerbsError } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import type { Stack } from '../../model/stack.js';
import type { ReceiveWork, SendWork } from '../../model/work.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { Run } from '../run.js';
import type { Subject } from './aim.js';
import { ANSWERING, type Answer, isAnswer } from './event-names.js';
import { type Action, causeFromRule, type FaultRule } from './rules.js';
import type { Trigger } from './trigger.js';
import { isAmong, NEEDING_DEVICE, type Verb } from './verbs.js';

const SLICE_MS = 2;

/** Whether a rule fires on a call or a request. */
function firesOn(trigger: Trigger, subject: Subject, stack: Stack | undefined): boolean {
  const { rule, aim } = trigger;
  if ((rule.stack !== undefined && rule.stack !== stack?.id) || !aim.picks(subject) || !trigger.fires()) return false;
  trigger.victim = subject.owner;
  return true;
}

/** A run's rules on one device. It carries out those that do not act on packets; the interceptor does the others. */
export class Faults {
  /** One of the rules that have cut the device off. */
  outage: FaultRule | undefined = undefined;
  fatal: FaultRule | undefined = undefined;
  /** Those that cover the device. */
  private triggers: readonly Trigger[] = [];
  /** Queue pairs that are still to be failed, with the cause. */
  private readonly failing = new Map<QueuePair, string>();
  private readonly timer: HeapTimer;

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
  ) {
    this.timer = nic.engine.timers.create(() => this.failQueuePairs());
  }

  get isBusy(): boolean {
    return this.failing.size > 0;
  }

  /** Brings the device into the state that the rules ask for now. */
  follow(): void {
    const { run } = this;
    const before = this.fatal;
    const unplug = this.holding('unplug');
    this.triggers = run.group.rules.triggers.filter(({ aim }) => aim.covers(run.place));
    this.fatal = this.holding('device-fatal');
    this.noteOutages();
    run.setPortState(this.holding('link-down') ? 'down' : 'active');
    if (this.fatal && !before && !run.isRemoved) this.failDevice(this.fatal, 'fails');
    if (unplug && !run.unpluggedBy) this.unplug(unplug);
    if (!unplug && run.unpluggedBy) run.plugIn();
  }

  noteOutages(): void {
    this.outage = this.holding('link-down') ?? this.holding('device-fatal') ?? this.holding('unplug');
    if (this.outage) this.run.intercept();
  }

  /** The one place where the rules are asked about a call. */
  attempt(verb: Verb, qp: QueuePair | undefined): void {
    const { place, group } = this.run;
    if (this.fatal && isAmong(NEEDING_DEVICE, verb))
      throw new VerbsError('EIO', `the device has failed: ${causeFromRule(this.fatal)}`);
    const call = { place, qpn: qp?.number, owner: group.caller };
    this.nic.engine.clock.refresh();
    for (const trigger of this.triggers) {
      const { rule } = trigger;
      if (rule.verb !== verb || !firesOn(trigger, call, group.callStack)) continue;
      if (rule.action === 'fail') throw new VerbsError(rule.errno, `${verb}: ${causeFromRule(rule)}`);
      group.rules.onMoment(trigger);
    }
  }

  /** The event with which a rule answers a call of the connection manager, if one does. */
  answer(verb: Verb, peer: Gid): Answer | undefined {
    const { place, group } = this.run;
    for (const trigger of this.triggers) {
      const { type, text } = trigger.rule;
      if (!isAnswer(type) || ANSWERING[type] !== verb) continue;
      if (!firesOn(trigger, { place, peer, owner: group.caller }, group.callStack)) continue;
      this.run.explain(`the fault rule "${text}" answers ${verb} with the event ${type}`);
      return type;
    }
    return undefined;
  }

  /** Refuses a registration after which its process would have so many bytes locked, if that is past a limit. */
  checkLocked(bytes: number): void {
    const { place, group } = this.run;
    this.nic.engine.clock.refresh();
    for (const trigger of this.triggers) {
      const { limit = bytes, text } = trigger.rule;
      if (bytes <= limit || !trigger.aim.picks({ place, owner: group.caller }) || !trigger.fires()) continue;
      const why = `the process would have ${bytes} bytes locked, and the fault rule "${text}" allows ${limit}`;
      throw new VerbsError('ENOMEM', why);
    }
  }

  /** Gives a request that is about to be carried out the status that a rule has for it, and returns that rule. */
  injectError(qp: QueuePair, request: SendWork | ReceiveWork, name: string): FaultRule | undefined {
    for (const trigger of this.triggers) {
      const { status, opcode } = trigger.rule;
      if (status === undefined || (opcode === undefined ? name === 'recv' : opcode !== name)) continue;
      if (!firesOn(trigger, qp.subject, request.list.postedAt)) continue;
      request.status = status;
      return trigger.rule;
    }
    return undefined;
  }

  private holding(action: Action): FaultRule | undefined {
    const { place, group } = this.run;
    return [...group.rules.outages].find(({ rule, aim }) => rule.action === action && aim.covers(place))?.rule;
  }

  private unplug(rule: FaultRule): void {
    const { nic, run } = this;
    if (!run.isRemoved) {
      this.failDevice(rule, 'is removed');
      for (const id of [...nic.cm.ids]) if (id.run === run) id.onDeviceRemoved();
    }
    run.unplug(rule);
  }

  private failDevice(rule: FaultRule, what: string): void {
    const { nic, run } = this;
    const cause = causeFromRule(rule);
    run.explain(`the device ${what} with the event device_fatal: ${cause}`);
    run.raise('device_fatal');
    for (const qp of nic.queuePairs.values())
      if (qp.run === run) this.failing.set(qp, `the device has failed: ${cause}`);
    this.failQueuePairs();
  }

  /** Thousands of them take long, so other runs' traffic goes on in between. */
  private failQueuePairs(): void {
    const { engine } = this.nic;
    const { clock } = engine;
    clock.refresh();
    const end = clock.now + SLICE_MS;
    for (const [qp, cause] of this.failing) {
      this.failing.delete(qp);
      qp.setCause(cause);
      qp.fail();
      clock.refresh();
      if (clock.now >= end) break;
    }
    engine.settle();
    if (this.isBusy) this.timer.start(1);
  }
}

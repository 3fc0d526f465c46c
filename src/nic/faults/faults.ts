import type { Status } from '../../model/codes.js';
import { VerbsError } from '../../model/errors.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Nic } from '../nic.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { Run } from '../run.js';
import type { Action, FaultRule, Verb } from './rules.js';
import type { Trigger } from './trigger.js';

const SLICE_MS = 2;

const PACKET_ACTIONS: readonly Action[] = ['drop', 'duplicate', 'reorder', 'corrupt', 'delay'];

export const causeFromRule = ({ text }: FaultRule): string => `the fault rule "${text}" made it fail`;

/** A run's rules on one device. It carries out those that do not act on packets; the interceptor does the others. */
export class Faults {
  readonly onPackets: readonly Trigger[];
  /** The rules that have cut the run off, for now or for good. */
  readonly outages = new Set<FaultRule>();
  private readonly timers: HeapTimer[] = [];
  private fatal: FaultRule | undefined = undefined;

  constructor(
    private readonly nic: Nic,
    private readonly run: Run,
    private readonly triggers: readonly Trigger[],
  ) {
    this.onPackets = this.triggers.filter(({ rule }) => PACKET_ACTIONS.includes(rule.action));
    for (const trigger of this.triggers) {
      if (trigger.rule.action === 'link-down') this.schedule(trigger.rule.after, () => this.takeLinkDown(trigger));
      if (trigger.rule.action === 'device-fatal') this.schedule(trigger.rule.after, () => this.failDevice(trigger));
    }
  }

  attempt(verb: Verb): void {
    if (this.fatal) throw new VerbsError('EIO', `the device has failed: ${causeFromRule(this.fatal)}`);
    this.nic.engine.clock.refresh();
    for (const trigger of this.triggers) {
      const { rule } = trigger;
      if (rule.verb === verb && trigger.fires()) throw new VerbsError(rule.errno, `${verb}: ${causeFromRule(rule)}`);
    }
  }

  /** Gives a request that is about to be carried out the status that a rule has for it, and returns that rule. */
  injectError(request: { status: Status }, name: string): FaultRule | undefined {
    for (const trigger of this.triggers) {
      const { status, opcode } = trigger.rule;
      if (status === undefined || (opcode === undefined ? name === 'recv' : opcode !== name) || !trigger.fires())
        continue;
      request.status = status;
      return trigger.rule;
    }
    return undefined;
  }

  stop(): void {
    for (const timer of this.timers) timer.dispose();
  }

  private schedule(milliseconds: number, action: () => void): void {
    const timer = this.nic.engine.timers.create(action);
    timer.start(milliseconds);
    this.timers.push(timer);
  }

  private takeLinkDown(trigger: Trigger): void {
    const { rule } = trigger;
    trigger.fired = 1;
    this.outages.add(rule);
    this.run.setPortState('down');
    if (rule.for === Number.POSITIVE_INFINITY) return;
    this.schedule(rule.for, () => {
      this.outages.delete(rule);
      if (this.outages.size === 0) this.run.setPortState('active');
    });
  }

  private failDevice(trigger: Trigger): void {
    const cause = causeFromRule(trigger.rule);
    trigger.fired = 1;
    this.fatal = trigger.rule;
    this.outages.add(trigger.rule);
    this.run.explain(`the device fails with the event device_fatal: ${cause}`);
    this.run.raise('device_fatal');
    this.failQueuePairs([...this.nic.queuePairs.values()].filter((qp) => qp.run === this.run).reverse(), cause);
  }

  /** Thousands of them take long, so other runs' traffic goes on in between. */
  private failQueuePairs(remaining: QueuePair[], cause: string): void {
    const { clock } = this.nic.engine;
    for (const end = clock.now + SLICE_MS; remaining.length > 0 && clock.now < end; clock.refresh()) {
      const qp = remaining.pop() as QueuePair;
      qp.setCause(`the device has failed: ${cause}`);
      qp.fail();
    }
    if (remaining.length > 0) this.schedule(1, () => this.failQueuePairs(remaining, cause));
  }
}

import { type Clock, type Random, seededRandom } from '../../model/environment.js';
import type { Fault } from '../../model/faults.js';
import type { Owner } from '../owner.js';
import type { Aim } from './aim.js';
import { type FaultRule, hasMoment } from './rules.js';

/** How often a rule has fired. */
export interface FaultCount {
  readonly rule: string;
  readonly fired: number;
}

/** Decides when one rule fires. Each has its own random numbers, so that adding a rule leaves the others' choices alone. */
export class Trigger {
  fired = 0;
  /** Its moment has come, and there is no second one. */
  isSpent = false;
  /** The process whose call or request it has last fired on. */
  victim: Owner | undefined = undefined;
  readonly random: Random;
  private seen = 0;
  private readonly from: number;

  constructor(
    readonly id: number,
    readonly rule: FaultRule,
    readonly aim: Aim,
    private readonly clock: Clock,
    seed: number,
  ) {
    this.random = seededRandom(seed);
    this.from = clock.now + rule.after;
  }

  get fault(): Fault {
    return { id: this.id, rule: this.rule.text, fired: this.fired };
  }

  /** Call this once for each thing that the rule's action and filters apply to. */
  fires(): boolean {
    const { rule, from } = this;
    const { now } = this.clock;
    // The time of an outage counts from its moment.
    if (now < from || (hasMoment(rule) ? this.isSpent : now >= from + rule.for)) return false;
    const place = ++this.seen;
    const { nth, every } = rule;
    const isPicked =
      every === undefined ? (nth ?? place) === place : place >= (nth ?? every) && (place - (nth ?? 0)) % every === 0;
    if (!isPicked || this.random() >= rule.chance * 2 ** 32) return false;
    this.fired++;
    this.isSpent = hasMoment(rule);
    return true;
  }
}

/** The lines with which a run ends. */
export function describeCounts(counts: readonly FaultCount[], seed: number): string[] {
  const lines = counts.map(({ rule, fired }) =>
    fired === 0
      ? `warning: fault ${rule} never fired`
      : `fault ${rule} fired ${fired} ${fired === 1 ? 'time' : 'times'}`,
  );
  return counts.length > 0 ? [...lines, `the faults had --seed ${seed}`] : lines;
}

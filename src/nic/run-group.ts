import { seededRandom } from '../model/environment.js';
import type { Gid } from '../model/gid.js';
import type { Stack } from '../model/stack.js';
import type { Timers } from './datapath/timers.js';
import { PassedPackets } from './faults/passed.js';
import type { FaultRule } from './faults/rules.js';
import { type FaultCount, Trigger } from './faults/trigger.js';
import type { Capture } from './observation/capture.js';
import { Explainer } from './observation/explainer.js';
import { Usage } from './observation/usage.js';
import type { Run } from './run.js';

export interface RunSettings {
  /** Behave as the least forgiving hardware does. */
  readonly strict?: boolean;
  /** With `udp`, its traffic to other NICs never takes shared memory. */
  readonly link?: 'auto' | 'udp';
  readonly faults?: readonly FaultRule[];
  readonly seed?: number;
  readonly capture?: Capture;
  /** Its programs tell the stack of each call. */
  readonly stacks?: boolean;
  /** Gets one line for each error completion, refused call and dropped packet. */
  readonly explain?: (line: string) => void;
  /** Gets the one line that is worth saying unasked: that the NIC's address cannot serve the program. */
  readonly advise?: (line: string) => void;
}

/** What all devices of one `verbwire run` share: settings, the rules' counters, a capture and explanations. */
export class RunGroup {
  strict = false;
  link: 'auto' | 'udp' = 'auto';
  triggers: readonly Trigger[] = [];
  capture: Capture | undefined = undefined;
  /** After `end`, a capture's pipe may take longer. */
  captured: Promise<void> | undefined = undefined;
  /** One for each NIC. `Run.join` adds them. */
  readonly members: Run[] = [];
  readonly passed = new PassedPackets();
  readonly usage = new Usage();
  wantsStacks = false;
  /** That of the command that is being carried out. A request has its own, in `list.postedAt`. */
  callStack: Stack | undefined = undefined;
  private explainer: Explainer | undefined = undefined;
  private adviser: RunSettings['advise'] = undefined;

  /** The times of the fault rules count from now. A group that was never begun has the default settings. */
  static begin(timers: Timers, settings: RunSettings): RunGroup {
    const { strict = false, link = 'auto', faults = [], seed = 0, capture, explain } = settings;
    const group = new RunGroup();
    const seeds = seededRandom(seed);
    timers.clock.refresh();
    group.strict = strict;
    group.link = link;
    group.wantsStacks = settings.stacks === true;
    group.triggers = faults.map((rule) => new Trigger(rule, timers.clock, seeds()));
    group.capture = capture;
    group.captured = capture?.file.closed;
    group.adviser = settings.advise;
    if (explain) group.explainer = new Explainer(timers, explain);
    return group;
  }

  get isExplaining(): boolean {
    return this.explainer !== undefined;
  }

  memberAt(address: Gid): Run | undefined {
    return this.members.find(({ nic }) => nic?.port.address.equals(address));
  }

  explain(line: string): void {
    this.explainer?.say(line);
  }

  advise(line: string): void {
    this.adviser?.(line);
    this.adviser = undefined;
  }

  /** Completes the capture. Objects that outlive the run meet no more faults. */
  end(): FaultCount[] {
    const counts = this.triggers.map(({ rule, fired }) => ({ rule: rule.text, fired }));
    for (const { interceptor } of this.members) interceptor?.flush();
    this.capture?.file.end();
    for (const member of this.members) member.leave();
    this.explainer?.flush();
    this.triggers = [];
    this.capture = undefined;
    this.explainer = undefined;
    return counts;
  }
}

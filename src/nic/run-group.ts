import { type Random, seededRandom } from '../model/environment.js';
import type { Gid } from '../model/gid.js';
import type { Stack } from '../model/stack.js';
import type { Timers } from './datapath/timers.js';
import { PassedPackets } from './faults/passed.js';
import { RuleSet } from './faults/rule-set.js';
import type { FaultCount } from './faults/trigger.js';
import type { Capture } from './observation/capture.js';
import { Explainer } from './observation/explainer.js';
import type { Trace } from './observation/trace.js';
import { Usage } from './observation/usage.js';
import { Owner } from './owner.js';
import type { Run } from './run.js';
import { type FindingListener, Sanitizer } from './sanitizer/sanitizer.js';

export interface RunSettings {
  /** Behave as the least forgiving hardware does. */
  readonly strict?: boolean;
  /** With `udp`, its traffic to other NICs never takes shared memory. */
  readonly link?: 'auto' | 'udp';
  readonly seed?: number;
  readonly capture?: Capture;
  /** Its programs tell the stack of each call. */
  readonly stacks?: boolean;
  /** Gets the misuse that the sanitizer finds. It implies `stacks`. */
  readonly sanitize?: FindingListener;
  /** Gets one line for each error completion, refused call and dropped packet. */
  readonly explain?: (line: string) => void;
  /** Gets the one line that is worth saying unasked: that the NIC's address cannot serve the program. */
  readonly advise?: (line: string) => void;
}

/** What all devices of one `verbwire run` share: settings, fault rules, a capture and explanations. */
export class RunGroup {
  strict = false;
  link: 'auto' | 'udp' = 'auto';
  capture: Capture | undefined = undefined;
  /** After `end`, a capture's pipe may take longer. */
  captured: Promise<void> | undefined = undefined;
  /** One for each NIC. `Run.join` adds them. */
  readonly members: Run[] = [];
  rules = new RuleSet(this.members);
  /** The process whose call is being served. */
  caller = new Owner();
  /** A queue pair has been told to reorder, so the seed matters even with no rule. */
  hasShuffled = false;
  private orderSeeds = seededRandom(0);
  /** Only in a sweep. */
  trace: Trace | undefined = undefined;
  readonly passed = new PassedPackets();
  readonly usage = new Usage();
  wantsStacks = false;
  sanitizer: Sanitizer | undefined = undefined;
  /** That of the command that is being carried out. A request has its own, in `list.postedAt`. */
  callStack: Stack | undefined = undefined;
  private explainer: Explainer | undefined = undefined;
  private adviser: RunSettings['advise'] = undefined;

  /** Add its rules once its devices have joined. A group that was never begun has the default settings. */
  static begin(timers: Timers, settings: RunSettings): RunGroup {
    const { strict = false, link = 'auto', seed = 0, capture, explain } = settings;
    const group = new RunGroup();
    group.strict = strict;
    group.orderSeeds = seededRandom(~seed);
    group.link = link;
    group.sanitizer = settings.sanitize && new Sanitizer(settings.sanitize);
    group.wantsStacks = settings.stacks === true || settings.sanitize !== undefined;
    group.rules = new RuleSet(group.members, timers, seed);
    group.capture = capture;
    group.captured = capture?.file.closed;
    group.adviser = settings.advise;
    if (explain) group.explainer = new Explainer(timers, explain);
    return group;
  }

  get isExplaining(): boolean {
    return this.explainer !== undefined;
  }

  /** For a transport without order. In a strict run it reorders by these numbers. */
  newShuffle(): Random | undefined {
    this.hasShuffled ||= this.strict;
    return this.strict ? seededRandom(this.orderSeeds()) : undefined;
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
    for (const { interceptor } of this.members) interceptor?.flush();
    const counts = this.rules.end();
    this.capture?.file.end();
    for (const member of this.members) member.leave();
    this.explainer?.flush();
    this.capture = undefined;
    this.explainer = undefined;
    return counts;
  }
}

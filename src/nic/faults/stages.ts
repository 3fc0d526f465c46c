/** What the rules do to packets. Each rule is a stage, which hands what is left to the next. */
import type { FrameCopy } from '../../links/frame-copy.js';
import { Fifo } from '../../model/collections.js';
import type { Direction } from '../../wire/capture/packet.js';
import type { PacketName } from '../../wire/names.js';
import type { HeapTimer, Timers } from '../datapath/timers.js';
import type { Subject } from './aim.js';
import { type Action, hasMoment } from './rules.js';
import type { Trigger } from './trigger.js';

/** Where a packet leaves a device of the run, or reaches one. */
export interface End extends Subject {
  readonly direction: Direction;
}

/** A packet on its way through the stages. */
export interface InterceptedPacket {
  readonly frame: FrameCopy;
  readonly name: PacketName;
  readonly direction: Direction;
  /** Those that are the run's. A rule may pick it at either. */
  readonly ends: readonly End[];
  /** Of multicast that the run has sent, on arrival: a rule that could pick it there has had its turn. */
  readonly origin?: End;
  /** What the rules have done to it. */
  readonly notes: readonly string[];
  arrive(frame: FrameCopy): void;
}

export type PacketHandler = (packet: InterceptedPacket) => void;

/** How a capture's comment says that a rule has acted. */
export const noteOf = (action: Action, rule: string): string => `verbwire fault: ${action} (${rule})`;

/** A reordered packet goes behind the next one, or after this long if none comes. */
const LONGEST_REORDER_MS = 1;

/** A stage that holds this many loses further ones, as a full queue in a switch does. */
const MAX_HELD = 16_384;

/** What lies around a stage. */
export interface StageOutputs {
  readonly next: PacketHandler;
  readonly lose: PacketHandler;
  /** The packet that the rule's moment follows has passed. */
  onMoment(): void;
}

export class Stage {
  private readonly held = new Fifo<{ packet: InterceptedPacket; due: number }>();
  private readonly timer: HeapTimer;

  constructor(
    readonly trigger: Trigger,
    private readonly timers: Timers,
    private readonly outputs: StageOutputs,
  ) {
    this.timer = timers.create(() => this.release(timers.clock.now));
  }

  pass(packet: InterceptedPacket): void {
    const { next, lose } = this.outputs;
    const { action, text, delay = LONGEST_REORDER_MS } = this.trigger.rule;
    if (!this.applies(packet) || !this.trigger.fires()) {
      next(packet);
      if (action === 'reorder' && packet.direction === this.held.oldest?.packet.direction) this.flush();
      return;
    }
    const noted = { ...packet, notes: [...packet.notes, noteOf(action, text)] };
    if (hasMoment(this.trigger.rule)) {
      next(noted);
      this.outputs.onMoment();
    } else if (action === 'drop' || this.held.size === MAX_HELD) {
      lose(noted);
    } else if (action === 'duplicate') {
      next(packet);
      next(noted);
    } else if (action === 'corrupt') {
      next({ ...noted, frame: packet.frame.corrupted(this.trigger.random()) });
    } else {
      this.hold(noted, delay);
    }
  }

  /** Lets go of all that it holds. */
  flush(): void {
    this.release(Number.POSITIVE_INFINITY);
  }

  private applies({ name, ends, origin }: InterceptedPacket): boolean {
    const { rule, aim } = this.trigger;
    const picks = (end: End): boolean => (rule.direction ?? end.direction) === end.direction && aim.picks(end);
    return (rule.opcode ?? name) === name && ends.some(picks) && !(origin && picks(origin));
  }

  private hold(packet: InterceptedPacket, milliseconds: number): void {
    this.held.push({ packet, due: this.timers.clock.now + milliseconds });
    if (!this.timer.running) this.timer.start(milliseconds);
  }

  private release(until: number): void {
    const { held, timer } = this;
    for (let entry = held.oldest; entry && entry.due <= until; entry = held.oldest) {
      held.shift();
      this.outputs.next(entry.packet);
    }
    if (held.oldest) timer.startAt(held.oldest.due);
    else timer.dispose();
  }
}

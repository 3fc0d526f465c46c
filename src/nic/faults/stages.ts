/** What the rules do to packets. Each rule is a stage, which hands what is left to the next. */
import type { Direction, FrameCopy } from '../../links/frame-copy.js';
import { Fifo } from '../../model/collections.js';
import type { PacketName } from '../../wire/names.js';
import type { HeapTimer, Timers } from '../datapath/timers.js';
import type { Action } from './rules.js';
import type { Trigger } from './trigger.js';

/** A packet on its way through the stages. */
export interface InterceptedPacket {
  readonly frame: FrameCopy;
  readonly name: PacketName;
  readonly direction: Direction;
  /** Both its ends may be the run's, so it counts as going either way. */
  readonly isInternal: boolean;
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

export class Stage {
  private readonly held = new Fifo<{ packet: InterceptedPacket; due: number }>();
  private readonly timer: HeapTimer;

  constructor(
    private readonly trigger: Trigger,
    private readonly timers: Timers,
    private readonly next: PacketHandler,
    private readonly lose: PacketHandler,
  ) {
    this.timer = timers.create(() => this.release(timers.clock.now));
  }

  readonly pass = (packet: InterceptedPacket): void => {
    const { action, text, delay = LONGEST_REORDER_MS } = this.trigger.rule;
    if (!this.applies(packet) || !this.trigger.fires()) {
      this.next(packet);
      if (action === 'reorder' && packet.direction === this.held.oldest?.packet.direction) this.flush();
      return;
    }
    const noted = { ...packet, notes: [...packet.notes, noteOf(action, text)] };
    if (action === 'drop' || this.held.size === MAX_HELD) {
      this.lose(noted);
    } else if (action === 'duplicate') {
      this.next(packet);
      this.next(noted);
    } else if (action === 'corrupt') {
      this.next({ ...noted, frame: packet.frame.corrupted(this.trigger.random()) });
    } else {
      this.hold(noted, delay);
    }
  };

  /** Lets go of all that it holds. */
  flush(): void {
    this.release(Number.POSITIVE_INFINITY);
  }

  private applies({ name, direction, isInternal }: InterceptedPacket): boolean {
    const { opcode = name, direction: wanted = direction } = this.trigger.rule;
    return opcode === name && (wanted === direction || isInternal);
  }

  private hold(packet: InterceptedPacket, milliseconds: number): void {
    this.held.push({ packet, due: this.timers.clock.now + milliseconds });
    if (!this.timer.running) this.timer.start(milliseconds);
  }

  private release(until: number): void {
    const { held, timer } = this;
    for (let entry = held.oldest; entry && entry.due <= until; entry = held.oldest) {
      held.shift();
      this.next(entry.packet);
    }
    if (held.oldest) timer.startAt(held.oldest.due);
    else timer.dispose();
  }
}

import type { Clock } from '../../model/environment.js';
import type { Engine } from './engine.js';
import type { Steppable } from './engine-loop.js';

/** An engine is polled for this long after its last work. After that its links must wake it. */
const POLLED_MS = 10;

class Member {
  isPolled = true;
  lastWork = 0;

  constructor(readonly engine: Engine) {}
}

/** The engines of one thread, run as one. Polling a link takes a system call, so only those in use are polled. */
export class EngineGroup implements Steppable {
  readonly timers = this;
  private readonly members: readonly Member[];

  /** All engines have this clock. */
  constructor(
    engines: readonly Engine[],
    readonly clock: Clock,
  ) {
    this.members = engines.map((engine) => new Member(engine));
  }

  get hasWork(): boolean {
    const { members } = this;
    for (let index = 0; index < members.length; index++) if (members[index].engine.hasWork) return true;
    return false;
  }

  get nextCheck(): number {
    const { members } = this;
    let next = Number.POSITIVE_INFINITY;
    for (let index = 0; index < members.length; index++) next = Math.min(next, members[index].engine.timers.nextCheck);
    return next;
  }

  /** One of its links is readable. */
  poll(engine: Engine): void {
    const { members } = this;
    for (let index = 0; index < members.length; index++) if (members[index].engine === engine) this.use(members[index]);
  }

  step(): boolean {
    const { members, clock } = this;
    let hasReceived = false;
    clock.refresh();
    for (let index = 0; index < members.length; index++) {
      const member = members[index];
      const { engine } = member;
      if (engine.hasWork || engine.timers.nextCheck <= clock.now) this.use(member);
      if (!member.isPolled) {
        engine.publisher.publish();
      } else if (engine.step()) {
        this.use(member);
        hasReceived = true;
      } else if (clock.now - member.lastWork > POLLED_MS && engine.trySleep()) {
        member.isPolled = false;
      }
    }
    return hasReceived;
  }

  transmit(): void {
    const { members } = this;
    for (let index = 0; index < members.length; index++) {
      const { engine } = members[index];
      if (engine.hasWork) {
        engine.transmit();
        this.use(members[index]);
      } else {
        engine.publisher.publish();
      }
    }
  }

  trySleep(): boolean {
    const { members } = this;
    for (let index = 0; index < members.length; index++)
      if (members[index].isPolled && !members[index].engine.trySleep()) return false;
    return true;
  }

  stayAwake(): void {
    const { members } = this;
    for (let index = 0; index < members.length; index++) if (members[index].isPolled) members[index].engine.stayAwake();
  }

  private use(member: Member): void {
    member.isPolled = true;
    member.lastWork = this.clock.now;
  }
}

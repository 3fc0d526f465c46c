import { Alarm } from '../os/alarm.js';
import type { Host } from './call.js';

const SHORTEST_PAUSE_MS = 0.015;
const LONGEST_PAUSE_MS = 32;

/** A pause is this fraction of the time since a send was last found, so the delay grows only with idleness. */
const PAUSE_PER_SILENCE = 1 / 8;

/** However many records there are to read, reading them takes at most a third of the time. */
const PAUSE_PER_LOOK = 2;

export interface Polled {
  /** Looks for posts that nothing has announced. True if it found one. */
  look(): boolean;
}

type PollHost = Pick<Host, 'nic' | 'runEngine'>;

const polls = new WeakMap<Host['nic'], Poll>();

/** Some drivers post with a plain store, which wakes nobody. So the daemon polls, with backoff. */
export class Poll {
  private readonly watched: Polled[] = [];
  private readonly alarm = new Alarm(LONGEST_PAUSE_MS, () => this.onAlarm());
  private lastFind = Number.NEGATIVE_INFINITY;
  private pause = LONGEST_PAUSE_MS;

  private constructor(private readonly host: PollHost) {}

  /** Returns the way to stop. All on one NIC share one timer, which ends with the last of them. */
  static watch(host: PollHost, polled: Polled): () => void {
    const poll = polls.get(host.nic) ?? new Poll(host);
    polls.set(host.nic, poll);
    poll.watched.push(polled);
    return () => poll.forget(polled);
  }

  /** A post is likely soon, as after a completion. */
  static expectPost(nic: Host['nic']): void {
    const poll = polls.get(nic);
    if (!poll) return;
    poll.lastFind = nic.engine.clock.now;
    if (poll.pause > 4 * SHORTEST_PAUSE_MS) poll.alarm.start(SHORTEST_PAUSE_MS);
    poll.pause = SHORTEST_PAUSE_MS;
  }

  private forget(polled: Polled): void {
    this.watched.splice(this.watched.indexOf(polled), 1);
    if (this.watched.length > 0) return;
    this.alarm.close();
    polls.delete(this.host.nic);
  }

  private onAlarm(): number {
    const { watched, host } = this;
    const { engine } = host.nic;
    const { clock } = engine;
    clock.refresh();
    const start = clock.now;
    for (let index = 0; index < watched.length; index++) if (watched[index].look()) this.lastFind = start;
    clock.refresh();
    const least = Math.max((clock.now - start) * PAUSE_PER_LOOK, SHORTEST_PAUSE_MS);
    if (engine.hasWork) host.runEngine();
    this.pause = Math.min(Math.max((start - this.lastFind) * PAUSE_PER_SILENCE, least), LONGEST_PAUSE_MS);
    return this.pause;
  }
}

import type { Host } from '../../../host/call.js';
import { Alarm } from '../../../os/alarm.js';

const SHORTEST_PAUSE_MS = 0.015;
const LONGEST_PAUSE_MS = 32;

/** A pause is this fraction of the time since a send was last found, so the delay grows only with idleness. */
const PAUSE_PER_SILENCE = 1 / 8;

/** However many records there are to read, reading them takes at most a third of the time. */
const PAUSE_PER_LOOK = 2;

export interface Polled {
  /** Looks for doorbells that the shim did not announce. True if it found a send. */
  look(): boolean;
}

const polls = new WeakMap<Host, Poll>();

/** A program that writes its own entries rings with a plain store, which wakes nobody. So the daemon polls, with backoff. */
export class Poll {
  private readonly watched: Polled[] = [];
  private readonly alarm = new Alarm(LONGEST_PAUSE_MS, () => this.onAlarm());
  private lastFind = Number.NEGATIVE_INFINITY;

  private constructor(private readonly host: Host) {}

  /** Returns the way to stop. All of a daemon's contexts share one timer, which ends with the last of them. */
  static watch(host: Host, polled: Polled): () => void {
    const poll = polls.get(host) ?? new Poll(host);
    polls.set(host, poll);
    poll.watched.push(polled);
    return () => poll.forget(polled);
  }

  private forget(polled: Polled): void {
    this.watched.splice(this.watched.indexOf(polled), 1);
    if (this.watched.length > 0) return;
    this.alarm.close();
    polls.delete(this.host);
  }

  private onAlarm(): number {
    const { watched, host } = this;
    const { engine } = host.nic;
    const { clock } = engine;
    clock.refresh();
    const start = clock.now;
    for (let index = 0; index < watched.length; index++) if (watched[index].look()) this.lastFind = start;
    clock.refresh();
    const pause = Math.max((start - this.lastFind) * PAUSE_PER_SILENCE, (clock.now - start) * PAUSE_PER_LOOK);
    if (engine.hasWork) host.runEngine();
    return Math.min(Math.max(pause, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
  }
}

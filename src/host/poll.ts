import { Alarm } from '../os/alarm.js';
import { Scanner } from '../os/scanner.js';
import type { Host } from './call.js';

const SHORTEST_PAUSE_MS = 0.015;
const LONGEST_PAUSE_MS = 32;

/** A pause is this fraction of the time since a send was last found, so the delay grows only with idleness. */
const PAUSE_PER_SILENCE = 1 / 8;

/** However many records there are to read, reading them takes at most a third of the time. */
const PAUSE_PER_LOOK = 2;

/** Registers are also scanned this often, so that a post after a silence is seen within 2 ms. Each scan costs about 25 µs. */
const SCAN_PAUSE_MS = 1.45;

/** While the scanner looks more often than the timer would, the timer has nothing to add. */
const PAUSE_BESIDE_SCANS_MS = 999;

/** Posts that were announced write registers too. Looks that they cause take at most one part in so many of the time. */
const PAUSE_PER_VAIN_LOOK = 16;

export interface Polled {
  /** The addresses of words that a post makes other than zero, and that `look` clears. */
  readonly registers?: readonly number[];
  /** Looks for posts that nothing has announced. True if it found one. */
  look(): boolean;
}

type PollHost = Pick<Host, 'nic' | 'runEngine'>;

const polls = new WeakMap<Host['nic'], Poll>();

/** Some drivers post with a plain store, which wakes nobody. So the daemon polls, with backoff. */
export class Poll {
  private readonly watched: Polled[] = [];
  private readonly alarm = new Alarm(LONGEST_PAUSE_MS, () => this.onAlarm());
  private scanner: Scanner | undefined = undefined;
  /** Whether the scanner sees all that is watched. */
  private isScanned = false;
  private lastFind = Number.NEGATIVE_INFINITY;
  private pause = LONGEST_PAUSE_MS;
  /** How long the last look took. */
  private lookMs = 0;
  private ignoresScansUntil = 0;

  private constructor(private readonly host: PollHost) {}

  /** Returns the way to stop. All on one NIC share one timer, which ends with the last of them. */
  static watch(host: PollHost, polled: Polled): () => void {
    const poll = polls.get(host.nic) ?? new Poll(host);
    polls.set(host.nic, poll);
    poll.watched.push(polled);
    if (polled.registers) poll.scanner ??= new Scanner(SCAN_PAUSE_MS, () => poll.onScan());
    poll.listRegisters();
    if (!poll.isScanned) poll.alarm.start(poll.pause);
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
    this.listRegisters();
    if (this.watched.length > 0) return;
    this.alarm.close();
    this.scanner?.close();
    polls.delete(this.host.nic);
  }

  private listRegisters(): void {
    this.scanner?.setWords(this.watched.flatMap(({ registers = [] }) => registers));
    this.isScanned = this.scanner?.isRunning === true && this.watched.every(({ registers }) => registers);
  }

  private onScan(): void {
    const { clock } = this.host.nic.engine;
    clock.refresh();
    const start = clock.now;
    if (start < this.ignoresScansUntil) return;
    this.alarm.start(this.onAlarm());
    if (this.lastFind < start) this.ignoresScansUntil = start + this.lookMs * PAUSE_PER_VAIN_LOOK;
  }

  private onAlarm(): number {
    const { watched, host } = this;
    const { engine } = host.nic;
    const { clock } = engine;
    clock.refresh();
    const start = clock.now;
    for (let index = 0; index < watched.length; index++) if (watched[index].look()) this.lastFind = start;
    clock.refresh();
    this.lookMs = clock.now - start;
    const least = Math.max(this.lookMs * PAUSE_PER_LOOK, SHORTEST_PAUSE_MS);
    if (engine.hasWork) host.runEngine();
    this.pause = Math.min(Math.max((start - this.lastFind) * PAUSE_PER_SILENCE, least), LONGEST_PAUSE_MS);
    return this.isScanned && this.pause > SCAN_PAUSE_MS ? PAUSE_BESIDE_SCANS_MS : this.pause;
  }
}

import type { Link } from '../../links/link.js';
import type { Probe } from '../../links/probes.js';
import type { Gid } from '../../model/gid.js';
import type { CaughtUp } from '../../transport/port.js';
import type { Engine } from '../datapath/engine.js';
import type { HeapTimer } from '../datapath/timers.js';

/** A kernel accepts a probe at once. If that takes longer, the host is out of reach. */
const CONNECT_MS = 50;
/** A NIC that is later than this counts as gone, until it replies. */
const LATEST_MS = 10_000;
/** How long a peer that takes no probes, such as a card, gets none. */
const ABSENT_MS = 1000;
const LONGEST_POLL_MS = 100;

/** Waits until the NIC at an address has answered all that it was sent. One probe at a time serves all queue pairs. */
export class PeerProbe {
  private probe: Probe | undefined = undefined;
  /** Those who asked before `probe` was sent, and those who must wait for the next. */
  private served: CaughtUp[] = [];
  private queued: CaughtUp[] = [];
  /** The pauses between polls, added up, so that time in which this NIC did not run does not count. */
  private waitedMs = 0;
  private absentUntil = 0;
  private peerOverruns = 0;
  private readonly timer: HeapTimer;

  constructor(
    private readonly engine: Engine,
    private readonly link: Link,
    private readonly peer: Gid,
  ) {
    this.timer = engine.timers.create(() => this.poll());
  }

  afterCatchUp(callback: CaughtUp): void {
    this.queued.push(callback);
    if (this.probe === undefined) this.send();
    else if (this.waitedMs >= LATEST_MS) this.release(this.queued.splice(0));
  }

  private send(): void {
    this.served = this.queued.splice(0);
    this.waitedMs = 0;
    this.probe = this.engine.clock.now < this.absentUntil ? undefined : this.link.probes?.send(this.peer);
    if (this.probe) this.poll();
    else this.release(this.served.splice(0));
  }

  private poll(): void {
    const probe = this.probe as Probe;
    const state = probe.poll();
    if (state === 'late' || (state === 'connecting' && this.waitedMs < CONNECT_MS)) {
      const pause = Math.min(1 + this.waitedMs / 8, LONGEST_POLL_MS);
      this.waitedMs += pause;
      this.timer.start(pause);
      if (this.waitedMs >= LATEST_MS) this.release([...this.served.splice(0), ...this.queued.splice(0)]);
      return;
    }
    if (state === 'replied') this.peerOverruns = probe.overruns;
    else this.absentUntil = this.engine.clock.now + ABSENT_MS;
    probe.close();
    this.probe = undefined;
    this.release(this.served.splice(0));
    if (this.queued.length > 0) this.send();
  }

  /** The peer's answers may still wait unread on this side. */
  private release(callbacks: readonly CaughtUp[]): void {
    if (callbacks.length === 0) return;
    this.engine.catchUp.afterwards(() => {
      const overruns = this.peerOverruns + (this.link.probes?.overruns() ?? 0);
      for (const callback of callbacks) callback(overruns);
    });
  }
}

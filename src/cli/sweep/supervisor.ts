/** Within a case: watches the command until it ends or its time is up, and then ends all that it has started. */
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TraceReport } from '../../host/control.js';
import { DaemonConnection } from '../../host/launcher/connection.js';
import type { LaunchedRun } from '../../host/launcher/run.js';
import { HALT_SIGNAL } from '../../host/shim-protocol.js';
import { Gid } from '../../model/gid.js';
import { commandOf, threadsOf } from '../../os/proc.js';
import type { Outcome } from '../../os/process.js';
import {
  acceptsSignal,
  adoptOrphans,
  descendants,
  listensOnTcp,
  millisecondsStarved,
  signalThread,
} from '../../os/process-tree.js';
import type { CaseRequest, CaseResult, Survivor } from './case.js';
import { crashesIn } from './judge.js';

const WATCH_MS = 500;
const POLL_MS = 50;
/** A server that outlives the command gets this long to free what its last client has left. */
const SETTLE_MS = 500;
const LONGEST_HALT_MS = 5000;

/** The connection manager gives a silent peer 69 s. */
const latestEnd = (limit: number): number => 5 * limit + 75_000;

export class Supervisor {
  /** The daemon, which may serve others, and those that hold a cluster's hosts. */
  private readonly helpers = descendants();
  private readonly begun = performance.now();
  private readonly daemon: DaemonConnection | undefined;

  /** The command is about to start. */
  constructor(
    private readonly run: LaunchedRun,
    private readonly request: CaseRequest,
  ) {
    this.daemon = DaemonConnection.open(Gid.parse(request.addresses[0]));
    adoptOrphans();
  }

  async watch(ended: Promise<Outcome>): Promise<CaseResult> {
    try {
      const outcome = await this.awaitInTime(ended);
      const milliseconds = this.elapsed;
      if (outcome) return { outcome, milliseconds, trace: await this.settle() };
      const survivors = this.processes().map(
        (pid): Survivor => ({ pid, name: commandOf(pid), listensOnTcp: listensOnTcp(pid) }),
      );
      return { outcome: { code: null, signal: 'SIGKILL' }, milliseconds, survivors, trace: await this.halt() };
    } finally {
      this.killAll();
    }
  }

  /** One of them may start another meanwhile. One that has become another user's cannot be killed. */
  killAll(): void {
    const kill = (pid: number): boolean => signalThread(pid, threadsOf(pid).at(-1) ?? pid, constants.signals.SIGKILL);
    while (this.processes().filter(kill).length > 0);
  }

  private get elapsed(): number {
    return performance.now() - this.begun;
  }

  private processes(): number[] {
    return descendants().filter((pid) => !this.helpers.includes(pid));
  }

  private async ask(): Promise<TraceReport> {
    const answer = await this.daemon?.ask({ type: 'trace', run: this.run.id, wantsSites: !this.request.rule });
    if (answer?.type !== 'trace') throw new Error('the daemon has died');
    return answer.trace;
  }

  /**
   * The limit does not count what is no fault of the command: the wait for a processor, the NIC's retries, traffic that
   * a rule slows while it counts the packets, and a program's own retries on a link that is down.
   */
  private async awaitInTime(ended: Promise<Outcome>): Promise<Outcome | undefined> {
    const { limit, rule } = this.request;
    if (limit === undefined) return ended;
    for (let [from, packets] = [0, 0]; ; ) {
      const outcome = await Promise.race([ended, sleep(WATCH_MS)]);
      if (outcome) return outcome;
      const trace = await this.ask();
      // Nothing that the others do can change the outcome.
      if (crashesIn(trace).some(({ pid }) => trace.clients.every((client) => client.pid !== pid))) return undefined;
      const isWaiting = trace.rules.some((each) => each.rule === rule && each.fired === 0);
      const isSending = trace.packets > packets && (isWaiting || rule?.startsWith('link-down'));
      packets = trace.packets;
      if (trace.isRetrying || isSending) from = this.elapsed;
      if (this.elapsed > latestEnd(limit)) return undefined;
      if (this.elapsed < from + limit) continue;
      if (this.elapsed > from + limit + Math.max(0, ...descendants().map(millisecondsStarved))) return undefined;
    }
  }

  private async settle(): Promise<TraceReport> {
    for (let waited = 0; ; waited += POLL_MS) {
      const trace = await this.ask();
      if (trace.clients.length === 0 || waited >= SETTLE_MS) return trace;
      await sleep(POLL_MS);
    }
  }

  /** Has each thread of the NIC's clients tell its stack. The rest of the report is from before. */
  private async halt(): Promise<TraceReport> {
    const before = await this.ask();
    const signal = constants.signals[HALT_SIGNAL];
    const asked = before.clients.flatMap(({ pid }) => threadsOf(pid).map((tid) => ({ pid, tid })));
    for (const { pid, tid } of asked) signalThread(pid, tid, signal);
    for (let waited = 0; ; waited += POLL_MS) {
      await sleep(POLL_MS);
      const { threads } = await this.ask();
      const told = new Map(threads.map(({ tid, stack }) => [tid, stack]));
      // A thread blocks the signal in its handler too, so one that does so gets a moment.
      const isDone = ({ tid }: { tid: number }): boolean =>
        told.has(tid) ? told.get(tid) !== undefined : waited >= SETTLE_MS && !acceptsSignal(tid, signal);
      if (asked.every(isDone) || waited >= LONGEST_HALT_MS) return { ...before, threads };
    }
  }
}

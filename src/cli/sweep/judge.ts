/** Says what a run of the command comes to. */
import { constants } from 'node:os';
import type { TraceReport } from '../../host/control.js';
import { CRASH_SIGNALS } from '../../host/shim-protocol.js';
import type { SignaledThread } from '../../nic/observation/trace.js';
import type { ObjectCounts } from '../../nic/observation/usage.js';
import type { CaseResult, Survivor } from './case.js';
import type { Case } from './plan.js';

export const BUGS = ['crashed', 'hung', 'leaked'] as const;
export const OUTCOMES = ['recovered', 'failed', 'not-reached', ...BUGS] as const;

export interface Judgement {
  readonly outcome: (typeof OUTCOMES)[number];
  readonly reason: string;
  /** Where it crashed, or where it hangs. The process that met the fault comes first. */
  readonly threads: readonly SignaledThread[];
}

/** A shell adds it to the number of the signal that has killed its child. */
const KILLED = 128;

const crashSignal = (number: number): string | undefined =>
  CRASH_SIGNALS.find((name) => constants.signals[name] === number);

const namesOf = (survivors: readonly Survivor[]): string => [...new Set(survivors.map(({ name }) => name))].join(', ');

export const crashesIn = ({ threads }: TraceReport): SignaledThread[] =>
  threads.filter(({ signal }) => crashSignal(signal));

function findCrash({ outcome, trace, findings: [finding] = [] }: CaseResult): Judgement | undefined {
  const threads = crashesIn(trace);
  const [first] = threads;
  if (first) return { outcome: 'crashed', reason: `${first.process} got ${crashSignal(first.signal)}`, threads };
  if (finding)
    return { outcome: 'crashed', reason: `the sanitizer found ${finding.kind}: ${finding.message}`, threads };
  const name = crashSignal(outcome.signal ? constants.signals[outcome.signal] : (outcome.code ?? 0) - KILLED);
  return name ? { outcome: 'crashed', reason: `the command ended with ${name}`, threads } : undefined;
}

/** A server cannot know that its client has given up before connecting, so it is right to go on waiting. */
function idleServers(survivors: readonly Survivor[], { clients }: TraceReport, victim?: number): Survivor[] {
  const listens = ({ pid, listensOnTcp }: Survivor): boolean =>
    listensOnTcp || clients.some((client) => client.pid === pid && client.listens);
  const servers = survivors.filter(listens);
  const isIdle = clients.every(({ pid, hasPeer }) => !hasPeer && servers.some((server) => server.pid === pid));
  return isIdle && survivors.every(({ pid }) => pid !== victim) ? servers : [];
}

function findHang({ survivors, trace, milliseconds }: CaseResult, victim?: number): Judgement | undefined {
  if (!survivors) return undefined;
  const servers = idleServers(survivors, trace, victim);
  if (servers.length > 0)
    return { outcome: 'failed', reason: `${namesOf(servers)} was left waiting for a client`, threads: [] };
  const hasEnded = victim !== undefined && survivors.every(({ pid }) => pid !== victim);
  const reason = `${namesOf(survivors)} still ran after ${Math.round(milliseconds / 1000)} s`;
  const rank = ({ pid }: SignaledThread): number => (pid === victim ? 0 : pid);
  const threads = [...trace.threads].sort((one, other) => rank(one) - rank(other) || one.tid - other.tid);
  return { outcome: 'hung', reason: reason + (hasEnded ? '; the process that met the fault had ended' : ''), threads };
}

function findFailure({ outcome: { code, signal } }: CaseResult): Judgement | undefined {
  if (code === 0) return undefined;
  return { outcome: 'failed', reason: `the command ended with ${signal ?? `status ${code}`}`, threads: [] };
}

function findLeak({ trace }: CaseResult, clean: TraceReport): Judgement | undefined {
  const before = new Map(clean.leftOpenBy);
  const leaks = trace.leftOpenBy.flatMap(([program, counts]) => {
    const more = Object.entries(counts).flatMap(([kind, count]) => {
      const extra = count - (before.get(program)?.[kind as keyof ObjectCounts] ?? 0);
      return extra > 0 ? `${extra} ${kind}` : [];
    });
    return more.length > 0 ? `${program} left open ${more.join(', ')}` : [];
  });
  if (leaks.length === 0) return undefined;
  return { outcome: 'leaked', reason: `${leaks.join(' and ')} more than in the clean run`, threads: [] };
}

/** Nothing if the command has passed. */
export const findProblem = (result: CaseResult, victim?: number): Judgement | undefined =>
  findCrash(result) ?? findHang(result, victim) ?? findFailure(result);

export function judge({ rule, mustLeak }: Case, result: CaseResult, clean: TraceReport): Judgement {
  const { fired = 0, victim } = result.trace.rules.find((each) => each.rule === rule) ?? {};
  const problem = findProblem(result, victim);
  if (fired > 0) {
    const leak = mustLeak ? undefined : findLeak(result, clean);
    return problem ?? leak ?? { outcome: 'recovered', reason: 'the command passed', threads: [] };
  }
  if (problem && problem.outcome !== 'failed')
    return { ...problem, reason: `${problem.reason}, before the rule fired` };
  return { outcome: 'not-reached', reason: `the rule never fired${problem ? `; ${problem.reason}` : ''}`, threads: [] };
}

/** The daemon's side of `verbwire sweep`. */

import type { QpState } from '../../model/attributes.js';
import { Trace } from '../../nic/observation/trace.js';
import type { RunGroup } from '../../nic/run-group.js';
import type { Client } from '../call.js';
import type { ControlMessage } from '../control.js';
import type { Daemon } from './daemon.js';

const UNCONNECTED: readonly QpState[] = ['reset', 'init'];

export function beginTrace(group: RunGroup): void {
  group.trace = new Trace();
  group.usage.abandonedBy = new Map();
}

export function noteSignal({ run, pid, owner }: Client, tid: number, signal: number): void {
  // The first frame is the C library's way back from the handler.
  const stack = run.callStack?.frames.length ? { ...run.callStack, frames: run.callStack.frames.slice(1) } : undefined;
  run.trace?.onSignal({ pid, tid, signal, stack, process: owner.name });
}

export function reportTrace(daemon: Daemon, runId: number, wantsSites = false): ControlMessage {
  const group = daemon.runs.get(runId)?.run;
  if (!group?.trace) return { type: 'refused', text: 'the run has ended' };
  const { trace, members, rules, usage } = group;
  const qps = members.flatMap((run) => [...(run.nic?.queuePairs.values() ?? [])].filter((qp) => qp.run === run));
  const ids = members.flatMap((run) => [...(run.nic?.cm.ids ?? [])].filter((id) => id.run === run));
  const connected = new Set([
    ...qps.filter((qp) => !qp.isDestroyed && !UNCONNECTED.includes(qp.attributes.state)).map(({ owner }) => owner),
    ...ids.filter(({ state }) => state === 'talking').map(({ owner }) => owner),
  ]);
  const listening = new Set(ids.filter(({ isListening }) => isListening).map(({ owner }) => owner));
  const clients = daemon.clients().filter(({ run }) => run === group);
  return {
    type: 'trace',
    trace: {
      ...usage.report(),
      sites: wantsSites ? [...trace.sites.values()] : [],
      leftOpenBy: usage.leftOpenByProgram(),
      threads: [...trace.threads.values()],
      requestPackets: trace.packets,
      rules: rules.triggers.map(({ fault, victim }) => ({ ...fault, victim: victim?.pid })),
      clients: clients.map(({ pid, owner }) => ({ pid, hasPeer: connected.has(owner), listens: listening.has(owner) })),
      isRetrying: qps.some((qp) => qp.isRetrying) || ids.some((id) => id.isRetrying),
    },
  };
}

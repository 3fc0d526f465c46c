/** Finds a live run, and has its daemon change its faults. */

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { checkRange, invalid, VerbsError } from '../../model/errors.js';
import type { Fault, FaultCommand } from '../../model/faults.js';
import type { Gid } from '../../model/gid.js';
import { MAX_RULES, parseFaults } from '../../nic/faults/rules.js';
import { readProc } from '../../os/proc.js';
import type { LiveRun } from '../control.js';
import { DaemonConnection, problemWith } from './connection.js';
import { addressesIn } from './survey.js';

export interface RunHandle {
  readonly id: number;
  connect(): DaemonConnection | undefined;
}

const LONGEST_COMMAND_LINE = 100;

/** The socket in the run's folder serves a process that has left the daemon's network namespace too. */
function enclosingRun(): RunHandle | undefined {
  const { VERBWIRE_RUN, VERBWIRE_ROOT = '/', VERBWIRE_SOCKET = '' } = process.env;
  const inFolder = join(VERBWIRE_ROOT, 'socket');
  const connect = (): DaemonConnection | undefined =>
    DaemonConnection.ofRun(existsSync(inFolder) ? inFolder : VERBWIRE_SOCKET);
  return VERBWIRE_RUN ? { id: Number(VERBWIRE_RUN), connect } : undefined;
}

export const runAt = (address: Gid, id: number): RunHandle => ({ id, connect: () => DaemonConnection.open(address) });

async function runsAt(address: Gid): Promise<(LiveRun & RunHandle)[]> {
  const connection = DaemonConnection.open(address);
  const answer = await connection?.ask({ type: 'runs' });
  connection?.close();
  return answer?.type === 'runs' ? answer.runs.map((run) => ({ ...run, ...runAt(address, run.id) })) : [];
}

function describe({ pid }: LiveRun): string {
  const words = readProc(`${pid}/cmdline`).split('\0').slice(2).join(' ').trim();
  return words ? `--run ${pid} (${words.slice(0, LONGEST_COMMAND_LINE)})` : `--run ${pid}`;
}

/** That whose launcher has `pid`. By default the one that this process is part of, or else the user's only one. */
export async function findRun(pid?: number): Promise<RunHandle> {
  const enclosing = pid === undefined ? enclosingRun() : undefined;
  if (enclosing) return enclosing;
  // A daemon answers at each of its addresses.
  const answers = await Promise.all(addressesIn('daemon').map(runsAt));
  const all = [...new Map(answers.flat().map((run) => [run.id, run])).values()];
  const matching = all.filter((run) => run.pid === (pid ?? run.pid));
  if (matching.length === 1) return matching[0];
  if (all.length === 0)
    throw new VerbsError('ENODEV', 'no run of yours is live here; the faults of a cluster are changed from within it');
  const problem =
    matching.length > 0 ? `${matching.length} runs of yours are live` : `process ${pid} is no run of yours`;
  throw invalid(`${problem}; give this command within a run, or choose one with ${all.map(describe).join(' or ')}`);
}

/** Resolves once the change is in force. */
export async function sendFaultCommand(run: RunHandle, command: FaultCommand): Promise<Fault[]> {
  // These also keep the request within the size of a message.
  if (command.type === 'add') parseFaults(command.rules);
  if (command.type === 'remove') checkRange('the number of ids', command.ids.length, 1, MAX_RULES);
  const connection = run.connect();
  if (!connection) throw new VerbsError('ENODEV', 'the run has ended, or its daemon is out of reach');
  const answer = await connection.ask({ type: 'fault', run: run.id, command });
  connection.close();
  if (answer?.type === 'faults') return answer.faults;
  throw answer?.type === 'refused' ? invalid(answer.text) : problemWith('the run', answer);
}

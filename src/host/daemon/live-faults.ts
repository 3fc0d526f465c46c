/** The daemon's side of `verbwire fault`. Only its own user gets this far. */
import { setTimeout as sleep } from 'node:timers/promises';
import { VerbsError } from '../../model/errors.js';
import type { FaultCommand } from '../../model/faults.js';
import type { ControlMessage, LiveRun } from '../control.js';
import type { Daemon } from './daemon.js';

/** A cluster has an id for each host, and is listed once. */
export function listRuns({ runs }: Daemon): LiveRun[] {
  return [...new Map([...runs].map(([id, { run, pid }]) => [run, { id, pid }])).values()];
}

/** Answers once programs would find the change: in their queues, their events and their devices' files. */
export async function changeFaults(daemon: Daemon, runId: number, command: FaultCommand): Promise<ControlMessage> {
  const launcher = daemon.runs.get(runId);
  if (!launcher) return { type: 'refused', text: 'the run has ended' };
  const { rules } = launcher.run;
  try {
    const faults = rules.execute(command);
    if (command.type === 'add') launcher.tell({ type: 'has-faults' });
    daemon.scheduler.run(true);
    while (rules.isBusy) await sleep(1);
    await daemon.trees.written();
    return { type: 'faults', faults };
  } catch (error) {
    const { message, stack } = error as Error;
    return { type: 'refused', text: error instanceof VerbsError ? message : `the command failed: ${stack}` };
  }
}

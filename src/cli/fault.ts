import { findRun, sendFaultCommand } from '../host/launcher/live-faults.js';
import type { Fault, FaultCommand } from '../model/faults.js';
import { printable } from '../model/text.js';
import { table } from './output.js';

function render(faults: readonly Fault[]): string {
  const rows = faults.map(({ id, rule, fired }) => [String(id), printable(rule), String(fired)]);
  return rows.length > 0 ? table([['ID', 'RULE', 'FIRED'], ...rows], 2) : 'The run has no faults.';
}

export async function fault(command: FaultCommand, { run, json }: { run?: number; json?: boolean }): Promise<void> {
  const faults = await sendFaultCommand(await findRun(run), command);
  if (json) console.log(JSON.stringify(faults));
  else if (command.type === 'list') console.log(render(faults));
  else if (command.type === 'add') console.log(faults.map(({ id }) => id).join('\n'));
}

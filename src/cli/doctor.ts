import type { Gid } from '../model/gid.js';
import { UdpSocket } from '../os/udp.js';
import * as machine from './doctor/machine.js';
import { examineProgram } from './doctor/program.js';
import type { Verdict } from './doctor/verdict.js';
import { printable, table } from './output.js';

type Check = { readonly name: string } & Verdict;

const stopsRun = ({ status }: Verdict): boolean => status === 'problem';

/** A check that depends on others is left out once one of those has failed. */
async function examine(program: string | undefined, address: Gid): Promise<Check[]> {
  const verdicts: Record<string, Verdict> = {
    shim: machine.examineShim(),
    libibverbs: machine.examineVerbsLibrary(),
    librdmacm: machine.examineConnectionLibrary(),
    tmpdir: machine.examineTemporaryFolder(),
    limits: machine.examineLimits(),
    buffers: machine.examineBuffers(UdpSocket.grantedBufferBytes()),
    address: machine.examineAddress(address),
  };
  if (!stopsRun(verdicts.address)) verdicts.port = await machine.examinePort(address);
  if (!Object.values(verdicts).some(stopsRun)) verdicts.provider = machine.tryRun(address);
  if (program !== undefined) verdicts.program = examineProgram(program);
  return Object.entries(verdicts).map(([name, verdict]) => ({ name, ...verdict }));
}

function render(checks: readonly Check[]): string {
  const rows = checks.flatMap(({ status, name, detail, mend }) => [
    [status, name, printable(detail)],
    ...(mend === null ? [] : [['', '', `to mend: ${mend}`]]),
  ]);
  const problems = checks.filter(stopsRun).map(({ name }) => name);
  const summary = problems.length > 0 ? `A run would be stopped by: ${problems.join(', ')}.` : 'Nothing stops a run.';
  return `${table(rows, 3)}\n\n${summary}`;
}

export async function doctor(
  program: string | undefined,
  options: { addresses: Gid[]; json?: boolean },
): Promise<void> {
  const checks = await examine(program, options.addresses[0]);
  const ok = !checks.some(stopsRun);
  console.log(options.json ? JSON.stringify({ ok, checks }, null, 2) : render(checks));
  process.exitCode = ok ? 0 : 1;
}

/** The results of a sweep, for people. */
import { describeFrame, type SourceFrame } from '../../model/stack.js';
import { printable } from '../../model/text.js';
import { table } from '../output.js';
import { OUTCOMES } from './judge.js';
import { FAULT_KINDS } from './plan.js';
import { isBug, type Result } from './results.js';

const LAST_LINES = 4;

/** What stands below `main` is the C library's. */
function stackLines(heading: string, stack: readonly SourceFrame[]): string[] {
  const shown = stack.slice(0, stack.findIndex((frame) => frame.function === 'main') + 1 || undefined);
  return shown.length === 0 ? [] : [heading, ...shown.map((frame, index) => `  #${index} ${describeFrame(frame)}`)];
}

export function lastLines(output: string, count = LAST_LINES): string[] {
  const lines = output.split(/\r?\n/).filter((line) => line.trim() !== '' && !/^verbwire: (the )?faults? /.test(line));
  return lines.slice(-count).map((line) => `  ${printable(line.replaceAll('\t', ' '))}`);
}

export function describeBug({ outcome, title, reason, stack, threads, output, command }: Result): string {
  const printed = lastLines(output);
  const details = [
    ...stackLines('the fault came at:', stack),
    ...threads.flatMap(({ process, pid, stack }) => stackLines(`${printable(process)}[${pid}] ${outcome} at:`, stack)),
    ...(printed.length > 0 ? ['its last output:', ...printed] : []),
    `to repeat it: ${command}`,
  ];
  return [printable(`${outcome.toUpperCase()} when ${title}: ${reason}`), ...details].join('\n  ');
}

export function describeResults(results: readonly Result[], planned: number): string {
  const row = (name: string, some: readonly Result[]): string[] => [
    name,
    ...OUTCOMES.map((outcome) => String(some.filter((result) => result.outcome === outcome).length)),
  ];
  const kinds = FAULT_KINDS.map((kind) => [kind, results.filter((result) => result.kind === kind)] as const);
  const rows = kinds.flatMap(([kind, some]) => (some.length > 0 ? [row(kind, some)] : []));
  const bugs = results.filter(isBug);
  const ofAll = results.length < planned ? ` of ${planned}` : '';
  const total = `${bugs.length === 1 ? '1 bug' : `${bugs.length} bugs`} in ${results.length}${ofAll} cases`;
  return [...bugs.map(describeBug), table([['', ...OUTCOMES], ...rows]), total].join('\n\n');
}

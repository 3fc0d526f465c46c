/** The results of a sweep, as its JSON has them. */

import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import type { SourceFrame } from '../../model/stack.js';
import { shellWord } from '../../model/text.js';
import { isAmong } from '../../nic/faults/verbs.js';
import { findProgram } from '../../os/executable.js';
import { Symbolizer } from '../../os/symbols.js';
import { warn } from '../output.js';
import { BUGS, type Judgement } from './judge.js';
import type { Case } from './plan.js';

export interface JudgedCase extends Case, Judgement {
  readonly milliseconds: number;
  readonly output: string;
}

export interface Result extends Pick<JudgedCase, 'kind' | 'title' | 'rule' | 'outcome' | 'reason' | 'output'> {
  /** For a shell. */
  readonly command: string;
  readonly seconds: number;
  readonly stack: readonly SourceFrame[];
  readonly threads: readonly {
    readonly process: string;
    readonly pid: number;
    readonly stack: readonly SourceFrame[];
  }[];
}

export const isBug = ({ outcome }: Pick<Result, 'outcome'>): boolean => isAmong(BUGS, outcome);

/** Without what lies within the function of libibverbs or librdmacm that the program has called. */
function fromEntry(frames: readonly SourceFrame[] = []): readonly SourceFrame[] {
  const isInLibrary = frames.map(({ module }) => /\/lib(ibverbs|rdmacm)[.-][^/]*$/.test(module));
  return frames.slice(Math.max(0, isInLibrary.lastIndexOf(true)));
}

function ownCommand(): string[] {
  const [found, script] = [findProgram('verbwire'), process.argv[1]];
  const [own, ofArchive] = [realpathSync(script), join(script, '../../../../bin/verbwire')];
  return found && [own, ofArchive].includes(realpathSync(found)) ? ['verbwire'] : [process.execPath, script];
}

/** `settings` are the words from `run` or `cluster` up to the fault. */
export function toResults(cases: readonly JudgedCase[], settings: string[], command: string[]): Result[] {
  const symbolizer = new Symbolizer(warn);
  const resolve = (frames: readonly SourceFrame[] = []): SourceFrame[] => symbolizer.resolve(frames);
  // So that each file is read once.
  const stacks = cases.flatMap(({ stack, threads }) => [stack, ...threads.map((thread) => thread.stack)]);
  const frames = stacks.flatMap((stack) => stack?.frames ?? []);
  resolve([...new Map(frames.map((frame) => [`${frame.offset} ${frame.module}`, frame])).values()]);
  const start = [...ownCommand(), ...settings];
  return cases.map(({ kind, title, rule, outcome, reason, stack, threads, milliseconds, output }) => {
    const summary = outcome === 'leaked' ? ['--summary', '/dev/stderr'] : [];
    // The threads of a pool stand in one place.
    const distinct = new Map(threads.map((thread) => [`${thread.pid} ${thread.stack?.id}`, thread]));
    return {
      kind,
      title,
      rule,
      outcome,
      reason,
      command: [...start, '--fault', rule, ...summary, '--', ...command].map(shellWord).join(' '),
      seconds: Math.round(milliseconds) / 1000,
      stack: resolve(fromEntry(stack?.frames)),
      threads: [...distinct.values()].map(({ process, pid, stack }) => ({
        process,
        pid,
        stack: resolve(stack?.frames),
      })),
      output,
    };
  });
}

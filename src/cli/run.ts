import { type LaunchOptions, launch } from '../host/launcher/launch.js';
import { reasonOf } from '../os/errno.js';
import { findProgram, isAbsentFromPath } from '../os/executable.js';
import { dieOf, exitUnchecked, type Outcome } from '../os/process.js';
import { warn } from './output.js';

/** The statuses that a shell gives. */
const [NOT_EXECUTABLE, NOT_FOUND] = [126, 127];

export type RunCommandOptions = Omit<LaunchOptions, 'command' | 'warn' | 'onSpawnError'>;

export const endAs = ({ code, signal }: Outcome): never => (signal ? dieOf(signal) : exitUnchecked(code ?? 1));

export const run = async (command: string[], options: RunCommandOptions): Promise<never> =>
  endAs(await runToEnd(command, options));

/** All that `run` and `cluster` have in common. */
export async function runToEnd(command: string[], options: RunCommandOptions): Promise<Outcome> {
  if (command[0] === '') throw new Error('the command is empty');
  // Checked first, so that a mistyped command does not overwrite an earlier capture.
  const capture = options.capture !== undefined && findProgram(command[0]) ? options.capture : undefined;
  const onSpawnError = (error: NodeJS.ErrnoException): Outcome => {
    const { syscall, code } = error;
    if (!syscall?.startsWith('spawn')) throw error;
    const isAbsent = code === 'ENOENT' || (code === 'EACCES' && isAbsentFromPath(command[0]));
    warn(`${command[0]}: ${isAbsent ? 'command not found' : reasonOf(error)}`);
    return { code: isAbsent ? NOT_FOUND : NOT_EXECUTABLE, signal: null };
  };
  // Node throws some of these errors, and emits the others.
  return launch({ ...options, capture, command, warn, onSpawnError }).catch(onSpawnError);
}

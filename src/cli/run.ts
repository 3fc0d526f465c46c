import { getSystemErrorMap } from 'node:util';
import { type LaunchOptions, launch } from '../host/launcher/launch.js';
import { findProgram } from '../os/executable.js';
import { dieOf } from '../os/process.js';
import { warn } from './output.js';

/** The statuses that a shell gives. */
const [NOT_EXECUTABLE, NOT_FOUND] = [126, 127];

export async function run(command: string[], options: Omit<LaunchOptions, 'command' | 'warn'>): Promise<never> {
  if (command[0] === '') throw new Error('the command is empty');
  // Checked first, so that a mistyped command does not overwrite an earlier capture.
  const capture = options.capture !== undefined && findProgram(command[0]) ? options.capture : undefined;
  try {
    const { code, signal } = await launch({ ...options, capture, command, warn });
    return signal ? dieOf(signal) : process.exit(code ?? 1);
  } catch (error) {
    const { syscall, code, errno = 0 } = error as NodeJS.ErrnoException;
    if (!syscall?.startsWith('spawn')) throw error;
    warn(`${command[0]}: ${code === 'ENOENT' ? 'command not found' : (getSystemErrorMap().get(errno)?.[1] ?? code)}`);
    return process.exit(code === 'ENOENT' ? NOT_FOUND : NOT_EXECUTABLE);
  }
}

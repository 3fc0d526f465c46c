import { type LaunchOptions, launch } from '../host/launcher/launch.js';
import { errorCodeOf } from '../os/addon.js';
import { dieOf } from '../os/process.js';
import { warn } from './output.js';

/** The statuses that a shell gives. */
const SPAWN_FAILURES: Record<string, [status: number, why: string] | undefined> = {
  ENOENT: [127, 'command not found'],
  EACCES: [126, 'permission denied'],
};

export async function run(command: string[], options: Omit<LaunchOptions, 'command' | 'warn'>): Promise<never> {
  if (command[0] === '') throw new Error('the command is empty');
  try {
    const { code, signal } = await launch({ ...options, command, warn });
    return signal ? dieOf(signal) : process.exit(code ?? 1);
  } catch (error) {
    const failure =
      (error as NodeJS.ErrnoException).syscall?.startsWith('spawn') && SPAWN_FAILURES[errorCodeOf(error) ?? ''];
    if (!failure) throw error;
    warn(`${command[0]}: ${failure[1]}`);
    return process.exit(failure[0]);
  }
}

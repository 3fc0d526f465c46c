/** The command of a run or a cluster that a test has started. It starts the test's programs, which so belong to that. */
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { outcomeOf } from '../../os/process.js';
import { type Notice, type Order, onLines, sendLine } from './messages.js';

const programs = new Map<number, ChildProcessWithoutNullStreams>();

const notify = (notice: Notice): boolean => sendLine(process.stdout, notice);

/** With its children, unless they have left its process group. */
function kill({ pid }: ChildProcessWithoutNullStreams, signal: NodeJS.Signals): void {
  try {
    if (pid !== undefined) process.kill(-pid, signal);
  } catch {
    // All of them have ended.
  }
}

async function start({ id, command: [file, ...args], env, cwd }: Extract<Order, { type: 'start' }>): Promise<void> {
  try {
    const child = spawn(file, args, { cwd, env: { ...process.env, ...env }, detached: true });
    programs.set(id, child);
    child.stdin.on('error', () => {});
    for (const type of ['stdout', 'stderr'] as const)
      child[type].setEncoding('utf8').on('data', (text: string) => notify({ id, type, text }));
    const closed = new Promise((resolve) => child.on('close', resolve));
    const outcome = await outcomeOf(child);
    kill(child, 'SIGKILL');
    await closed;
    notify({ id, type: 'ended', ...outcome });
  } catch (error) {
    notify({ id, type: 'stderr', text: `${(error as Error).message}\n` });
    notify({ id, type: 'ended', code: 127, signal: null });
  }
  programs.delete(id);
}

onLines<Order>(process.stdin, (order) => {
  const child = programs.get(order.id);
  if (order.type === 'start') void start(order);
  else if (!child) return;
  else if (order.type === 'kill') kill(child, order.signal);
  else if (order.data === undefined) child.stdin.end();
  else child.stdin.write(Buffer.from(order.data, 'base64'));
});

function leave(): never {
  for (const child of programs.values()) kill(child, 'SIGKILL');
  process.exit(0);
}

// The input also ends when the test's process dies.
process.stdin.on('end', leave);
process.stdout.on('error', leave);
notify({ id: 0, type: 'ready' });

import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { addon, closeDescriptor, trySyscall } from './addon.js';
import { numbersIn, targetOf } from './proc.js';
import { Watcher } from './watch.js';

const FORWARDED = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGALRM'] as const;

const numbersOf = (names: readonly NodeJS.Signals[]): Int32Array =>
  Int32Array.from(names, (name) => constants.signals[name]);

/** Passes signals on to `pid`, but for those that the terminal has sent to it as well. 0 stops that. */
export function forwardSignalsTo(pid: number): void {
  addon.forwardSignals(pid, numbersOf(FORWARDED));
}

/** Keeps those signals until `forwardSignalsTo` names a process, which may be running before its id is known. */
export const holdSignals = (): void => forwardSignalsTo(-1);

export interface Outcome {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
}

const P_PID = 1;
/** WEXITED, WNOHANG and WNOWAIT. */
const LOOK_AT_EXIT = 0x1000005;
/** The same without WNOWAIT. */
const TAKE_EXIT = 0x5;
const CLD_EXITED = 1;

/** Node takes death by a real-time signal for success, so this looks at the child's status before Node reaps it. */
export async function outcomeOf(child: ChildProcess): Promise<Outcome> {
  const { pid = 0 } = child;
  const siginfo = new Int32Array(32);
  const fd = trySyscall('pidfd_open', pid, 0);
  if (fd >= 0) {
    const watcher = new Watcher(fd, () => {
      trySyscall('waitid', P_PID, pid, siginfo, LOOK_AT_EXIT, 0);
      watcher.stop();
      closeDescriptor(fd);
    });
  }
  const [code, signal] = await once(child, 'exit');
  const { 2: cause, 6: status } = siginfo;
  return { code: cause > CLD_EXITED ? 128 + status : code, signal };
}

const P_ALL = 0;

/** The first process of a PID namespace inherits all orphans, which Node would leave as zombies. `child` is left to Node. */
export function reapOrphans(child: number): void {
  const siginfo = new Int32Array(32);
  process.on('SIGCHLD', () => {
    while (trySyscall('waitid', P_ALL, 0, siginfo, LOOK_AT_EXIT, 0) === 0 && ![0, child].includes(siginfo[4]))
      trySyscall('waitid', P_PID, siginfo[4], siginfo, TAKE_EXIT, 0);
  });
}

/** A sanitizer that is preloaded for a program is in this process too, and would report Node's leaks and change the status. */
export function exitUnchecked(status: number): never {
  if (/lib(clang_rt\.)?[al]san/.test(process.env.LD_PRELOAD ?? '')) trySyscall('exit_group', status);
  process.exit(status);
}

/** These signals would leave a core dump of this process, in the place of the one that matters. */
const DUMPS_CORE = /^SIG(QUIT|ILL|TRAP|ABRT|IOT|BUS|FPE|SEGV|XCPU|XFSZ|SYS)$/;

/** Ends this process so that a shell sees what it would have seen of one that `signal` killed. */
export function dieOf(signal: NodeJS.Signals): never {
  if (!DUMPS_CORE.test(signal)) {
    addon.forwardSignals(0, numbersOf([signal]));
    process.kill(process.pid, signal);
  }
  exitUnchecked(128 + constants.signals[signal]);
}

/** Moves this process out of reach of the terminal's signals. A new session would also be scheduled apart from its clients, and lag. */
export function leaveProcessGroup(): void {
  trySyscall('setpgid', 0, 0);
}

/** The descriptors above 2 that this process was started with. Call it before opening any. */
export function inheritedDescriptors(): number[] {
  const fds = numbersIn('self/fd');
  const targets = fds.map((fd) => targetOf('self', fd));
  // Node's own are anonymous, or pipes of which it holds both ends.
  const isOwnPipe = (target: string): boolean =>
    target.startsWith('pipe:') && targets.filter((other, index) => other === target && fds[index] > 2).length > 1;
  return fds.filter((fd, index) => {
    const target = targets[index];
    if (fd === (process.channel as { fd?: number } | undefined)?.fd) return false;
    return fd > 2 && target !== undefined && !target.startsWith('anon_inode:') && !isOwnPipe(target);
  });
}

/** For `spawn`: the standard descriptors and these, each under its own number. */
export const stdioWith = (fds: readonly number[]): (number | 'ignore')[] =>
  Array.from({ length: Math.max(2, ...fds) + 1 }, (_, fd) => (fd <= 2 || fds.includes(fd) ? fd : 'ignore'));

/**
 * A cluster's launcher starts itself again as the first process of new namespaces. When that process ends, however it
 * does, the kernel ends all others in them and frees their networks and mounts.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { closeAll } from '../../os/local-socket.js';
import { mayMakeNamespaces } from '../../os/privileges.js';
import { forwardSignalsTo, holdSignals, inheritedDescriptors, type Outcome, stdioWith } from '../../os/process.js';
import { SHIM_FILE } from '../control.js';
import { HANDOVER } from '../launcher/connection.js';
import { runTool, tool } from './tools.js';

type Report = { readonly pid: number } | { readonly outcome: Outcome };

/** Within the cluster's user namespace only: for `ssh`, and for `ip`, `tc` and `tcpdump` on its interfaces. */
const CAPABILITIES = '-all,+sys_admin,+sys_chroot,+net_admin,+net_raw';

export const ADVICE =
  'A cluster needs user namespaces. On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0. ' +
  'Elsewhere: sudo sysctl user.max_user_namespaces=10000 (and kernel.unprivileged_userns_clone=1, if it exists). ' +
  'In Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined';

export const isEnclosed = (): boolean => process.pid === 1 && process.send !== undefined;

/** Makes `command` the first process of new namespaces. */
export function enclosingCommand(command: readonly string[]): string[] {
  // Root is spared a user namespace, in which other users' files would be closed to it.
  const asUser = ['--map-current-user', '--keep-caps', tool('setpriv'), `--inh-caps=${CAPABILITIES}`];
  return [
    // A signal to the whole process group must not end `unshare`. Node does not inherit this.
    ...[tool('env'), '--ignore-signal=HUP,INT,QUIT,TERM,USR1,USR2,ALRM'],
    ...[tool('unshare'), '--pid', '--fork', '--kill-child', '--mount', '--net'],
    ...(mayMakeNamespaces() ? [] : [...asUser, `--ambient-caps=${CAPABILITIES}`]),
    ...command,
  ];
}

/** A run that this is started in has no business there. */
export function enclosedEnvironment(): NodeJS.ProcessEnv {
  const { VERBWIRE_RUN, LD_PRELOAD = '', ...rest } = process.env;
  const preloaded = LD_PRELOAD.split(/[ :]/).filter((path) => !path.endsWith(SHIM_FILE));
  return { ...rest, LD_PRELOAD: preloaded.join(':'), ...HANDOVER };
}

/** Runs this process's command line in the namespaces, with its descriptors and its signals. */
export async function enclose(): Promise<Outcome> {
  const fds = inheritedDescriptors();
  const [program, ...args] = enclosingCommand([process.execPath, ...process.execArgv, ...process.argv.slice(1)]);
  holdSignals();
  const child = spawn(program, args, { stdio: [...stdioWith(fds), 'ipc'], env: enclosedEnvironment() });
  closeAll(fds);
  let hasStarted = false;
  let outcome: Outcome | undefined;
  child.on('message', (report: Report) => {
    hasStarted = true;
    if ('pid' in report) forwardSignalsTo(report.pid);
    else outcome = report.outcome;
  });
  const [[code, signal]] = await Promise.all([once(child, 'exit'), once(child, 'disconnect')]);
  forwardSignalsTo(0);
  if (!hasStarted && !signal) throw new Error(ADVICE);
  return outcome ?? { code, signal };
}

const report = (message: Report): Promise<unknown> => new Promise((resolve) => process.send?.(message, resolve));

/** The enclosed process's part. It ends with `work`, or with the process that started it. */
export async function serveEnclosed(work: () => Promise<Outcome>): Promise<never> {
  // A script that ends programs by their command lines must not find the whole command here.
  process.title = 'verbwire-cluster';
  process.on('disconnect', () => process.exit(1));
  holdSignals();
  // Until /proc is mounted anew, it shows the ids of the world outside.
  await report({ pid: Number(readlinkSync('/proc/self')) });
  if (!process.connected) process.exit(1);
  await runTool([tool('mount'), '--no-mtab', '--types', 'proc', 'proc', '/proc']).catch(({ message }) => {
    throw new Error(`${message} ${ADVICE}`);
  });
  await report({ outcome: await work() });
  return process.exit(0);
}

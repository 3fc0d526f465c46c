import { spawn } from 'node:child_process';
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Gid } from '../../model/gid.js';
import { Aim } from '../../nic/faults/aim.js';
import { parseFaults } from '../../nic/faults/rules.js';
import { builtFile } from '../../os/addon.js';
import { closeAll } from '../../os/local-socket.js';
import {
  forwardSignalsTo,
  holdSignals,
  inheritedDescriptors,
  type Outcome,
  outcomeOf,
  stdioWith,
} from '../../os/process.js';
import type { Cluster } from '../cluster/cluster.js';
import { type RunEntry, SHIM_FILE, socketNameFor } from '../control.js';
import { canPreload } from '../daemon/root.js';
import { placesOf } from '../devices.js';
import { loadAdapter, type Manifest } from '../manifest.js';
import { HANDOVER } from './connection.js';
import { ObstacleWarnings } from './obstacles.js';
import { OpenContexts } from './open-contexts.js';
import { LaunchedRun, type RunOptions } from './run.js';
import { Verdict, type VerdictOptions } from './verdict.js';

export interface LaunchOptions extends RunOptions, VerdictOptions {
  readonly command: readonly string[];
  readonly adapter: string;
  readonly manifests: readonly Manifest[];
  /** Says why the program has not started, and gives the status for that. */
  onSpawnError(error: NodeJS.ErrnoException): Outcome;
  /** With this, the command runs on the first host of a cluster. */
  buildCluster?(environment?: NodeJS.ProcessEnv): Promise<Cluster>;
  /** Calls `start`, and says how the command has ended. A sweep does not wait for ever. */
  supervise?(run: LaunchedRun, start: () => { pid?: number; ended: Promise<Outcome> }): Promise<Outcome>;
}

/** LD_PRELOAD has no way to quote its separators, so such a path is reached through the daemon's copy. */
function shimFor(root: string): string {
  if (!/[ :]/.test(builtFile(SHIM_FILE))) return builtFile(SHIM_FILE);
  if (canPreload(join(root, SHIM_FILE))) return join(root, SHIM_FILE);
  throw new Error(
    `${builtFile(SHIM_FILE)} has a space or colon in its path, and no copy in ${root} can be preloaded; move the package`,
  );
}

const variablesFor = ({ run, root, address }: RunEntry) => ({
  VERBWIRE_SOCKET: socketNameFor(Gid.parse(address)),
  VERBWIRE_ROOT: root,
  VERBWIRE_RUN: String(run),
});

function environmentFor({ root, entries }: LaunchedRun): NodeJS.ProcessEnv {
  const { LD_PRELOAD = '', ASAN_OPTIONS } = process.env;
  const shim = shimFor(root);
  const preloaded = LD_PRELOAD.split(/[ :]/).filter((path) => path !== '' && !path.endsWith(SHIM_FILE));
  return {
    ...process.env,
    // Ours comes last, since it stands for the kernel.
    LD_PRELOAD: [...preloaded, shim].join(':'),
    // AddressSanitizer refuses to start behind a preloaded library.
    ASAN_OPTIONS: ['verify_asan_link_order=0', ASAN_OPTIONS].filter(Boolean).join(':'),
    ...variablesFor(entries[0]),
    VERBWIRE_LAUNCHER: String(process.pid),
    ...HANDOVER,
  };
}

function serveMessages(
  run: LaunchedRun,
  { manifests, adapter }: LaunchOptions,
  obstacles: ObstacleWarnings,
  verdict: Verdict,
): void {
  const contexts = new OpenContexts();
  run.onMessage = (message) => {
    if (message === undefined) {
      void loadAdapter(manifests, adapter).then((family) => contexts.failAll(family));
      rmSync(run.root, { recursive: true, force: true });
    } else if (message.type === 'finding') {
      verdict.onFinding(message.finding);
    } else if (message.type === 'context' && message.fds.length >= 2) {
      contexts.add(message.node, message.fds);
    } else {
      if (message.type === 'obstacle' && message.fds.length > 0)
        obstacles.consider(`/proc/self/fd/${message.fds[0]}`, message.obstacle, message.mentionsDevice);
      closeAll(message.fds);
    }
  };
}

/** Refuses a wrong rule before anything is started or written. */
export async function checkFaults(
  { fault = [], manifests, adapter }: Pick<LaunchOptions, 'fault' | 'manifests' | 'adapter'>,
  hosts: Parameters<typeof placesOf>[1],
): Promise<void> {
  for (const rule of parseFaults(fault))
    if ((rule.device ?? rule.peer) !== undefined) Aim.of(rule, placesOf(await loadAdapter(manifests, adapter), hosts));
}

/** Runs a command with the device, in this process's place: with its descriptors and its signals. */
export async function launch(options: LaunchOptions): Promise<Outcome> {
  // The loader would only warn, and run the program with no device.
  if (!existsSync(builtFile(SHIM_FILE))) {
    throw new Error(
      `${builtFile(SHIM_FILE)} is missing; install the package again, or run \`npm run build\` in a clone`,
    );
  }
  const fds = inheritedDescriptors();
  if (!options.buildCluster) await checkFaults(options, [options]);
  const verdict = new Verdict(options);
  const manifest = options.manifests.find(({ name }) => name === options.adapter);
  const cluster = await options.buildCluster?.(manifest?.clusterEnvironment);
  const run = await LaunchedRun.begin({ ...options, hosts: cluster?.requests });
  // Containers can share a network, and so a daemon, without sharing a temporary folder.
  if (!existsSync(run.root)) {
    run.connection.close();
    throw new Error(
      `the daemon for ${options.addresses[0]} runs in another container, so ${run.root} is out of reach; choose another address`,
    );
  }
  const obstacles = new ObstacleWarnings(options.warn);
  obstacles.considerCommand(options.command);
  serveMessages(run, options, obstacles, verdict);
  await cluster?.open(run.entries.map(variablesFor));
  verdict.begin();
  holdSignals();
  const [program, ...args] = options.command;
  const settings = { stdio: stdioWith(fds), env: environmentFor(run) };
  const start = () => {
    const child = cluster ? cluster.spawn(program, args, settings) : spawn(program, args, settings);
    if (child.pid !== undefined) forwardSignalsTo(child.pid);
    closeAll(fds);
    return { pid: child.pid, ended: outcomeOf(child).catch(options.onSpawnError) };
  };
  const outcome = await (options.supervise?.(run, start) ?? start().ended);
  // A signal that has ended the program may come again, and must not cost the summary.
  if (options.summary === undefined) forwardSignalsTo(0);
  else holdSignals();
  const report = await run.end(verdict.needsReport);
  return verdict.conclude(outcome, report, run.counts);
}

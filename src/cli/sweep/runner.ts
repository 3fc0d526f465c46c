/** Starts the processes of cases, each in namespaces of its own if that is allowed. */

import { type ChildProcess, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { enclosedEnvironment, enclosingCommand } from '../../host/cluster/enclosure.js';
import { tool } from '../../host/cluster/tools.js';
import { syscall } from '../../os/addon.js';
import { CLOSE_ON_EXEC } from '../../os/constants.js';
import { CASE_COMMAND, type CaseRequest, type CaseResult } from './case.js';

export interface CaseRun extends CaseResult {
  /** The end of what the command has printed, on both streams. */
  readonly output: string;
}

const MAIN = fileURLToPath(new URL('../main.js', import.meta.url));
const LAST_OUTPUT_MS = 1000;
const KEPT_CHARACTERS = 4096;

/** Its reports then count as crashes. Heap memory that an error path leaves behind does not. */
const ASAN_DEFAULTS = 'abort_on_error=1:detect_leaks=0';

/** Scripts put `$$` into the names of files, so cases count their processes from different numbers, below 32,768. */
const firstPidOf = (index: number): number => 1000 + ((index * 997) % 30_000);

const SET_UP = `mount=$1 ip=$2 pid=$3; shift 3
  "$mount" --no-mtab --types proc proc /proc
  "$mount" --no-mtab --types tmpfs --options mode=1777 verbwire /dev/shm
  "$ip" link set lo up
  { echo "$pid" > /proc/sys/kernel/ns_last_pid; } 2> /dev/null || :
  TMPDIR=/dev/shm exec "$@"`;

const isolated = (index: number, command: readonly string[]): string[] =>
  enclosingCommand([
    ...[tool('unshare'), '--ipc', '/bin/sh', '-ec', SET_UP, 'sh', tool('mount'), tool('ip')],
    ...[String(firstPidOf(index)), ...command],
  ]);

/** Why cases cannot have namespaces here, if they cannot. */
export function obstacleToIsolation(): string | undefined {
  try {
    const [program, ...args] = isolated(0, ['true']);
    const { status, stderr } = spawnSync(program, args, { env: enclosedEnvironment(), encoding: 'utf8' });
    return status === 0 ? undefined : stderr.split('\n')[0];
  } catch (error) {
    return (error as Error).message;
  }
}

export class Runner {
  private readonly running = new Set<ChildProcess>();
  private count = 0;
  private isStopped = false;

  constructor(private readonly isIsolated: boolean) {}

  /** Resolves once no process of the case is left. Nothing if the runner was stopped first. */
  async run(request: CaseRequest): Promise<CaseRun | undefined> {
    if (this.isStopped) return undefined;
    const words = [process.execPath, ...process.execArgv, MAIN, CASE_COMMAND];
    const [program, ...args] = this.isIsolated ? isolated(this.count++, words) : words;
    const ASAN_OPTIONS = [ASAN_DEFAULTS, process.env.ASAN_OPTIONS].filter(Boolean).join(':');
    // Node's pipes are sockets, which a script cannot open as /dev/stderr.
    const ends = new Int32Array(2);
    syscall('pipe2', ends, CLOSE_ON_EXEC);
    const child = spawn(program, args, {
      stdio: ['ignore', ends[1], ends[1], 'ipc'],
      env: { ...enclosedEnvironment(), ASAN_OPTIONS },
      detached: true,
    });
    closeSync(ends[1]);
    let output = '';
    let result: CaseResult | undefined;
    const pipe = new Socket({ fd: ends[0], writable: false }).setEncoding('utf8').on('data', (text) => {
      output = (output + text).slice(-KEPT_CHARACTERS);
    });
    child.on('message', (message: CaseResult | 'ready') => {
      if (message === 'ready') child.send(request, () => {});
      else result = message;
    });
    this.running.add(child);
    const closed = once(pipe, 'close');
    await Promise.all([once(child, 'exit'), once(child, 'disconnect')]);
    // Without namespaces, a process that could not be killed may still hold the pipe.
    await Promise.race([closed, sleep(LAST_OUTPUT_MS, undefined, { ref: false })]);
    pipe.destroy();
    this.running.delete(child);
    if (result) return { ...result, output };
    if (this.isStopped) return undefined;
    const last = output.trimEnd().split('\n').at(-1);
    throw new Error(last?.replace(/^verbwire: /, '') || 'the process of a case was killed');
  }

  stop(): void {
    this.isStopped = true;
    for (const child of this.running) if (child.connected) child.disconnect();
  }
}

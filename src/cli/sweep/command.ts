/** `verbwire sweep`: its options, its signals and its output. */
import { randomInt } from 'node:crypto';
import { closeSync, openSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { ADVICE } from '../../host/cluster/enclosure.js';
import { checkFaults } from '../../host/launcher/launch.js';
import type { Manifest } from '../../host/manifest.js';
import { planHosts } from '../../model/cluster.js';
import type { Gid } from '../../model/gid.js';
import { MAX_RULES } from '../../nic/faults/rules.js';
import { reasonOf } from '../../os/errno.js';
import { dieOf } from '../../os/process.js';
import { warn } from '../output.js';
import type { CaseOptions } from './case.js';
import { toJunit } from './junit.js';
import { isBug, toResults } from './results.js';
import { obstacleToIsolation, Runner } from './runner.js';
import { Sweep } from './sweep.js';
import { describeResults } from './text.js';

interface SweepOptions extends CaseOptions {
  readonly addresses: readonly Gid[];
  readonly manifests: readonly Manifest[];
  readonly json?: boolean;
  readonly junit?: string;
  readonly jobs?: number;
  /** Seconds. */
  readonly timeout?: number;
}

/** An option as it was given, such as `['--adapter', 'mlx5']`. */
export type GivenOption = readonly [flag: string, ...values: string[]];

/** The sweep's own, and those that concern only the clean run. */
const NOT_REPEATED = ['--json', '--junit', '--jobs', '--timeout', '--capture', '--summary', '--expect'];
const NOT_IN_CLUSTER = ['--address', '--netdev', '--tap'];

async function checkOptions(options: SweepOptions, given: readonly GivenOption[]): Promise<void> {
  const { hosts, nics, fault = [] } = options;
  const stray = given.find(([flag]) => (hosts ? NOT_IN_CLUSTER.includes(flag) : flag === '--nics'));
  if (stray) throw new Error(`${stray[0]} ${hosts ? 'does not go with' : 'needs'} --hosts`);
  if (fault.length >= MAX_RULES) throw new Error(`a sweep takes ${MAX_RULES - 1} fault rules, since it adds one`);
  await checkFaults(options, hosts ? planHosts({ hosts, nics: nics ?? 1 }) : [options]);
}

function mayIsolate({ addresses, tap, hosts }: SweepOptions): boolean {
  const isLocal = tap === undefined && addresses.every(({ isLoopback }) => isLoopback);
  const obstacle = isLocal ? obstacleToIsolation() : "they need this machine's network";
  if (obstacle && hosts) throw new Error(`${obstacle}. ${ADVICE}`);
  if (obstacle) warn(`the cases run one at a time, without namespaces: ${obstacle}`);
  return !obstacle;
}

function openJunit(path: string): number {
  try {
    return openSync(path, 'w');
  } catch (error) {
    throw new Error(`cannot write the JUnit file ${path}: ${reasonOf(error)}`);
  }
}

export async function sweep(command: string[], all: SweepOptions, given: readonly GivenOption[]): Promise<void> {
  const { addresses, manifests, json, junit, jobs = Math.max(2, availableParallelism()), timeout, ...options } = all;
  await checkOptions(all, given);
  const isIsolated = mayIsolate(all);
  const junitFile = junit === undefined ? undefined : openJunit(junit);
  const settings = [
    options.hosts ? 'cluster' : 'run',
    ...given.filter(([flag]) => !NOT_REPEATED.includes(flag)).flat(),
  ];
  const seed = options.seed ?? randomInt(2 ** 31);
  if (options.fault && options.seed === undefined) settings.push('--seed', String(seed));

  const runner = new Runner(isIsolated);
  const limit = timeout && 1000 * timeout;
  const running = new Sweep(runner, {
    command,
    addresses: addresses.map(String),
    options: { ...options, seed },
    limit,
  });
  let interruption: NodeJS.Signals | undefined;
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => {
      interruption = signal;
      runner.stop();
    });
  }
  const failure = await running.run(isIsolated ? jobs : 1).catch(({ message }: Error) => message);
  const problem = failure || (interruption && `the sweep was interrupted by ${interruption}`);

  const results = toResults(running.cases, settings, command);
  const planned = running.planned.length;
  for (const [index, line] of (problem?.split('\n') ?? []).entries()) index === 0 ? warn(line) : console.error(line);
  if (junitFile !== undefined) {
    writeFileSync(junitFile, toJunit(results, problem));
    closeSync(junitFile);
  }
  const text = json ? JSON.stringify({ planned, cases: results, problem }) : describeResults(results, planned);
  if (json || planned > 0) await new Promise((resolve) => process.stdout.write(`${text}\n`, resolve));
  if (interruption) dieOf(interruption);
  process.exitCode = problem || results.some(isBug) ? 1 : 0;
}

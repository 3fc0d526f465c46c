/** The resource limits that matter to a NIC, by their options of `ulimit`. */

import { syscall, trySyscall } from './addon.js';
import { numbersIn, readProc } from './proc.js';

const RESOURCES = {
  t: { number: 0, unit: 1, suffix: ' s' },
  f: { number: 1, unit: 1024, suffix: ' KiB' },
  d: { number: 2, unit: 1024, suffix: ' KiB' },
  u: { number: 6, unit: 1, suffix: '' },
  n: { number: 7, unit: 1, suffix: '' },
  v: { number: 9, unit: 1024, suffix: ' KiB' },
};

export type Limit = keyof typeof RESOURCES;
export type Limits = Record<Limit, number>;

export const LIMITS = Object.keys(RESOURCES) as Limit[];
export const UNLIMITED = 2 ** 64;

function read(limit: Limit): BigUint64Array {
  const softAndHard = new BigUint64Array(2);
  syscall('prlimit64', 0, RESOURCES[limit].number, 0, softAndHard);
  return softAndHard;
}

export const softLimit = (limit: Limit): number => Number(read(limit)[0]);

export const hardLimits = (): Limits =>
  Object.fromEntries(LIMITS.map((limit) => [limit, Number(read(limit)[1])])) as Limits;

export function raiseSoftLimits(): void {
  for (const limit of LIMITS) trySyscall('prlimit64', 0, RESOURCES[limit].number, read(limit).fill(read(limit)[1]), 0);
}

/** Shells count in different units, so this names its own. */
export function describeLimit(limit: Limit, value: number): string {
  const { unit, suffix } = RESOURCES[limit];
  return `\`ulimit -${limit}\` is ${Math.floor(value / unit)}${suffix}`;
}

function threadsOwnedIn(pid: number, uid: number | undefined): number {
  const [, owner, threads] = /^Uid:\s+(\d+).*^Threads:\s+(\d+)/ms.exec(readProc(`${pid}/status`)) ?? [];
  return Number(owner) === uid ? Number(threads) : 0;
}

/** Whether `ulimit -u`, which counts all threads of a user other than root, allows so many more. */
export function hasRoomForThreads(count: number): boolean {
  const [most, uid] = [softLimit('u') - count, process.getuid?.()];
  if (uid === 0 || Number(/\/(\d+)/.exec(readProc('loadavg'))?.[1]) <= most) return true;
  return numbersIn('').reduce((sum, pid) => sum + threadsOwnedIn(pid, uid), 0) <= most;
}

import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';

/** More than any machine has cores. */
const UNKNOWN_LOAD = 2 ** 20;

function textOf(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** A container may see all of a host's cores, and have the time of only a few. */
export function usableCores(): number {
  const [quota, period] = textOf('/sys/fs/cgroup/cpu.max').split(' ').map(Number);
  return Math.min(availableParallelism(), Math.ceil(quota / period) || Number.POSITIVE_INFINITY);
}

/** Of the whole machine, this one among them. */
export const runnableThreads = (): number => Number.parseInt(textOf('/proc/loadavg').split(' ')[3], 10) || UNKNOWN_LOAD;

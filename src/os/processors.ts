import { availableParallelism, cpus } from 'node:os';

let count = 0;

/** Of the machine, with those that this process may not run on. */
export function processorCount(): number {
  count ||= Math.max(cpus().length, availableParallelism());
  return count;
}

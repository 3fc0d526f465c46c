import { openSync, readFileSync, readSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { unlessGone } from './proc.js';

/** More than any machine has cores. */
const UNKNOWN_LOAD = 2 ** 20;

let processors = 0;

/** Of the machine, with those that this process may not run on. */
export function processorCount(): number {
  processors ||= Math.max(cpus().length, availableParallelism());
  return processors;
}

/** A container may see all of a host's cores, and have the time of only a few. */
export function usableCores(): number {
  const [quota, period] = (unlessGone(() => readFileSync('/sys/fs/cgroup/cpu.max', 'utf8')) ?? '')
    .split(' ')
    .map(Number);
  return Math.min(availableParallelism(), Math.ceil(quota / period) || Number.POSITIVE_INFINITY);
}

const loadLine = Buffer.alloc(64);
let loadFile: number | undefined;

/** Of the whole machine, this one among them. It is asked often, so the file stays open. */
export function runnableThreads(): number {
  try {
    loadFile ??= openSync('/proc/loadavg', 'r');
    const line = loadLine.toString('latin1', 0, readSync(loadFile, loadLine, 0, loadLine.length, 0));
    return Number.parseInt(line.split(' ')[3], 10) || UNKNOWN_LOAD;
  } catch {
    return UNKNOWN_LOAD;
  }
}

import { syscall } from './addon.js';

const RLIMIT_NOFILE = 7;

function softLimit(resource: number): number {
  const limits = new BigUint64Array(2);
  syscall('prlimit64', 0, resource, 0, limits);
  return Number(limits[0]);
}

/** `ulimit -n` */
export const descriptorLimit = (): number => softLimit(RLIMIT_NOFILE);

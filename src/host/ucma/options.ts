/** `rdma_set_option` */
import { invalid } from '../../model/errors.js';
import type { CmId } from '../../nic/cm/id.js';
import { cmRefusal } from '../../nic/cm/types.js';
import { decodePaths } from './queries.js';

export const LONGEST_OPTION = 65_536;

function numberIn(value: Buffer, size: number): number {
  if (value.length !== size) throw invalid(`the option takes ${size} bytes, not ${value.length}`);
  return value.readUIntLE(0, size);
}

type Setter = (id: CmId, value: Buffer) => void;

/** By level, and then by name. */
const SETTERS: Record<number, Record<number, Setter | undefined> | undefined> = {
  0: [
    ({ options }, value) => {
      options.trafficClass = numberIn(value, 1);
    },
    (id, value) => id.setReuseAddress(numberIn(value, 4) !== 0),
    (id, value) => id.setOnlyOwnFamily(numberIn(value, 4) !== 0),
    (id, value) => id.setAckTimeout(numberIn(value, 1)),
  ] satisfies Setter[],
  1: { 1: (id, value) => id.resolveRoute(decodePaths(value)) },
};

export function setOption(id: CmId, level: number, name: number, value: Buffer): void {
  const set = SETTERS[level]?.[name];
  if (!set) throw cmRefusal('ENOSYS', `level ${level} has no option ${name}`);
  set(id, value);
}

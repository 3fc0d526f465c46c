import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';

/** The cause alone, without the call and the path that Node adds. */
export const reasonOf = (error: unknown): string =>
  getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? (error as Error).message;

/** The last name, so EOPNOTSUPP and not ENOTSUP, which has the same number. */
export const nameOfErrno = (errno: number): string | undefined =>
  Object.entries(constants.errno).findLast(([, number]) => number === errno)?.[0];

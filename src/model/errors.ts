/** Each code is the errno that libibverbs gives for the same mistake. */
export type ErrorCode =
  | 'EACCES'
  | 'EADDRINUSE'
  | 'EADDRNOTAVAIL'
  | 'EAFNOSUPPORT'
  | 'EBADF'
  | 'EBUSY'
  | 'ECANCELED'
  | 'EFAULT'
  | 'EINVAL'
  | 'EIO'
  | 'ENETUNREACH'
  | 'ENODATA'
  | 'ENODEV'
  | 'ENOENT'
  | 'ENOMEM'
  | 'ENOSPC'
  | 'EOPNOTSUPP'
  | 'EOVERFLOW'
  | 'EPROTONOSUPPORT';

/** A call was refused, and changed nothing. */
export class VerbsError extends Error {
  override readonly name = 'VerbsError';
  readonly code: ErrorCode;
  /** For a refused post: which request of the batch. Those before it were posted. */
  readonly index?: number;

  /** verbwire makes these itself; the class is exported for `instanceof`. */
  constructor(code: ErrorCode, message: string, index?: number) {
    super(message);
    this.code = code;
    if (index !== undefined) this.index = index;
  }
}

export const invalid = (message: string): VerbsError => new VerbsError('EINVAL', message);

/** A caller's value, fit to stand in a message. */
export function quote(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'function') return 'a function';
  if (Array.isArray(value)) return 'an array';
  return typeof value === 'object' && value !== null ? 'an object' : String(value);
}

export function checkRange(name: string, value: unknown, least: number, most: number): number {
  if (Number.isInteger(value) && (value as number) >= least && (value as number) <= most) return value as number;
  throw outOfRange(name, value, least, most);
}

/** Apart from the check, which V8 inlines only while it is short. */
const outOfRange = (name: string, value: unknown, least: number, most: number): VerbsError =>
  invalid(`${name} is ${quote(value)}; it must be an integer from ${least} to ${most}`);

/** Zero passes, if the range has it. */
export function checkPowerOfTwo(name: string, value: number, least: number, most: number): void {
  if (checkRange(name, value, least, most) & (value - 1))
    throw invalid(`${name} is ${value}; it must be a power of two`);
}

export function checkChoice<T>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw invalid(`${name} is ${quote(value)}; it must be one of ${choices.map(quote).join(', ')}`);
}

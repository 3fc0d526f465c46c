/** Calls into C libraries. Only this file knows koffi. */
import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import koffi, { type TypeObject } from 'koffi';
import { type ErrorCode, VerbsError } from '../../model/errors.js';
import type { Struct, ValuesOf } from '../../os/struct.js';

/** An address in this process. Made once, a bigint can be passed again and again without allocating. */
export type Pointer = bigint;

interface Arguments {
  pointer: Pointer | NodeJS.TypedArray | null;
  int: number;
  uint32: number;
  uint64: number | bigint;
}

interface Results {
  pointer: Pointer | null;
  int: number;
  void: undefined;
}

type Signature = readonly [result: keyof Results, ...parameters: (keyof Arguments)[]];
export type Signatures = Record<string, Signature>;

type Call<S> = S extends readonly [infer Result extends keyof Results, ...infer Names extends (keyof Arguments)[]]
  ? (...args: { [Index in keyof Names]: Arguments[Names[Index] & keyof Arguments] }) => Results[Result]
  : never;

export type Calls<S extends Signatures> = { readonly [Name in keyof S]: Call<S[Name]> };

const cType = (name: string): string => (name === 'pointer' ? 'void *' : name);

const bindEach = <S extends Signatures>(signatures: S, bind: (name: string, types: string[]) => unknown): Calls<S> =>
  Object.fromEntries(
    Object.entries(signatures).map(([name, types]) => [name, bind(name, types.map(cType))]),
  ) as Calls<S>;

/** Binds functions of a shared library as the linker would, so that a preloaded library can stand in for them. */
export function loadLibrary<const S extends Signatures>(file: string, packages: string, signatures: S): Calls<S> {
  try {
    loaded.push(koffi.load(file, { global: true }));
    const program = koffi.load(null);
    return bindEach(signatures, (name, [result, ...parameters]) => program.func(name, result, parameters));
  } catch (error) {
    throw new VerbsError('ENOENT', `cannot load ${file} (${(error as Error).message}); install ${packages}`);
  }
}

/** koffi closes a library whose handle is collected. */
const loaded: unknown[] = [];
const prototypes = new WeakMap<Signature, TypeObject>();

/** Binds the function pointers of a structure. A null one is left undefined. */
export function bindTable<const S extends Signatures>(table: Record<keyof S, Pointer>, signatures: S): Calls<S> {
  return bindEach(signatures, (name, [result, ...parameters]) => {
    const signature = signatures[name];
    if (!prototypes.has(signature)) prototypes.set(signature, koffi.proto(result, parameters));
    return table[name] === 0n ? undefined : koffi.decode(table[name], prototypes.get(signature) as TypeObject);
  });
}

/** The library's own memory, not a copy. It must not be touched once the library has freed it. */
export const memoryAt = (pointer: Pointer, length: number): Buffer => Buffer.from(koffi.view(pointer, length));

export const structAt = <S extends Struct>(struct: S, pointer: Pointer): ValuesOf<S> =>
  struct.read(Buffer.from(memoryAt(pointer, struct.size))) as ValuesOf<S>;

export const textOf = (field: Buffer): string => field.toString('utf8', 0, field.indexOf(0));

export const lastErrno = (): number => koffi.errno();

/** For a call that can fail without setting it, as at the end of a file. */
export const clearErrno = (): number => koffi.errno(0);

/** What to try, for the errors that usually have one cause. */
type Hints = Partial<Record<ErrorCode, string>>;

export function refusal(call: string, errno: number, hints: Hints = {}): VerbsError {
  const [name, text] = getSystemErrorMap().get(-errno) ?? ['EIO', `error ${errno}`];
  // The two are one number on Linux, and Node knows it by the other name.
  const code = (name === 'ENOTSUP' ? 'EOPNOTSUPP' : name) as ErrorCode;
  return new VerbsError(code, `${call}: ${text} (${code})${code in hints ? `; ${hints[code]}` : ''}`);
}

/** For a call that returns an errno, or -1 with `errno` set. Drivers differ, and some negate it. */
export function succeeded(call: string, result: number): void {
  if (result !== 0) throw refusal(call, result === -1 ? lastErrno() : Math.abs(result));
}

export function created(call: string, result: Pointer | null, hints?: Hints): Pointer {
  if (result === null) throw refusal(call, lastErrno(), hints);
  return result;
}

/** For a call that destroys an object. A device that has gone answers EIO, and has taken its objects with it. */
export function destroyed(call: string, result: number): void {
  if (result !== constants.errno.EIO) succeeded(call, result);
}

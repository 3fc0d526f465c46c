import { writeFileSync } from 'node:fs';
import { isGeneratorObject } from 'node:util/types';

/** `T`, in which a list can be one whose items are made as they are asked for. */
export type Lazy<T> = T extends readonly (infer Item)[]
  ? Iterable<Lazy<Item>>
  : T extends object
    ? { readonly [Key in keyof T]: Lazy<T[Key]> }
    : T;

const CHUNK_LENGTH = 32_768;

export function* lazyMap<From, To>(items: Iterable<From>, map: (item: From) => To | undefined): Iterable<To> {
  for (const item of items) {
    const mapped = map(item);
    if (mapped !== undefined) yield mapped;
  }
}

const isLazy = (value: unknown): value is Iterable<unknown> => isGeneratorObject(value);

function* piecesOf(value: object): Iterable<string> {
  const isList = isLazy(value);
  if (!isList && !Object.values(value).some(isLazy)) return yield JSON.stringify(value);
  let separator = '';
  yield isList ? '[' : '{';
  for (const [name, part] of isList ? lazyMap(value, (item) => ['', item] as const) : Object.entries(value)) {
    yield isList ? separator : `${separator}${JSON.stringify(name)}:`;
    yield* typeof part === 'object' && part !== null ? piecesOf(part) : [JSON.stringify(part)];
    separator = ',';
  }
  yield isList ? ']' : '}';
}

/** Writes JSON, one item of its lazy lists in each step. */
export function* writeJson(fd: number, value: object): Generator<void, void> {
  let chunk = '';
  for (const piece of piecesOf(value)) {
    chunk += piece;
    if (chunk.length >= CHUNK_LENGTH) {
      writeFileSync(fd, chunk);
      chunk = '';
    }
    yield;
  }
  writeFileSync(fd, chunk);
}

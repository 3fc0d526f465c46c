import { accessSync, closeSync, constants, existsSync, openSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { trySyscall } from './addon.js';

/** How the kernel would execute a file. */
export type Executable =
  | { readonly kind: 'script'; readonly interpreter: readonly string[] }
  /** `machine` also tells 32 bits from 64. A static program has no `loader`. */
  | { readonly kind: 'elf'; readonly machine: string; readonly loader: string | undefined }
  | { readonly kind: 'other' };

const ELF_MAGIC = '\x7fELF';
const ELF_64_BITS = 2;
const PT_LOAD = 1;
const PT_INTERP = 3;
const [SHT_SYMTAB, SHT_DYNSYM] = [2, 11];
const [SECTION_BYTES, SYMBOL_BYTES] = [64, 24];
const LARGEST_TABLE = 64 << 20;
/** The program headers and the loader's name lie at the start of a file. */
const HEAD_BYTES = 65_536;

function isRunnable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

const placesOf = (name: string): string[] =>
  name.includes('/') ? [name] : (process.env.PATH ?? '').split(':').map((folder) => join(folder, name));

/** Searches PATH as a shell does. */
export const findProgram = (name: string): string | undefined => placesOf(name).find(isRunnable);

/** For a name that is in no folder of PATH, `exec` says EACCES if one of the folders is closed to the user. */
export const isAbsentFromPath = (name: string): boolean => !name.includes('/') && !placesOf(name).some(existsSync);

/** Whether `setcap` has given the file any capabilities. */
export const hasCapabilities = (path: string): boolean =>
  trySyscall('getxattr', Buffer.from(`${path}\0`), Buffer.from('security.capability\0'), 0, 0) > 0;

/** Where each program header of a type lies. */
function* headersOf(head: Buffer, type: number): Generator<number> {
  const [table, entryBytes, count] = [Number(head.readBigUInt64LE(32)), head.readUInt16LE(54), head.readUInt16LE(56)];
  for (let index = 0, at = table; index < count && at + 40 <= head.length; index++, at += entryBytes)
    if (head.readUInt32LE(at) === type) yield at;
}

function loaderOf(head: Buffer): string | undefined {
  for (const at of headersOf(head, PT_INTERP)) {
    const start = Math.min(Number(head.readBigUInt64LE(at + 8)), head.length);
    return head.toString('latin1', start).split('\0', 1)[0];
  }
  return undefined;
}

const CHUNK_BYTES = 1 << 20;
const OVERLAP_BYTES = 64;

/** Whether any of these short texts is in a file. */
export function containsAny(path: string, texts: readonly string[]): boolean {
  const chunk = Buffer.alloc(CHUNK_BYTES + OVERLAP_BYTES);
  const fd = openSync(path, 'r');
  try {
    for (let position = 0; ; position += CHUNK_BYTES) {
      const part = chunk.subarray(0, readSync(fd, chunk, 0, chunk.length, position));
      if (texts.some((text) => part.includes(text))) return true;
      if (part.length < chunk.length) return false;
    }
  } finally {
    closeSync(fd);
  }
}

function headOf(path: string): Buffer {
  const head = Buffer.alloc(HEAD_BYTES);
  const fd = openSync(path, 'r');
  readSync(fd, head);
  closeSync(fd);
  return head;
}

/** The address by which an ELF file's symbols know the byte at `offset`. */
export function addressInFile(path: string, offset: number): number {
  const head = headOf(path);
  for (const at of headersOf(head, PT_LOAD)) {
    const [start, address, length] = [8, 16, 32].map((field) => Number(head.readBigUInt64LE(at + field)));
    if (offset >= start && offset < start + length) return offset - start + address;
  }
  return offset;
}

/** Where the functions lie that a stripped ELF file exports. Nothing if it has the table of all its symbols. */
export function exportedRanges(path: string): { start: number; end: number }[] | undefined {
  const fd = openSync(path, 'r');
  const read = (at: bigint, length: number): Buffer => {
    const data = Buffer.alloc(Math.min(length, LARGEST_TABLE));
    return data.subarray(0, readSync(fd, data, 0, data.length, at));
  };
  const rowsOf = (table: Buffer, bytes: number): Buffer[] =>
    Array.from({ length: Math.floor(table.length / bytes) }, (_, index) => table.subarray(index * bytes));
  try {
    const head = read(0n, SECTION_BYTES);
    const sections = rowsOf(read(head.readBigUInt64LE(40), head.readUInt16LE(60) * SECTION_BYTES), SECTION_BYTES);
    const [all, exported] = [SHT_SYMTAB, SHT_DYNSYM].map((type) =>
      sections.find((row) => row.readUInt32LE(4) === type),
    );
    if (all || !exported) return undefined;
    return rowsOf(read(exported.readBigUInt64LE(24), exported.readUInt32LE(32)), SYMBOL_BYTES).map((symbol) => {
      const start = Number(symbol.readBigUInt64LE(8));
      return { start, end: start + Number(symbol.readBigUInt64LE(16)) };
    });
  } finally {
    closeSync(fd);
  }
}

export function readExecutable(path: string): Executable {
  const head = headOf(path);
  const line = /^#!([^\n\0]*)/.exec(head.toString('utf8', 0, 256));
  if (line) return { kind: 'script', interpreter: line[1].trim().split(/\s+/) };
  if (head.toString('latin1', 0, 4) !== ELF_MAGIC) return { kind: 'other' };
  const machine = `${head[4]}/${head.readUInt16LE(18)}`;
  return { kind: 'elf', machine, loader: head[4] === ELF_64_BITS ? loaderOf(head) : undefined };
}

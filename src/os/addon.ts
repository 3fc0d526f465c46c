import { createRequire } from 'node:module';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { getSystemErrorMap } from 'node:util';

export type SyscallName =
  | 'accept4'
  | 'bind'
  | 'close'
  | 'connect'
  | 'eventfd2'
  | 'exit_group'
  | 'fallocate'
  | 'fcntl'
  | 'futex'
  | 'getsockname'
  | 'getpeername'
  | 'getsockopt'
  | 'getxattr'
  | 'ioctl'
  | 'listen'
  | 'madvise'
  | 'memfd_create'
  | 'mlock'
  | 'pidfd_open'
  | 'pipe2'
  | 'ppoll'
  | 'prctl'
  | 'prlimit64'
  | 'read'
  | 'sched_yield'
  | 'setns'
  | 'setpgid'
  | 'setsockopt'
  | 'socket'
  | 'socketpair'
  | 'tgkill'
  | 'timerfd_create'
  | 'timerfd_settime'
  | 'waitid'
  | 'write';

/** A typed array is passed as a pointer to its first element. */
type SyscallArgument = number | NodeJS.TypedArray;

/** The functions of `native/addon`. One that can fail returns its errno, negated. */
interface Addon {
  readonly syscallNumbers: Record<SyscallName, number>;
  syscall(number: number, ...args: SyscallArgument[]): number;
  /** A typed array's memory stays where it is until its buffer is detached or collected. */
  addressOf(array: NodeJS.TypedArray): number;
  /** Copies in order until a row faults. Returns the index of that row, or `end`. */
  copyRows(rows: Float64Array, first: number, end: number): number;
  /** Each row is offset, length and CRC state. Advances each state over its range of `data`. */
  crc32Rows(data: Uint8Array, rows: Int32Array, count: number): void;
  /** A `pid` of 0 gives the signals their default action again, and -1 holds them for the next `pid`. */
  forwardSignals(pid: number, signals: Int32Array): void;
  map(fd: number, offset: number, length: number): ArrayBuffer | number;
  unmap(mapping: ArrayBuffer): void;
  /** Another buffer on the same memory, if the runtime can make one. */
  twinOf(buffer: ArrayBuffer): ArrayBuffer | undefined;
  /** Returns the address. If a page of it is missing when touched, all of it turns to zeros and `faulted[0]` to 1. */
  mapGuarded(fd: number, offset: number, length: number, faulted: Int32Array): number;
  unmapGuarded(address: number): void;
  /** A buffer over memory at an address. It must not be used once that memory is unmapped. */
  bufferAt(address: number, length: number): ArrayBuffer;
  /** The same in a shared mapping. Once it is collected, the pages are discarded, by the 32-bit size at `sizeAt`, which is cleared. */
  lendPages(address: number, length: number, sizeAt: number): ArrayBuffer;
  readClock(milliseconds: Float64Array): void;
  /** Puts the errno in the length of each row that was refused, and returns how many were. */
  sendDatagrams(fd: number, data: Uint8Array, rows: Int32Array, count: number): number;
  /** Divides `data` into `count` equal slots, and returns how many it filled. */
  receiveDatagrams(fd: number, data: Uint8Array, rows: Int32Array, count: number): number;
  sendMessage(fd: number, data: Uint8Array, fds: Int32Array): number;
  receiveMessage(fd: number, data: Uint8Array, fds: Int32Array): number;
  /** The thread takes over the eventfd, and closes it when it ends. */
  scanStart(fd: number, nanoseconds: number): number;
  scanSet(scanner: number, addresses: Float64Array): void;
  scanStop(scanner: number): void;
  watchStart(fd: number, onReady: () => void): number;
  watchHold(watcher: number, hold: 0 | 1): void;
  watchStop(watcher: number): void;
}

export const builtFile = (name: string): string => fileURLToPath(new URL(`../../build/${name}`, import.meta.url));

/** The folder of the package's JavaScript. */
export const PACKAGE_CODE = `${dirname(dirname(fileURLToPath(import.meta.url)))}/`;

function load(): Addon {
  try {
    return createRequire(import.meta.url)(builtFile('verbwire.node'));
  } catch (error) {
    throw new Error(
      `the native addon does not load on ${process.platform}-${process.arch} (${(error as Error).message.split('\n')[0]}). ` +
        "The tarball's is for linux-x64 with glibc. To build one, install from the git URL, or run `npm run build` in a clone",
    );
  }
}

export const addon: Addon = load();

export class SystemError extends Error {
  readonly code: string;

  constructor(call: string, result: number) {
    const [code, text] = getSystemErrorMap().get(result) ?? [`errno ${-result}`, 'unknown error'];
    super(`${call}: ${text} (${code})`);
    this.code = code;
  }
}

export const errorCodeOf = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

export function checked(call: string, result: number): number {
  if (result < 0) throw new SystemError(call, result);
  return result;
}

export const trySyscall = (name: SyscallName, ...args: SyscallArgument[]): number =>
  addon.syscall(addon.syscallNumbers[name], ...args);

export const syscall = (name: SyscallName, ...args: SyscallArgument[]): number =>
  checked(name, trySyscall(name, ...args));

/** For a descriptor that `node:fs` did not open. In a worker thread, `closeSync` prints a warning for each of those. */
export const closeDescriptor = (fd: number): number => syscall('close', fd);

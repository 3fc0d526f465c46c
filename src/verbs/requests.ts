/** What callers post. A request is read when it is posted, so one object can be changed and posted again. */
import type { AddressHandle } from './address-handle.js';
import { checkOptions, type WindowAccess } from './arguments.js';
import type { IndirectKey } from './indirect-key.js';
import type { MemoryWindow, Region, Slice } from './memory.js';
import type { Remote } from './remote.js';

export type Registered = Region | Slice | IndirectKey;
export type Part = Registered | Uint8Array;

/** Registered memory: one range, or a scatter list. */
export type Local = Registered | readonly Registered[];

/** Data to go out. Bytes that are not registered can go too, up to the queue pair's `maxInline`. */
export type Source = Part | readonly Part[];

export interface Destination {
  readonly ah: AddressHandle;
  readonly qpn: number;
  /** By default, the sending queue pair's Q_Key. */
  readonly qkey?: number;
}

export interface FenceOption {
  /** Wait for earlier reads and atomics. */
  fence?: boolean;
}

export interface WriteOptions extends FenceOption {
  /** 32 bits for the peer's completion. With them, a write uses up a receive. */
  immediate?: number;
  /** Wake a peer that waits with `solicitedOnly`. */
  solicited?: boolean;
  /** Copy the data when it is posted. By default, all that fits `maxInline` is. */
  inline?: boolean;
}

export interface SendOptions extends WriteOptions {
  /** The key of the peer's type 2 window, to invalidate as the message arrives. RC only. */
  invalidate?: number;
}

export const FENCE_OPTION = ['fence'];
export const WRITE_OPTIONS = ['immediate', 'solicited', 'inline', ...FENCE_OPTION];
export const SEND_OPTIONS = [...WRITE_OPTIONS, 'invalidate'];

export function checkedOptions<T extends object>(
  call: string,
  options: T | undefined,
  allowed: string[],
): T | undefined {
  if (options !== undefined) checkOptions(call, options, allowed);
  return options;
}

interface Posted extends FenceOption {
  /** Comes back in the completion. Default 0. */
  id?: number | bigint;
  /** False leaves out the completion, unless the request fails. Default true. */
  signaled?: boolean;
}

interface AtRemote extends Posted {
  remote: Remote;
  /** Added to the remote address, without the cost of a new bigint. */
  remoteOffset?: number;
}

export interface SendRequest extends Posted, SendOptions {
  opcode: 'send';
  local?: Source;
}

export interface DatagramRequest extends Posted, WriteOptions {
  opcode: 'send';
  local?: Source;
  to: Destination;
}

export interface WriteRequest extends AtRemote, WriteOptions {
  opcode: 'write';
  local?: Source;
}

export interface ReadRequest extends AtRemote {
  opcode: 'read';
  local?: Local;
}

export interface CompareAndSwapRequest extends AtRemote {
  opcode: 'compare_and_swap';
  /** Eight bytes, for the value that was there. */
  local: Local;
  compare: bigint;
  swap: bigint;
}

export interface FetchAndAddRequest extends AtRemote {
  opcode: 'fetch_and_add';
  /** Eight bytes, for the value that was there. */
  local: Local;
  /** Wraps at 2^64, so a negative one subtracts. */
  add: bigint;
}

export interface AtomicWriteRequest extends AtRemote {
  opcode: 'atomic_write';
  value: bigint;
}

export interface BindRequest extends Posted {
  opcode: 'bind';
  window: MemoryWindow;
  /** An empty range unbinds a type 1 window. */
  local: Region | Slice;
  access: readonly WindowAccess[];
}

export interface InvalidateRequest extends Posted {
  opcode: 'invalidate';
  rkey: number;
}

export type UcRequest = (SendRequest & { invalidate?: never }) | WriteRequest | BindRequest | InvalidateRequest;

export type RcRequest =
  | SendRequest
  | WriteRequest
  | ReadRequest
  | CompareAndSwapRequest
  | FetchAndAddRequest
  | AtomicWriteRequest
  | BindRequest
  | InvalidateRequest;

export interface ReceiveRequest {
  id?: number | bigint;
  /** Leave it out for a receive that only a write with immediate data will use. */
  local?: Local;
}

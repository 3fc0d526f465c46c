/**
 * What a program's thread and its NIC's thread share. Requests and completions cross in rxe rings, and doorbells in
 * one more ring. All else is a message: a call, which the caller sleeps through, or a notice the other way.
 */
import type { MessagePort } from 'node:worker_threads';
import { type ErrorCode, VerbsError } from '../../../model/errors.js';
import { Gid } from '../../../model/gid.js';
import { LIMITS } from '../../../model/limits.js';
import type { NicOptions } from '../../../providers/nic-options.js';
import { Ring, type RingShape, ringBytes } from '../layout.js';

/** Names an object of the NIC's thread. */
export type Id = number;

export const DEVICE: Id = 0;
/** Its notices are calls of the options that are functions, such as `explain`. */
export const CALLBACKS: Id = 1;

/** The words that the two threads share for the whole device. */
export const enum Word {
  Reply,
  /** How many notices were sent, modulo 2^32. */
  Notices,
  /** The `SleepFlag` of the NIC's thread. */
  Sleeping,
  Count,
}

export const enum ReplyState {
  Awaited,
  Sent,
  /** The NIC's thread has ended. */
  Never,
}

/** The words that they share for a queue pair or a completion queue. */
export const enum QueueWord {
  /** 1 while its id is in the ring of doorbells, which therefore cannot fill up. */
  Rung,
  /** A queue pair's, as an index of `QP_STATES`. */
  State,
  Count,
}

export const sharedWords = (count: number): Int32Array => new Int32Array(new SharedArrayBuffer(4 * count));
export const sharedRing = (shape: RingShape): Ring => new Ring(new SharedArrayBuffer(ringBytes(shape)), shape);

export const DOORBELLS: RingShape = {
  log2EntryBytes: 2,
  mask: 2 ** Math.ceil(Math.log2(LIMITS.maxQp + LIMITS.maxCq + 1)) - 1,
};

export interface Start {
  /** Without those that are functions. */
  readonly options: NicOptions;
  readonly callbackNames: readonly string[];
  readonly words: Int32Array;
  readonly calls: MessagePort;
  readonly notices: MessagePort;
}

export interface Started {
  readonly doorbells: Ring;
  /** An eventfd. */
  readonly waker: number;
}

export type Call = readonly [method: string, args: readonly unknown[]];
export type Notice = readonly [id: Id, detail: unknown];

export type Reply =
  | { readonly value: unknown }
  | { readonly error: Error; readonly code: string | undefined; readonly isRefusal: boolean };

/** Runs `action` for a caller in the other thread. */
export function replyOf(action: () => unknown): Reply {
  try {
    return { value: pack(action()) };
  } catch (error) {
    return { error: error as Error, code: (error as VerbsError).code, isRefusal: error instanceof VerbsError };
  }
}

export function resultOf(reply: Reply): unknown {
  if ('value' in reply) return unpack(reply.value);
  const { error, code } = reply;
  throw reply.isRefusal ? new VerbsError(code as ErrorCode, error.message) : Object.assign(error, { code });
}

function mapParts(value: unknown, map: (part: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map(map);
  if (typeof value !== 'object' || value === null || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, map(part)]));
}

/** A message loses the classes of its objects, so the two that cross are marked. */
export function pack(value: unknown): unknown {
  if (value instanceof Gid) return { $gid: value.bytes };
  if (!(value instanceof Ring)) return mapParts(value, pack);
  return { $ring: value.bytes.buffer, mask: value.mask, log2EntryBytes: value.log2EntryBytes };
}

export function unpack(value: unknown): unknown {
  const marked = value as ({ $gid?: Uint8Array; $ring?: SharedArrayBuffer } & RingShape) | undefined;
  if (marked?.$gid) return new Gid(marked.$gid);
  return marked?.$ring ? new Ring(marked.$ring, marked) : mapParts(value, unpack);
}

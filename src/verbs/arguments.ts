/** Checks of arguments at run time, since JavaScript callers have no compiler. */

import type { Path } from '../model/attributes.js';
import { Access } from '../model/codes.js';
import { checkChoice, checkRange, invalid, quote } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { DEFAULT_HOP_LIMIT } from '../model/marking.js';
import type { Word64 } from '../model/work.js';
import type { Resource } from './resource.js';
import type { WaitOptions } from './waiters.js';

export function checkOptions(call: string, options: object, allowed: readonly string[]): void {
  if (typeof options !== 'object' || options === null) {
    throw invalid(`${call} takes an object with ${allowed.join(', ')}, not ${quote(options)}`);
  }
  const unknown = Object.keys(options).find((key) => !allowed.includes(key));
  if (unknown !== undefined) throw invalid(`${call} has no option ${quote(unknown)}; it takes ${allowed.join(', ')}`);
}

/** For a call that takes a signal. One that has aborted already stops the call here. */
export function checkWaitOptions(call: string, options: WaitOptions, others: readonly string[] = []): void {
  checkOptions(call, options, [...others, 'signal']);
  const { signal } = options;
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
    throw invalid(`signal is ${quote(signal)}; it must be an AbortSignal`);
  }
  signal?.throwIfAborted();
}

/** An open object of the right class that belongs to `device`. */
export function checkResource<T extends Resource & { device: object }>(
  name: string,
  value: unknown,
  type: { prototype: T; name: string },
  device: object,
): T {
  if (!Object.prototype.isPrototypeOf.call(type.prototype, value as object)) {
    throw invalid(`${name} is ${quote(value)}; it must be a ${type.name}`);
  }
  const resource = value as T;
  resource.checkOpen();
  if (resource.device !== device) throw invalid(`${name} belongs to another device`);
  return resource;
}

const LARGEST_WORD = 2n ** 64n - 1n;

export function setWord(name: string, value: unknown, into: Word64): void {
  if (Number.isSafeInteger(value) && (value as number) >= 0) into.setNumber(value as number);
  else if (typeof value === 'bigint' && value >= 0n && value <= LARGEST_WORD) into.setBigInt(value);
  else throw invalid(`${name} is ${quote(value)}; it must be a bigint from 0 to 2^64 - 1, or an integer below 2^53`);
}

/** An unsigned 32-bit value, as the signed one that the records hold. */
export function signed32(name: string, value: unknown): number {
  if (typeof value !== 'number' || value >>> 0 !== value) checkRange(name, value, 0, 0xffffffff);
  return (value as number) | 0;
}

const ACCESS_BITS = {
  local_write: Access.LocalWrite,
  remote_write: Access.RemoteWrite,
  remote_read: Access.RemoteRead,
  remote_atomic: Access.RemoteAtomic,
  bind: Access.BindWindow,
  zero_based: Access.ZeroBased,
} as const;

/** Remote writes and atomics need `local_write` too. `bind` lets windows be bound to the region. */
export type RegionAccess = keyof typeof ACCESS_BITS;
export type RemoteAccess = 'remote_write' | 'remote_read' | 'remote_atomic';
export type WindowAccess = RemoteAccess | 'zero_based';

export const REGION_ACCESS = Object.keys(ACCESS_BITS) as RegionAccess[];
export const REMOTE_ACCESS: readonly RemoteAccess[] = ['remote_write', 'remote_read', 'remote_atomic'];
export const WINDOW_ACCESS: readonly WindowAccess[] = [...REMOTE_ACCESS, 'zero_based'];

export function accessBits<T extends RegionAccess>(names: readonly T[], allowed: readonly T[]): number {
  if (!Array.isArray(names)) throw invalid(`access is ${quote(names)}; it must be an array of ${allowed.join(', ')}`);
  return names.reduce((bits, name) => bits | ACCESS_BITS[checkChoice('an access right', name, allowed)], 0);
}

export const remoteAccessNames = (bits: number): RemoteAccess[] =>
  REMOTE_ACCESS.filter((name) => bits & ACCESS_BITS[name]);

/** The way to a peer. One with no route is refused with `ENETUNREACH`; only `connect()` waits for a neighbour. */
export interface PathOptions {
  /** The peer's GID, written as an IP address. */
  readonly gid: string;
  /** By default, the index of a GID that can reach the peer. */
  readonly sourceGidIndex?: number;
  /** Default 64. */
  readonly hopLimit?: number;
  readonly trafficClass?: number;
  readonly flowLabel?: number;
  readonly serviceLevel?: number;
}

export const PATH_OPTIONS = ['gid', 'sourceGidIndex', 'hopLimit', 'trafficClass', 'flowLabel', 'serviceLevel'];

/** Prefers an entry of the peer's kind, then any that is not link-local. */
export function gidIndexToReach(table: readonly (Gid | undefined)[], peer: Gid | undefined): number {
  const isAlike = (gid: Gid | undefined): boolean =>
    gid !== undefined && gid.isIpv4 === peer?.isIpv4 && gid.isLinkLocal === peer.isLinkLocal;
  const candidates = [table.findIndex(isAlike), table.findIndex((gid) => gid?.isLinkLocal === false)];
  return candidates.find((index) => index >= 0) ?? 0;
}

export function toPath(options: PathOptions, table: readonly (Gid | undefined)[]): Path {
  checkOptions('a path', options, PATH_OPTIONS);
  const gid = Gid.parse(options.gid, 'gid');
  return {
    gid,
    sourceGidIndex: options.sourceGidIndex ?? gidIndexToReach(table, gid),
    hopLimit: checkRange('hopLimit', options.hopLimit ?? DEFAULT_HOP_LIMIT, 0, 255),
    trafficClass: checkRange('trafficClass', options.trafficClass ?? 0, 0, 255),
    flowLabel: checkRange('flowLabel', options.flowLabel ?? 0, 0, 0xfffff),
    serviceLevel: checkRange('serviceLevel', options.serviceLevel ?? 0, 0, 15),
  };
}

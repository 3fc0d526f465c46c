/** Reads /proc, where any process may end while it is looked at. What has gone reads as empty. */

import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

export function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export const readProc = (path: string): string => unlessGone(() => readFileSync(`/proc/${path}`, 'utf8')) ?? '';

/** The entries of a folder that are numbers: processes, threads or descriptors. */
export const numbersIn = (path: string): number[] =>
  (unlessGone(() => readdirSync(`/proc/${path}`)) ?? []).map(Number).filter(Number.isInteger);

export const threadsOf = (pid: number): number[] => numbersIn(`${pid}/task`);

export const commandOf = (pid: number): string => readProc(`${pid}/comm`).trimEnd();

export const targetOf = (pid: number | 'self', fd: number): string | undefined =>
  unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`));

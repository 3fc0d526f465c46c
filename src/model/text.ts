/** How messages and commands write values. */
import { Access } from './codes.js';

export const hex = (value: number | bigint): string =>
  `0x${(typeof value === 'number' ? value >>> 0 : value).toString(16)}`;

export const describeRange = (address: bigint, length: number): string => `${length} bytes at ${hex(address)}`;

/** Escapes control characters, so that outside text cannot control the terminal. */
export const printable = (text: string): string =>
  text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`);

/** One word for a shell. Quotes would put a control character on the terminal as it is, so `printf` makes those. */
export function shellWord(word: string): string {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  const octal = (text: string): string => [...Buffer.from(text)].map((byte) => `\\${byte.toString(8)}`).join('');
  return `'${word.replaceAll("'", "'\\''").replace(/[^\P{Cc}\n\t]/gu, (text) => `'"$(printf '${octal(text)}')"'`)}'`;
}

const ACCESS_NAMES = [
  [Access.LocalWrite, 'local write'],
  [Access.RemoteWrite, 'remote write'],
  [Access.RemoteRead, 'remote read'],
  [Access.RemoteAtomic, 'remote atomic'],
  [Access.BindWindow, 'window bind'],
  [Access.FlushGlobal, 'global flush'],
  [Access.FlushPersistent, 'persistent flush'],
] as const;

export const describeAccess = (bits: number): string =>
  ACCESS_NAMES.flatMap(([bit, name]) => (bits & bit ? name : [])).join(' and ');

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let done = 0; done < from.length; done++) {
    const next = [done + 1];
    for (let at = 0; at < to.length; at++) {
      next.push(Math.min(next[at] + 1, row[at + 1] + 1, row[at] + (from[done] === to[at] ? 0 : 1)));
    }
    row = next;
  }
  return row[to.length];
}

/** The choice that `text` is most likely a misspelling of. */
export const nearest = (text: string, choices: readonly string[]): string =>
  choices.reduce((best, choice) => (editDistance(text, choice) < editDistance(text, best) ? choice : best));

/** Reads the values of a rule's keys. They come in lower case, and without spaces. */
import { constants } from 'node:os';
import { STATUS_NAMES, Status } from '../../model/codes.js';
import { type ErrorCode, invalid, quote } from '../../model/errors.js';
import { nearest } from '../../model/text.js';
import { EVENT_NAMES, type EventName } from './event-names.js';
import { VERBS, type Verb } from './verbs.js';

const LONGEST_MS = 24 * 3600 * 1000;
const UNITS_MS: Record<string, number> = {
  us: 0.001,
  µs: 0.001,
  μs: 0.001,
  ms: 1,
  s: 1000,
  sec: 1000,
  m: 60_000,
  min: 60_000,
};
const NUMBER = /^(\d+\.?\d*|\.\d+)(e-\d+)?/;

export const bare = (name: string): string => name.toLowerCase().replace(/[-_]/g, '');

export function choose<Name extends string>(what: string, text: string, names: readonly Name[]): Name {
  const found = names.find((name) => bare(name) === bare(text));
  if (found !== undefined) return found;
  const guess = names[names.map(bare).indexOf(nearest(bare(text), names.map(bare)))];
  const others = names.length <= VERBS.length ? ` There are ${names.join(', ')}` : '';
  throw invalid(`${quote(text)} is not ${what}; did you mean ${guess}?${others}`);
}

/** A number, and what follows it. */
function quantity(text: string): [number, string] {
  const digits = NUMBER.exec(text)?.[0];
  return digits === undefined ? [Number.NaN, text] : [Number(digits), text.slice(digits.length)];
}

export function readChance(text: string): number {
  const [number, unit] = quantity(text);
  const chance = unit === '%' ? number / 100 : number;
  // A bare 1 could mean 1% or all.
  if (unit === '%' ? chance <= 1 : unit === '' && chance < 1) return chance;
  throw invalid(
    `${quote(text)} is not a chance; write a percentage from 0% to 100%, such as ${number <= 100 ? number : 2}%`,
  );
}

export function readTime(text: string): number {
  const [number, unit] = quantity(text);
  const milliseconds =
    number === 0 && unit === '' ? 0 : number * (Object.hasOwn(UNITS_MS, unit) ? UNITS_MS[unit] : Number.NaN);
  if (milliseconds <= LONGEST_MS) return milliseconds;
  throw invalid(`${quote(text)} is not a time of at most a day; write one with its unit, such as 500us, 5ms or 2s`);
}

export function readCount(text: string): number {
  if (/^\d{1,15}$/.test(text) && Number(text) > 0) return Number(text);
  throw invalid(`${quote(text)} is not a count; write a whole number from 1`);
}

export function readVerb(text: string): Verb {
  const name = text.replace(/^(ibv|rdma)[-_]?/, '');
  if (!/^(post|poll|req[-_]?notify)/.test(name)) return choose('a verb that can fail', name, VERBS);
  throw invalid('posting and polling cannot be refused; write, for example, complete,status=rem_access_err,nth=100');
}

export function readErrno(text: string): ErrorCode {
  const byNumber = Object.entries(constants.errno).find(([, number]) => String(number) === text)?.[0];
  return (byNumber ?? choose('an errno', text, Object.keys(constants.errno))) as ErrorCode;
}

export function readStatus(text: string): Status {
  const name = /^\d+$/.test(text) ? (STATUS_NAMES[Number(text)] ?? text) : text.replace(/^ibv[-_]?wc[-_]?/, '');
  return STATUS_NAMES.indexOf(choose('an error status', name, STATUS_NAMES.slice(Status.Success + 1)));
}

export const readEvent = (text: string): EventName =>
  choose('an event', text.replace(/^(ibv|rdma[-_]?cm)[-_]?event[-_]?/, ''), EVENT_NAMES);

export function readSize(text: string): number {
  const [number, unit] = quantity(text);
  const power = /^(b|[kmgt](i?b)?)?$/.test(unit) ? 'bkmgt'.indexOf(unit[0] ?? 'b') : Number.NaN;
  const bytes = Math.floor(number * 1024 ** power);
  if (bytes <= Number.MAX_SAFE_INTEGER) return bytes;
  throw invalid(`${quote(text)} is not a size; write bytes, or a number with its unit, such as 64k or 8M`);
}

export function readQpn(text: string): number {
  if (/^(\d+|0x[\da-f]+)$/.test(text) && Number(text) <= 0xffffff) return Number(text);
  throw invalid(`${quote(text)} is not the number of a queue pair; write one such as 17 or 0x11`);
}

export function readStackId(text: string): string {
  if (/^[\da-f]{12}$/.test(text)) return text;
  throw invalid(`${quote(text)} is not the id of a stack; take one from a rule that verbwire sweep has printed`);
}

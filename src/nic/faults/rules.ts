/** The language of `--fault`: ACTION[=VALUE][,KEY=VALUE…]. Letter case, spaces, hyphens and underscores do not matter. */
import { constants } from 'node:os';
import { STATUS_NAMES, Status } from '../../model/codes.js';
import { type ErrorCode, invalid, quote, VerbsError } from '../../model/errors.js';
import { nearest } from '../../model/text.js';
import { PACKET_NAMES } from '../../wire/names.js';

export const VERBS = [
  'alloc_pd',
  'reg_mr',
  'alloc_mw',
  'create_cq',
  'create_srq',
  'create_qp',
  'modify_qp',
  'create_ah',
  'attach_mcast',
  'create_id',
  'listen',
  'resolve_addr',
  'connect',
  'accept',
] as const;
export type Verb = (typeof VERBS)[number];

const REQUEST_NAMES = ['send', 'write', 'read', 'compare_and_swap', 'fetch_and_add', 'bind', 'invalidate', 'recv'];

export interface FaultRule {
  /** As the user wrote it. */
  text: string;
  action: Action;
  /** Of those that the rest of the rule picks. */
  chance: number;
  nth?: number;
  every?: number;
  /** Milliseconds, from the start of the run. */
  after: number;
  for: number;
  delay?: number;
  opcode?: string;
  direction?: 'in' | 'out';
  verb?: Verb;
  errno: ErrorCode;
  status?: Status;
}

type Key = Exclude<keyof FaultRule, 'text' | 'action'>;

interface Grammar {
  /** The key that the action's own value sets. */
  readonly value?: Key;
  readonly needs?: Key;
  readonly keys: readonly Key[];
  readonly example: string;
}

const PICKING: Key[] = ['nth', 'every', 'chance', 'after', 'for'];
const OF_PACKETS: Key[] = ['opcode', 'direction', ...PICKING];

const ACTIONS = {
  drop: { value: 'chance', keys: OF_PACKETS, example: 'drop=2%' },
  duplicate: { value: 'chance', keys: OF_PACKETS, example: 'duplicate=1%' },
  reorder: { value: 'chance', keys: OF_PACKETS, example: 'reorder=1%' },
  corrupt: { value: 'chance', keys: OF_PACKETS, example: 'corrupt=0.1%' },
  delay: { value: 'delay', needs: 'delay', keys: OF_PACKETS, example: 'delay=5ms' },
  'link-down': { keys: ['after', 'for'], example: 'link-down,after=2s,for=500ms' },
  'device-fatal': { keys: ['after'], example: 'device-fatal,after=5s' },
  fail: { value: 'chance', needs: 'verb', keys: ['verb', 'errno', ...PICKING], example: 'fail,verb=create_qp,nth=3' },
  complete: {
    value: 'chance',
    needs: 'status',
    keys: ['status', 'opcode', ...PICKING],
    example: 'complete,status=rem_access_err,nth=100',
  },
} as const satisfies Record<string, Grammar>;

export type Action = keyof typeof ACTIONS;

const MAX_RULE_LENGTH = 256;
const MAX_RULES = 32;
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

const bare = (name: string): string => name.toLowerCase().replace(/[-_]/g, '');

function choose<Name extends string>(what: string, text: string, names: readonly Name[]): Name {
  const found = names.find((name) => bare(name) === bare(text));
  if (found !== undefined) return found;
  const guess = names[names.map(bare).indexOf(nearest(bare(text), names.map(bare)))];
  const others = names.length <= PACKET_NAMES.length + VERBS.length ? ` There are ${names.join(', ')}` : '';
  throw invalid(`${quote(text)} is not ${what}; did you mean ${guess}?${others}`);
}

/** A number, and what follows it. */
function quantity(text: string): [number, string] {
  const digits = NUMBER.exec(text)?.[0];
  return digits === undefined ? [Number.NaN, text] : [Number(digits), text.slice(digits.length)];
}

function readChance(text: string): number {
  const [number, unit] = quantity(text);
  const chance = unit === '%' ? number / 100 : number;
  // A bare 1 could mean 1% or all.
  if (unit === '%' ? chance <= 1 : unit === '' && chance < 1) return chance;
  throw invalid(
    `${quote(text)} is not a chance; write a percentage from 0% to 100%, such as ${number <= 100 ? number : 2}%`,
  );
}

function readTime(text: string): number {
  const [number, unit] = quantity(text);
  const milliseconds =
    number === 0 && unit === '' ? 0 : number * (Object.hasOwn(UNITS_MS, unit) ? UNITS_MS[unit] : Number.NaN);
  if (milliseconds <= LONGEST_MS) return milliseconds;
  throw invalid(`${quote(text)} is not a time of at most a day; write one with its unit, such as 500us, 5ms or 2s`);
}

function readCount(text: string): number {
  if (/^\d{1,15}$/.test(text) && Number(text) > 0) return Number(text);
  throw invalid(`${quote(text)} is not a count; write a whole number from 1`);
}

function readVerb(text: string): Verb {
  const name = text.replace(/^(ibv|rdma)[-_]?/, '');
  if (!/^(post|poll)/.test(name)) return choose('a verb that can fail', name, VERBS);
  throw invalid(`posting and polling cannot be refused; write, for example, ${ACTIONS.complete.example}`);
}

function readErrno(text: string): ErrorCode {
  const byNumber = Object.entries(constants.errno).find(([, number]) => String(number) === text)?.[0];
  return (byNumber ?? choose('an errno', text, Object.keys(constants.errno))) as ErrorCode;
}

function readStatus(text: string): Status {
  const name = /^\d+$/.test(text) ? (STATUS_NAMES[Number(text)] ?? text) : text.replace(/^ibv[-_]?wc[-_]?/, '');
  return STATUS_NAMES.indexOf(choose('an error status', name, STATUS_NAMES.slice(Status.Success + 1)));
}

const READERS: { [Name in Key]: (text: string, action: Action) => FaultRule[Name] } = {
  chance: readChance,
  nth: readCount,
  every: readCount,
  after: readTime,
  for: readTime,
  delay: readTime,
  opcode: (text, action) => choose('an opcode', text, action === 'complete' ? REQUEST_NAMES : PACKET_NAMES),
  direction: (text) => choose('a direction', text, ['in', 'out']),
  verb: readVerb,
  errno: readErrno,
  status: readStatus,
};

function split(term: string): [name: string, value: string | undefined] {
  const at = term.indexOf('=');
  return at < 0 ? [term, undefined] : [term.slice(0, at), term.slice(at + 1)];
}

/** Spaces and semicolons count here, since people put them between rules. */
function checkOneAction(text: string): void {
  const isAction = (term: string): boolean => Object.keys(ACTIONS).some((name) => bare(name) === bare(split(term)[0]));
  const [, second] = text.split(/[\s,;]/).filter(isAction);
  if (second !== undefined) throw invalid(`${quote(second)} begins another rule; give each rule separately`);
}

function readRule(text: string): FaultRule {
  checkOneAction(text);
  // Much of the world writes a decimal comma, and no key starts with a digit.
  const plain = text
    .toLowerCase()
    .replace(/\s/g, '')
    .replace(/(?<=\d),(?=\d)/g, '.');
  const [[name, value] = ['', undefined], ...rest] = plain.split(',').filter(Boolean).map(split);
  const action = choose('an action', name, Object.keys(ACTIONS) as Action[]);
  const grammar: Grammar = ACTIONS[action];
  const given = new Map<Key, unknown>();
  const set = (key: Key, written: string | undefined): void => {
    if (!written) throw invalid(`${key} has no value; write, for example, ${grammar.example}`);
    if (given.has(key)) throw invalid(`${key} is given twice`);
    given.set(key, READERS[key](written, action));
  };
  if (value !== undefined && !grammar.value)
    throw invalid(`${action} takes no value; write, for example, ${grammar.example}`);
  if (value !== undefined && grammar.value) set(grammar.value, value);
  for (const [key, written] of rest) set(choose(`a key of ${action}`, key, grammar.keys), written);
  if (grammar.needs && !given.has(grammar.needs))
    throw invalid(`it lacks its ${grammar.needs}; write, for example, ${grammar.example}`);
  const defaults = { chance: 1, after: 0, for: Number.POSITIVE_INFINITY, errno: 'ENOMEM' } as const;
  return { text: text.trim(), action, ...defaults, ...Object.fromEntries(given) };
}

export function parseFaults(texts: readonly string[]): FaultRule[] {
  if (!Array.isArray(texts))
    throw invalid(`faults is ${quote(texts)}; it must be an array of rules, such as ['drop=2%']`);
  if (texts.length > MAX_RULES) throw invalid(`there are ${texts.length} fault rules, and a run takes ${MAX_RULES}`);
  return texts.map((text) => {
    if (typeof text !== 'string' || text.length > MAX_RULE_LENGTH) {
      throw invalid(`a fault rule is text of at most ${MAX_RULE_LENGTH} characters`);
    }
    try {
      return readRule(text);
    } catch (error) {
      throw error instanceof VerbsError ? invalid(`in the fault rule ${quote(text)}, ${error.message}`) : error;
    }
  });
}

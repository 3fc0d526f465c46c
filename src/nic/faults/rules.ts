/** The language of `--fault`: ACTION[=VALUE][,KEY=VALUE…]. Letter case, spaces, hyphens and underscores do not matter. */
import type { Status } from '../../model/codes.js';
import { type ErrorCode, invalid, quote, VerbsError } from '../../model/errors.js';
import { PACKET_NAMES } from '../../wire/names.js';
import { type EventName, isAnswer, OF_DEVICE, OF_IDS } from './event-names.js';
import {
  bare,
  choose,
  readChance,
  readCount,
  readErrno,
  readEvent,
  readQpn,
  readSize,
  readStackId,
  readStatus,
  readTime,
  readVerb,
} from './values.js';
import { isAmong, ON_QUEUE_PAIR, type Verb } from './verbs.js';

export const REQUEST_NAMES = [
  'send',
  'write',
  'read',
  'compare_and_swap',
  'fetch_and_add',
  'bind',
  'invalidate',
  'copy',
  'recv',
];

export interface FaultRule {
  /** As the user wrote it. */
  text: string;
  action: Action;
  /** Of those that the rest of the rule picks. */
  chance: number;
  nth?: number;
  every?: number;
  /** Milliseconds, from when the rule is added. */
  after: number;
  for: number;
  delay?: number;
  opcode?: string;
  direction?: 'in' | 'out';
  verb?: Verb;
  errno: ErrorCode;
  status?: Status;
  type?: EventName;
  /** Bytes. */
  limit?: number;
  /** `Aim` finds what these name. */
  device?: string;
  peer?: string;
  qp?: number;
  process?: string;
  /** The id of the stack of a call or a post. */
  stack?: string;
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
const AIMING: Key[] = ['device', 'peer', 'qp', 'process'];
const OF_PACKETS: Key[] = ['opcode', 'direction', ...PICKING, ...AIMING];
/** They say when a rule acts that does so once. */
const OF_MOMENT: Key[] = ['after', 'nth', 'verb', 'opcode', 'direction', ...AIMING];
const OF_OUTAGE: Key[] = ['for', ...OF_MOMENT];

const ACTIONS = {
  drop: { value: 'chance', keys: OF_PACKETS, example: 'drop=2%' },
  duplicate: { value: 'chance', keys: OF_PACKETS, example: 'duplicate=1%' },
  reorder: { value: 'chance', keys: OF_PACKETS, example: 'reorder=1%' },
  corrupt: { value: 'chance', keys: OF_PACKETS, example: 'corrupt=0.1%' },
  delay: { value: 'delay', needs: 'delay', keys: OF_PACKETS, example: 'delay=5ms' },
  'link-down': { keys: OF_OUTAGE, example: 'link-down,after=2s,for=500ms' },
  'device-fatal': { keys: OF_OUTAGE, example: 'device-fatal,after=5s' },
  unplug: { keys: OF_OUTAGE, example: 'unplug,device=rxe1' },
  event: {
    value: 'type',
    needs: 'type',
    keys: [...OF_MOMENT, 'every', 'chance', 'for', 'stack'],
    example: 'event=gid_change',
  },
  memlock: { value: 'limit', needs: 'limit', keys: ['after', 'for', 'device', 'process'], example: 'memlock=64k' },
  fail: {
    value: 'chance',
    needs: 'verb',
    keys: ['verb', 'errno', ...PICKING, 'device', 'qp', 'process', 'stack'],
    example: 'fail,verb=create_qp,nth=3',
  },
  complete: {
    value: 'chance',
    needs: 'status',
    keys: ['status', 'opcode', ...PICKING, ...AIMING, 'stack'],
    example: 'complete,status=rem_access_err,nth=100',
  },
} as const satisfies Record<string, Grammar>;

export type Action = keyof typeof ACTIONS;

const MAX_RULE_LENGTH = 256;
export const MAX_RULES = 32;

/** While such a rule holds, the device carries nothing. */
export const isOutage = ({ action }: FaultRule): boolean =>
  action === 'link-down' || action === 'device-fatal' || action === 'unplug';

/** Whether the rule acts at one moment, and not on each thing that it picks. */
export const hasMoment = (rule: FaultRule): boolean =>
  isOutage(rule) || (rule.action === 'event' && !isAnswer(rule.type));

/** What the moment of a rule follows, unless that is only a time. */
export function countedBy(rule: FaultRule): 'calls' | 'packets' | undefined {
  if (!hasMoment(rule)) return undefined;
  if (rule.verb !== undefined) return 'calls';
  return (rule.nth ?? rule.opcode ?? rule.direction) === undefined ? undefined : 'packets';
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
  type: readEvent,
  limit: readSize,
  device: String,
  peer: String,
  qp: readQpn,
  process: String,
  stack: readStackId,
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

/** Refuses a key that the rest of the rule leaves without a meaning. */
function checkKeysFit(rule: FaultRule, given: readonly Key[]): void {
  const { action, type, verb } = rule;
  const refuse = (keys: readonly Key[], why: string): void => {
    const stray = keys.find((key) => given.includes(key));
    if (stray) throw invalid(`${stray} does not apply: ${why}`);
  };
  const concernsDevice = isOutage(rule) || isAmong(OF_DEVICE, type);
  if (isAnswer(type)) refuse(['verb', 'opcode', 'direction', 'qp'], `${type} answers a call of its own`);
  else if (action === 'event') refuse(['every', 'chance', 'for', 'stack'], `${type} is raised once`);
  if (isAmong(OF_IDS, type)) refuse(['qp'], `${type} is an event of an id`);
  if (verb !== undefined) refuse(['opcode', 'direction', 'peer'], 'the rule counts calls, and not packets');
  if (verb !== undefined && !isAmong(ON_QUEUE_PAIR, verb)) refuse(['qp'], `${verb} is no call on a queue pair`);
  if (concernsDevice && !countedBy(rule))
    refuse(['peer', 'qp', 'process'], `${type ?? action} concerns a whole device; to cut off a part, write drop`);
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
  const rule: FaultRule = { text: text.trim(), action, ...defaults, ...Object.fromEntries(given) };
  checkKeysFit(rule, [...given.keys()]);
  return rule;
}

/** Names the rule in each refusal of `work`. */
export function withinRule<T>(text: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof VerbsError ? invalid(`in the fault rule ${quote(text)}, ${error.message}`) : error;
  }
}

export function parseFaults(texts: readonly string[]): FaultRule[] {
  if (!Array.isArray(texts))
    throw invalid(`faults is ${quote(texts)}; it must be an array of rules, such as ['drop=2%']`);
  if (texts.length > MAX_RULES) throw invalid(`there are ${texts.length} fault rules, and a run takes ${MAX_RULES}`);
  return texts.map((text) => {
    if (typeof text !== 'string' || text.length > MAX_RULE_LENGTH) {
      throw invalid(`a fault rule is text of at most ${MAX_RULE_LENGTH} characters`);
    }
    return withinRule(text, () => readRule(text));
  });
}

export const causeFromRule = ({ text }: FaultRule): string => `the fault rule "${text}" made it fail`;

export const actsOnPackets = (rule: FaultRule): boolean =>
  (ACTIONS[rule.action].keys as readonly Key[]) === OF_PACKETS || countedBy(rule) === 'packets';

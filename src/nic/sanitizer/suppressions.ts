/** Rules of the form `KIND` or `KIND:NAME`, which silence findings that their user cannot mend. */
import { basename } from 'node:path';
import { invalid, quote } from '../../model/errors.js';
import { FINDING_KINDS, type Finding } from '../../model/finding.js';
import type { SourceFrame } from '../../model/stack.js';
import { nearest } from '../../model/text.js';

const MOST_RULES = 4096;
const LONGEST_RULE = 1024;

export interface Suppression {
  /** Or `*`. */
  readonly kind: string;
  /** What stands between the stars of its name. Without a name it takes every finding of its kind. */
  readonly parts: readonly string[] | undefined;
}

function parseRule(text: unknown): Suppression {
  if (typeof text !== 'string') throw invalid(`a suppression is ${quote(text)}; it must be a string`);
  if (text.length > LONGEST_RULE) throw invalid(`a suppression has at most ${LONGEST_RULE} characters`);
  const [, word, name] = /^([^:]*)(?::(.*))?$/s.exec(text) as string[];
  const kind = word.trim().toLowerCase().replaceAll('_', '-');
  if (kind !== '*' && !FINDING_KINDS.includes(kind as Finding['kind'])) {
    throw invalid(
      `the suppression ${quote(text)} must be KIND or KIND:NAME, and ${quote(kind)} is no kind; ` +
        `did you mean ${nearest(kind, FINDING_KINDS)}, or * for any?`,
    );
  }
  if (name?.trim() === '') throw invalid(`the suppression ${quote(text)} has no function or library after its colon`);
  return { kind, parts: name?.trim().split('*') };
}

export function parseSuppressions(rules: readonly string[]): Suppression[] {
  if (!Array.isArray(rules)) throw invalid(`suppress is ${quote(rules)}; it must be an array of rules`);
  if (rules.length > MOST_RULES) throw invalid(`a run takes at most ${MOST_RULES} suppressions`);
  return rules.map(parseRule);
}

/** A file has a rule on each line, and `#` begins a comment. */
export const rulesInFile = (text: string): string[] =>
  text
    .split(/[\r\n]/)
    .map((line) => line.split('#', 1)[0].trim())
    .filter((line) => line !== '');

function matches(parts: readonly string[], name: string): boolean {
  if (parts.length === 1) return name === parts[0];
  if (!name.startsWith(parts[0])) return false;
  let at = parts[0].length;
  for (const part of parts.slice(1, -1)) {
    const found = name.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return name.slice(at).endsWith(parts[parts.length - 1]);
}

/** `libfoo.so.1.2` is also `libfoo.so.1`, `libfoo.so` and `libfoo`, and a function may go without its parameters. */
function namesOf({ module, file = '', function: name = '' }: SourceFrame): string[] {
  const words = basename(module).split('.');
  const stems = words.map((_, index) => words.slice(0, index + 1).join('.'));
  const bare = name.split('(', 1)[0];
  return [module, ...stems, file, basename(file), name, bare, bare.split('.', 1)[0]].filter((each) => each !== '');
}

/** A name may stand in any frame of any of the finding's stacks. */
export function isSuppressed(finding: Finding, suppressions: readonly Suppression[]): boolean {
  const names = [finding, ...finding.related].flatMap(({ stack }) => stack.flatMap(namesOf));
  return suppressions.some(
    ({ kind, parts }) =>
      (kind === '*' || kind === finding.kind) && (!parts || names.some((name) => matches(parts, name))),
  );
}

/** The results of a sweep, as JUnit XML. */
import { isBug, type Result } from './results.js';
import { describeBug } from './text.js';

/** XML has no way to write most control characters, or half a surrogate pair. */
const escaped = (text: string): string =>
  text
    .replace(/[^\P{Cc}\n\t]|[\p{Cs}\uFFFE\uFFFF]/gu, '\uFFFD')
    .replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

function element(name: string, attributes: Record<string, string | number>, content = ''): string {
  const pairs = Object.entries(attributes).map(([key, value]) => ` ${key}="${escaped(String(value))}"`);
  return `<${name}${pairs.join('')}>${content}</${name}>\n`;
}

function testCaseOf(result: Result): string {
  const { kind, title, rule, outcome, reason: message, seconds } = result;
  const failure = isBug(result) ? element('failure', { type: outcome, message }, escaped(describeBug(result))) : '';
  const content = outcome === 'not-reached' ? element('skipped', { message }) : failure;
  return element('testcase', { classname: kind, name: `${title} (${rule})`, time: seconds }, content);
}

/** `problem` is what has kept the sweep from its end. */
export function toJunit(results: readonly Result[], problem?: string): string {
  const error = problem && element('error', { message: problem.split('\n')[0] }, escaped(problem));
  const cases = [...results.map(testCaseOf), ...(error ? [element('testcase', { name: 'the sweep' }, error)] : [])];
  const suite = {
    name: 'verbwire sweep',
    tests: cases.length,
    failures: results.filter(isBug).length,
    errors: error ? 1 : 0,
    skipped: results.filter(({ outcome }) => outcome === 'not-reached').length,
  };
  const suites = element('testsuites', {}, element('testsuite', suite, `\n${cases.join('')}`));
  return `<?xml version="1.0" encoding="UTF-8"?>\n${suites}`;
}

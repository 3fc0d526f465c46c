/** The results of a sweep, as JUnit XML. */
import { create } from 'xmlbuilder';
import { isBug, type Result } from './results.js';
import { describeBug } from './text.js';

/** `problem` is what has kept the sweep from its end. */
export function toJunit(results: readonly Result[], problem?: string): string {
  // XML has no way to write most control characters, or half a surrogate pair.
  const suite = create('testsuites', { encoding: 'UTF-8', invalidCharReplacement: '\uFFFD' }).element('testsuite', {
    name: 'verbwire sweep',
    tests: results.length + (problem ? 1 : 0),
    failures: results.filter(isBug).length,
    errors: problem ? 1 : 0,
    skipped: results.filter(({ outcome }) => outcome === 'not-reached').length,
  });
  for (const result of results) {
    const { kind, title, rule, outcome, reason: message, seconds } = result;
    const test = suite.element('testcase', { classname: kind, name: `${title} (${rule})`, time: seconds });
    if (isBug(result)) test.element('failure', { type: outcome, message }, describeBug(result));
    if (outcome === 'not-reached') test.element('skipped', { message });
  }
  if (problem)
    suite.element('testcase', { name: 'the sweep' }).element('error', { message: problem.split('\n')[0] }, problem);
  return `${suite.end({ pretty: true })}\n`;
}

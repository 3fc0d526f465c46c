import { invalid, quote } from '../model/errors.js';
import { printable } from '../model/text.js';
import type { OpenOptions } from '../open.js';
import type { Case } from '../testing/cases/case.js';
import { CASES } from '../testing/cases/index.js';
import { Conformance, type Outcome } from '../testing/conformance.js';

export interface CheckOptions extends OpenOptions {
  readonly only?: string;
  readonly json?: boolean;
}

const GROUP_COLUMNS = 2 + Math.max(...CASES.map(({ group }) => group.length));

/** A pattern that is not a valid regular expression, such as `*srq*`, is taken as a glob. */
function toRegExp(pattern: string): RegExp {
  try {
    return new RegExp(pattern, 'i');
  } catch {
    return new RegExp(pattern.replace(/[^\w\s*]/g, '\\$&').replace(/\*+/g, '.*'), 'i');
  }
}

/** A group's name selects only that group: as a pattern, `rc` would also match `source`. */
function choose(only = ''): readonly Case[] {
  const pattern = only.trim();
  const ofGroup = CASES.filter(({ group }) => group === pattern.toLowerCase());
  if (ofGroup.length > 0) return ofGroup;
  const expression = toRegExp(pattern);
  const matching = CASES.filter(({ group, name }) => expression.test(`${group}: ${name}`));
  if (matching.length > 0) return matching;
  const groups = [...new Set(CASES.map(({ group }) => group))];
  throw invalid(`no case matches ${quote(only)}; the groups are ${groups.join(', ')}`);
}

function count(outcomes: readonly Outcome[]): Record<Outcome['status'], number> {
  const counts = { passed: 0, failed: 0, skipped: 0 };
  for (const { status } of outcomes) counts[status]++;
  return counts;
}

function describeGroup(outcomes: readonly Outcome[]): string {
  const counts = Object.entries(count(outcomes)).flatMap(([status, n]) => (n > 0 ? `${n} ${status}` : []));
  const lines = [outcomes[0].group.padEnd(GROUP_COLUMNS) + counts.join(', ')];
  const skips = outcomes.filter(({ status }) => status === 'skipped');
  for (const reason of new Set(skips.map((skip) => skip.reason))) {
    lines.push(`  skipped ${skips.filter((skip) => skip.reason === reason).length}: ${reason}`);
  }
  for (const { name, reason = '' } of outcomes.filter(({ status }) => status === 'failed')) {
    lines.push(`  FAILED ${name}`, ...reason.split('\n').map((line) => `    ${line}`));
  }
  return lines.map(printable).join('\n');
}

export async function check({ only, json, ...options }: CheckOptions): Promise<void> {
  const chosen = choose(only);
  using conformance = await Conformance.open(options);
  const device = conformance.deviceName;
  const cases: Outcome[] = [];
  for (const [index, each] of chosen.entries()) {
    cases.push(await conformance.run(each));
    const endsGroup = chosen[index + 1]?.group !== each.group;
    if (endsGroup && !json) console.log(describeGroup(cases.filter(({ group }) => group === each.group)));
  }
  const { passed, failed, skipped } = count(cases);
  if (json) console.log(JSON.stringify({ device, passed, failed, skipped, cases }, undefined, 2));
  else console.log(`\n${printable(device)}: ${passed} passed, ${failed} failed, ${skipped} skipped`);
  if (failed > 0) process.exitCode = 1;
}

/** Compares two logs of the program, step by step. */
import assert from 'node:assert/strict';
import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';
import { KNOWN } from './known.js';

/** Yields `{ seed, steps }`, where a step is `{ call, facts }`. */
async function* readSeeds(path) {
  let current = null;
  for await (const line of createInterface({ input: createReadStream(path) })) {
    if (line.startsWith('seed ')) {
      if (current) yield current;
      current = { seed: Number(line.slice('seed '.length)), steps: [{ call: line, facts: [] }] };
    } else if (line.startsWith(' ')) {
      current.steps.at(-1).facts.push(line.trim());
    } else {
      current.steps.push({ call: line.trim(), facts: [] });
    }
  }
  if (current) yield current;
}

/** The lines that `others` does not have, or not as often. */
function without(lines, others) {
  const rest = [...lines];
  for (const line of others) if (rest.includes(line)) rest.splice(rest.indexOf(line), 1);
  return rest;
}

/** What is left of a difference once a rule has been applied to it, or nothing if the rule does not fit. */
function apply(rule, { kernel, ours }, story) {
  if (rule.when && ![rule.when].flat().every((pattern) => pattern.test(story))) return undefined;
  if (!rule.kernel) {
    const line = ours.find((line) => rule.ours.test(line));
    return line && { kernel, ours: without(ours, [line]) };
  }
  for (const line of kernel.filter((line) => rule.kernel.test(line))) {
    const counterpart =
      rule.ours instanceof RegExp
        ? ours.find((our) => rule.ours.test(our))
        : rule.ours && line.replace(rule.kernel, rule.ours);
    if (!rule.ours) return { kernel: without(kernel, [line]), ours };
    if (ours.includes(counterpart)) return { kernel: without(kernel, [line]), ours: without(ours, [counterpart]) };
  }
  return undefined;
}

const RULES = KNOWN.flatMap(({ name, rules }) =>
  rules.map((rule, index) => ({ ...rule, name: `${name} (${index + 1})` })),
);

/** `same`, if known differences account for all; `parted`, if one leaves the devices in different states; or `different`. */
function compareStep(theirs, mine, uses) {
  if (theirs?.call !== mine?.call) return { verdict: 'different', kernel: [theirs?.call], ours: [mine?.call] };
  const [onlyKernel, onlyOurs] = [without(theirs.facts, mine.facts), without(mine.facts, theirs.facts)];
  let left = { kernel: onlyKernel, ours: onlyOurs };
  const story = [theirs.call, ...theirs.facts].join('\n');
  for (const rule of onlyKernel.length + onlyOurs.length > 0 ? RULES : []) {
    for (let next = apply(rule, left, story); next; next = apply(rule, left, story)) {
      uses.set(rule.name, uses.get(rule.name) + 1);
      if (rule.parts) return { verdict: 'parted' };
      left = next;
    }
  }
  if (left.kernel.length + left.ours.length > 0) return { verdict: 'different', ...left };
  const [kernel, ours] = [without(theirs.facts, onlyKernel), without(mine.facts, onlyOurs)];
  return kernel.join() === ours.join() ? { verdict: 'same' } : { verdict: 'different', kernel, ours };
}

/** Finds the first unknown difference of each seed, and counts the uses of each rule for a known one. */
export async function compareLogs(logs) {
  const result = {
    seeds: 0,
    steps: 0,
    compared: 0,
    differences: [],
    uses: new Map(RULES.map(({ name }) => [name, 0])),
  };
  const ourSeeds = readSeeds(logs.ours);
  for await (const { seed, steps } of readSeeds(logs.kernel)) {
    const { value: mine } = await ourSeeds.next();
    assert.equal(mine?.seed, seed);
    result.seeds++;
    result.steps += steps.length;
    for (let index = 0; index < Math.max(steps.length, mine.steps.length); index++) {
      const { verdict, ...lines } = compareStep(steps[index], mine.steps[index], result.uses);
      if (verdict === 'different') result.differences.push({ seed, step: steps[index], ...lines });
      if (verdict !== 'same') break;
      result.compared++;
    }
  }
  return result;
}

export function describeDifference({ seed, step, kernel, ours }) {
  const common = without(step?.facts ?? [], kernel);
  return [
    `seed ${seed}: ${step?.call}`,
    ...common.map((line) => `  both      ${line}`),
    ...kernel.map((line) => `  kernel    ${line}`),
    ...ours.map((line) => `  verbwire  ${line}`),
  ].join('\n');
}

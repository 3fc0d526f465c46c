import assert from 'node:assert/strict';
import { test } from 'node:test';
import { plant } from '../testing/bugs.js';
import { runScenario, runSeeds } from './scenario.js';

const SEEDS = 1000;

test(`${SEEDS} seeds of mixed requests and faults agree with the model of memory`, async () => {
  const total = await runSeeds(0, SEEDS);
  for (const [name, count] of Object.entries(total)) assert.ok(count >= 100, `the seeds had only ${count} of ${name}`);
});

test('a queue pair that resumes with a delayed acknowledgement and a failing request stays whole', () =>
  runSeeds(2858, 1));

for (const [bug, harm] of [
  ['gap-overlooked', 'loses a request'],
  ['atomic-done-twice', 'doubles a request'],
  ['fence-ignored', 'reorders requests'],
  ['padding-stored', 'writes out of bounds'],
]) {
  test(`the model finds a bug that ${harm}`, async (t) => {
    t.after(plant(bug));
    await assert.rejects(runSeeds(0, 200), ({ message, cause }) => {
      t.diagnostic(message.split('\n')[0]);
      return cause instanceof assert.AssertionError;
    });
  });
}

test('a seed gives the same frames at the same times, whatever ran before it', async () => {
  const digests = async (seeds) => {
    const found = [];
    for (const seed of seeds) found.push((await runScenario(seed)).digest);
    return found;
  };
  const seeds = Array.from({ length: 20 }, (_, seed) => seed);
  const first = await digests(seeds);
  assert.deepEqual(await digests(seeds.toReversed()), first.toReversed());
  assert.deepEqual(await Promise.all(seeds.map(async (seed) => (await runScenario(seed)).digest)), first);
  assert.ok(new Set(first).size > 10);
});

// npm run differential -- [--seed N] [--count N] [--logs FOLDER]
import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { scratchFolder } from '../support/tools.js';
import { compareLogs, describeDifference } from './compare.js';
import { runBothSides } from './sides.js';

const MOST_SHOWN = 20;

function readOptions() {
  const text = { type: 'string' };
  const { seed = 1, count = 10_000, logs } = parseArgs({ options: { seed: text, count: text, logs: text } }).values;
  if (![seed, count].every((number) => /^[1-9]\d{0,8}$/.test(number)))
    throw new Error('--seed and --count take whole numbers from 1 to 999,999,999');
  if (logs !== undefined) mkdirSync(logs, { recursive: true });
  return { first: Number(seed), count: Number(count), folder: resolve(logs ?? scratchFolder()) };
}

let options = {};
try {
  options = readOptions();
} catch (error) {
  console.error(`differential: ${error.message}`);
  process.exit(2);
}
const { seeds, steps, compared, differences, uses } = await compareLogs(
  await runBothSides(options.folder, options.first, options.count),
);
for (const [name, count] of uses) console.log(`${String(count).padStart(8)}  ${name}`);
for (const difference of differences.slice(0, MOST_SHOWN)) console.log(describeDifference(difference));
console.log(`${seeds} seeds, ${compared} of ${steps} steps compared, ${differences.length} with an unknown difference`);
process.exitCode = differences.length > 0 ? 1 : 0;

// node --import tsx test/simulation/soak.ts [COUNT [FIRST]]: the seeds of the model check, 10,000 unless told.
import { runSeeds } from './scenario.js';
import { runSrdSeeds } from './srd-scenario.js';

const [count = 10_000, first = 0] = process.argv.slice(2).map(Number);
if (![count, first].every((number) => Number.isInteger(number) && number >= 0)) {
  console.error('usage: soak.ts [COUNT [FIRST]]');
  process.exit(2);
}
console.log({ seeds: count, ...(await runSeeds(first, count)) });
console.log({ srdSeeds: Math.ceil(count / 10), ...runSrdSeeds(first, Math.ceil(count / 10)) });

// One measurement of the TypeScript API in two fresh processes: api.js LINK TASK. Plain JavaScript, so that no loader counts in its memory.

import { BenchClient } from '../dist/cli/bench/client.js';
import { MEASURES } from '../dist/cli/bench/tasks.js';

const [link, task] = process.argv.slice(2);
const client = await BenchClient.begin(link);
// The compiler finishes its work in the pauses between these.
for (let round = 0; round < 4; round++) await client.measure('ours', task, 0.15);
const sample = await client.measure('ours', task, 1);
await client.end();
console.log(JSON.stringify({ figure: MEASURES[task].figure(sample), p99: sample.p99 }));

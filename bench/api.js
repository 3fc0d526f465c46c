// One measurement of the TypeScript API in two fresh processes: api.js LINK TASK. Plain JavaScript, so that no loader counts in its memory.
import { MEASURES } from '../dist/cli/bench/contender.js';
import { Match } from '../dist/cli/bench/match.js';

const [link, task] = process.argv.slice(2);
const match = await Match.begin(link);
// The compiler finishes its work in the pauses between these.
for (let round = 0; round < 4; round++) await match.play('ours', task, 0.15);
const tally = await match.play('ours', task, 1);
await match.end();
console.log(JSON.stringify({ figure: MEASURES[task].figure(tally), p99: tally.p99 }));

// npm run fuzz -- [--seed N] [--count N] [--only TARGET] [--json]
import { spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { inNamespace } from '../support/processes.js';
import { Campaign } from './campaign.js';
import { devxEpisode } from './devx/episode.js';
import { Tally, withSeed } from './dice.js';
import { commandEpisode, datagramEpisode, entryEpisode, liveRuleEpisode } from './episodes.js';
import { messageEpisode, ruleEpisode, suppressionEpisode } from './messages.js';
import { packetEpisode } from './packets.js';

/** Each target has a share of `--count`, in the inputs that it `counts`. */
const TARGETS = {
  rules: { episode: ruleEpisode, counts: 'rules', share: 0.005 },
  suppressions: { episode: suppressionEpisode, counts: 'suppressions', share: 0.005 },
  simulated: { episode: packetEpisode, counts: 'packets', share: 0.02 },
  messages: { episode: messageEpisode, counts: 'control messages', share: 0.001, needsDaemon: true },
  live: { episode: liveRuleEpisode, counts: 'rule changes', share: 0.002, needsDaemon: true },
  commands: { episode: commandEpisode, counts: 'commands', share: 0.05, needsDaemon: true },
  rings: { episode: entryEpisode, counts: 'ring entries', share: 0.2, needsDaemon: true },
  devx: { episode: devxEpisode, counts: 'inputs', share: 0.01, needsDaemon: true },
  packets: { episode: datagramEpisode, counts: 'packets', share: 0.75, needsDaemon: true },
};
const INSIDE = 'VERBWIRE_FUZZ_NAMESPACE';

function readOptions() {
  const text = { type: 'string' };
  const { values } = parseArgs({ options: { seed: text, count: text, only: text, json: { type: 'boolean' } } });
  const { seed = randomInt(2 ** 31), count = 5_000_000, only, json } = values;
  if (![seed, count].every((number) => /^\d+$/.test(number))) throw new Error('--seed and --count take whole numbers');
  if (only !== undefined && !Object.hasOwn(TARGETS, only))
    throw new Error(`--only takes one of ${Object.keys(TARGETS).join(', ')}`);
  return { seed: Number(seed), count: Number(count), only, json };
}

async function fuzz({ seed, count, only, json }) {
  const report = {};
  let campaign = null;
  if (!json) console.log(`seed ${seed}`);
  for (const [name, { episode, counts, share, needsDaemon }] of Object.entries(TARGETS)) {
    if (only !== undefined && name !== only) continue;
    if (needsDaemon) campaign ??= await Campaign.begin();
    const [tally, started] = [new Tally(), performance.now()];
    const play = (dice) => (needsDaemon ? campaign.play(episode, dice, tally) : episode(dice, tally));
    for (let next = seed; tally.of(counts) < count * (only ? 1 : share); next++) {
      await withSeed(name, next, play);
      if (!json && process.stdout.isTTY) process.stdout.write(`${name}: ${tally.of(counts)}\r`);
    }
    report[name] = tally.counts;
    if (!json) console.log(`${name}: ${tally.of(counts)} in ${((performance.now() - started) / 1000).toFixed(1)} s`);
  }
  const tally = new Tally();
  const transfer = await campaign?.end(tally).catch((error) => {
    throw new Error(`after the run with --seed ${seed} --count ${count}: ${error.message}`, { cause: error });
  });
  if (json) console.log(JSON.stringify({ ...report, end: tally.counts }));
  else if (campaign) console.log(`the daemon is whole, and so is the transfer beside it:\n${transfer}`);
}

let options = {};
try {
  options = readOptions();
} catch (error) {
  console.error(`fuzz: ${error.message}`);
  process.exit(2);
}
if (process.env[INSIDE]) {
  await fuzz(options);
} else {
  const [file, ...words] = inNamespace(process.execPath, ...process.execArgv, ...process.argv.slice(1));
  process.exit(spawnSync(file, words, { stdio: 'inherit', env: { ...process.env, [INSIDE]: '1' } }).status ?? 1);
}

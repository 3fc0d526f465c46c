import { Argument, program } from 'commander';
import { GROWTH, SOAK } from './growth.js';
import { GUEST } from './guest.js';
import { type Result, render } from './results.js';
import { SPEED } from './speed.js';

const PARTS = { speed: SPEED, growth: GROWTH, soak: SOAK, guest: GUEST };

program
  .name('npm run bench --')
  .description('Measure verbwire beside the fastest things that run on this machine. Run nothing beside it.')
  .addArgument(new Argument('[part]').choices(Object.keys(PARTS)).default('speed'))
  .option('--only <text>', 'only the measurements whose id contains this', '')
  .option('--json', 'print JSON')
  .action(async (part: keyof typeof PARTS, { only, json }: { only: string; json?: boolean }) => {
    const results: Result[] = [];
    for (const [id, measure] of Object.entries(PARTS[part]).filter(([id]) => id.includes(only))) {
      if (process.stderr.isTTY) console.error(`measuring ${id}`);
      results.push({ id, ...(await measure()) });
    }
    if (results.length === 0) program.error(`no id of the part ${part} contains ${JSON.stringify(only)}`);
    console.log(json ? JSON.stringify(results) : render(results));
  });

await program.parseAsync();

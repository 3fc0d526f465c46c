import { writeFileSync } from 'node:fs';
import { Argument, program } from 'commander';
import { chart } from './chart.js';
import { CLUSTER } from './cluster.js';
import { GROWTH, SOAK } from './growth.js';
import { GUEST } from './guest.js';
import { RELEASE } from './release.js';
import { type Result, render } from './results.js';
import { SPEED } from './speed.js';

const PARTS = { speed: SPEED, release: RELEASE, growth: GROWTH, cluster: CLUSTER, soak: SOAK, guest: GUEST };

program
  .name('npm run bench --')
  .description('Measure verbwire beside the fastest things that run on this machine. Run nothing beside it.')
  .addArgument(new Argument('[part]').choices(Object.keys(PARTS)).default('speed'))
  .option('--only <text>', 'only the measurements whose id contains this', '')
  .option('--chart <file>', 'also draw the ratios, as SVG')
  .option('--json', 'print JSON')
  .action(async (part: keyof typeof PARTS, options: { only: string; chart?: string; json?: boolean }) => {
    const { only, json } = options;
    const results: Result[] = [];
    for (const [id, measure] of Object.entries(PARTS[part]).filter(([id]) => id.includes(only))) {
      if (process.stderr.isTTY) console.error(`measuring ${id}`);
      results.push({ id, ...(await measure()) });
    }
    if (results.length === 0) program.error(`no id of the part ${part} contains ${JSON.stringify(only)}`);
    console.log(json ? JSON.stringify(results) : render(results));
    if (options.chart) writeFileSync(options.chart, chart(results));
  });

await program.parseAsync();

import { Argument, program } from 'commander';
import { type Result, render } from './results.js';
import { speed } from './speed.js';

const PARTS = { speed };

program
  .name('npm run bench --')
  .description('Measure verbwire beside the fastest things that run on this machine. Run nothing beside it.')
  .addArgument(new Argument('[part]').choices(Object.keys(PARTS)).default('speed'))
  .option('--only <text>', 'only the measurements whose id contains this', '')
  .option('--json', 'print JSON')
  .action(async (part: keyof typeof PARTS, { only, json }: { only: string; json?: boolean }) => {
    const results: Result[] = [];
    for await (const result of PARTS[part]((id) => id.includes(only))) {
      if (process.stderr.isTTY) console.error(`${result.id} is measured`);
      results.push(result);
    }
    if (results.length === 0) program.error(`no id of the part ${part} contains ${JSON.stringify(only)}`);
    console.log(json ? JSON.stringify(results) : render(results));
  });

await program.parseAsync();

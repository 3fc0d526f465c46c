// Installs the outside programs that the tests drive, then runs the tests: all, or those whose path contains an argument.
// With --quick it installs nothing, and runs a few files of each layer. It ends by saying what it could not run.
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { installTestTools, missingTestTools } from './test-tools.js';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const QUICK = `test/wire/ simulation/behaviours simulation/connection-manager api/objects api/bad-input faults/rules
  report/analysis mana/ring-bytes stock/verbs-rules stock/refusals sanitizer/verdict package/surface`.split(/\s+/);

const isQuick = process.argv.includes('--quick');
const wanted = process.argv.slice(2).flatMap((word) => (word === '--quick' ? QUICK : word));
const all = readdirSync('test', { recursive: true })
  .map((name) => `test/${name}`)
  .filter((path) => path.endsWith('.test.ts'))
  .sort();
const files = all.filter((path) => wanted.length === 0 || wanted.some((part) => path.includes(part)));
const unknown = wanted.filter((part) => !all.some((path) => path.includes(part)));
if (unknown.length > 0) {
  console.error(`test: no test file's path contains ${unknown.join(' or ')}`);
  process.exit(1);
}

if (!isQuick) installTestTools();
const commands = missingTestTools().map((command) => `  ${command}\n`);
const advice = commands.length > 0 ? `To install the programs that are missing:\n${commands.join('')}` : '';
if (advice && process.env.CI && !isQuick) {
  process.stderr.write(`test: nothing was run, since in CI no test may be skipped.\n${advice}`);
  process.exit(1);
}

// RDMA programs spin on their completion queues, so two files at once would starve each other.
const options = ['--import', 'tsx', '--test', '--test-concurrency=1', '--test-timeout=400000'];
const skipsFile = `build/skipped-${process.pid}.txt`;
const reporters = Object.entries({ spec: 'stdout', './scripts/test-skips.js': skipsFile }).flatMap(([name, to]) => [
  `--test-reporter=${name}`,
  `--test-reporter-destination=${to}`,
]);
const { status, signal } = spawnSync(process.execPath, [...options, ...reporters, ...files], { stdio: 'inherit' });
const skips = readFileSync(skipsFile, { encoding: 'utf8', flag: 'a+' });
rmSync(skipsFile);

const chosen = files.length === all.length ? `all ${all.length}` : `${files.length} of the ${all.length}`;
const outcome = signal ? `until ${signal} came` : status === 0 ? 'with no failure' : 'with failures';
process.stdout.write(`\ntest: ran ${chosen} test files, ${outcome}. `);
process.stdout.write(skips ? `These tests could not run:\n${skips}${advice}` : 'No test was skipped.\n');
process.exitCode = status ?? 1;

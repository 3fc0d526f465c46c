// Installs the outside programs that the tests drive, then runs the tests: all, or those whose path contains an argument.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { installTestTools } from './test-tools.js';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const wanted = process.argv.slice(2);
const files = readdirSync('test', { recursive: true })
  .map((name) => `test/${name}`)
  .filter((path) => path.endsWith('.test.ts') && (wanted.length === 0 || wanted.some((part) => path.includes(part))))
  .sort();
if (files.length === 0) {
  console.error(`test: no test file's path contains ${wanted.join(' or ')}`);
  process.exit(1);
}

if (!installTestTools() && process.env.CI) process.exit(1);

// RDMA programs spin on their completion queues, so two files at once would starve each other.
const options = ['--import', 'tsx', '--test', '--test-concurrency=1', '--test-timeout=400000', '--test-reporter=spec'];
process.exit(spawnSync(process.execPath, [...options, ...files], { stdio: 'inherit' }).status ?? 1);

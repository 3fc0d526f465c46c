import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startOn } from '../support/nic.js';
import { freshAddress } from '../support/processes.js';
import { compile, scratchFolder } from '../support/tools.js';

export const address = freshAddress();

const built = new Map();

/** test/programs/bugs.c, with lines and perhaps a sanitizer of the compiler's. */
export function bugs(...flags) {
  const key = flags.join();
  if (!built.has(key))
    built.set(key, compile('test/programs/bugs.c', '-g', '-O1', ...flags, '-libverbs', '-lefa', '-pthread'));
  return built.get(key);
}

/** Runs a command under `--sanitize`, and returns how it ended with its summary. */
export async function sanitize(side, ...command) {
  const summary = join(scratchFolder(), 'summary.json');
  const { code, stderr } = await startOn({ address, sanitize: true, summary, ...side }, command).ended;
  return { code, stderr, ...JSON.parse(readFileSync(summary, 'utf8')) };
}

/** The function that `main` has called. */
export function caseOf({ stack }) {
  const names = stack.map((frame) => frame.function);
  return names[names.indexOf('main') - 1];
}

#!/usr/bin/env node
import { existsSync } from 'node:fs';

const main = new URL('../dist/cli/main.js', import.meta.url);
try {
  if (!existsSync(main))
    throw new Error('not built yet; run `npm run build` in a clone, or let npm run scripts when it installs from git');
  await import(main.href);
} catch (error) {
  console.error(`verbwire: ${error.message}${error.code === 'EMFILE' ? '; raise `ulimit -n`' : ''}`);
  process.exitCode = 1;
}

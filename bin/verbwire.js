#!/usr/bin/env node
import { existsSync } from 'node:fs';

const main = new URL('../dist/cli/main.js', import.meta.url);
if (existsSync(main)) {
  await import(main.href);
} else {
  console.error('verbwire: not built yet; run `npm run build` in the clone');
  process.exitCode = 1;
}

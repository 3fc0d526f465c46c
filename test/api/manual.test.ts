import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { succeed } from '../support/processes.js';
import { inProject } from '../support/tools.js';

const read = (path) => readFileSync(inProject(path), 'utf8');
const captures = (text, pattern) => Array.from(text.matchAll(pattern), ([, captured]) => captured);

test('every listing of the tutorial and the reference compiles, and prints what it says', async (t) => {
  // Only inside the package does its name resolve.
  const folder = mkdtempSync(inProject('build/listings-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const listings = captures(read('docs/tutorial.md') + read('docs/api.md'), /^```ts\n(.*?)^```/gms);
  for (const [index, listing] of listings.entries()) writeFileSync(join(folder, `${index}.ts`), listing);
  const compilerOptions = { rootDir: '.', outDir: 'out', declaration: false };
  const project = { extends: '../../tsconfig.json', compilerOptions, include: ['.'] };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(project));
  await succeed([inProject('node_modules/.bin/tsc'), '--project', folder]);
  for (const [index, listing] of listings.entries()) {
    const { output } = await succeed([process.execPath, join(folder, `out/${index}.js`)]);
    assert.equal(output, captures(listing, /\/\/ → (.*\n)/g).join(''));
  }
});

test('the reference names every export and every feature', async () => {
  const { FEATURES } = await import('../../dist/model/features.js');
  const exported = captures(read('src/index.ts'), /{([^}]*)}/g).flatMap((names) => names.match(/\b(?!type\b)\w+/g));
  const named = new Set(
    captures(read('docs/api.md').replace(/^```.*?^```/gms, ''), /`([^`]+)`/g)
      .join(' ')
      .match(/\w+/g),
  );
  assert.deepEqual(
    [...exported, ...FEATURES].filter((name) => !named.has(name)),
    [],
  );
});

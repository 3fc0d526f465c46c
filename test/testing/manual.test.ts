import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CASES } from '../../dist/testing/cases/index.js';
import { succeed } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';

const manual = readFileSync(inProject('docs/testing.md'), 'utf8');

test("the manual's examples compile against the published types, and run", needs(NAMESPACES, 'rping'), async () => {
  const cwd = scratchFolder();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(inProject('.'), join(cwd, 'node_modules/verbwire'));
  symlinkSync(inProject('node_modules/@types'), join(cwd, 'node_modules/@types'));
  const examples = [...manual.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], index) => {
    writeFileSync(join(cwd, `${index}.mts`), code);
    return index;
  });
  assert.equal(examples.length, 3);
  const options = '--strict --target es2022 --lib es2023,esnext.disposable --module nodenext --types node'.split(' ');
  await succeed([inProject('node_modules/.bin/tsc'), ...options, ...examples.map((index) => `${index}.mts`)], { cwd });
  for (const index of examples) await succeed([process.execPath, `${index}.mjs`], { cwd });
});

test('the manual counts the cases of every group', () => {
  const listed = [...manual.matchAll(/^\| (`[\w`, ]+`) +\| ([\d, ]+) \|/gm)].flatMap(([, names, counts]) =>
    names.match(/\w+/g).map((name, index) => [name, Number(counts.split(',')[index])]),
  );
  const actual = CASES.map(({ group }) => [group, CASES.filter((each) => each.group === group).length]);
  assert.deepEqual(Object.fromEntries(listed), Object.fromEntries(actual));
});

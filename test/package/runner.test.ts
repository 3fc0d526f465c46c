import assert from 'node:assert/strict';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { run } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';

test('npm test ends by saying what it could not run, and what to install', async () => {
  const cwd = scratchFolder();
  cpSync(inProject('scripts'), join(cwd, 'scripts'), { recursive: true });
  for (const name of ['package.json', 'node_modules']) symlinkSync(inProject(name), join(cwd, name));
  for (const folder of ['build', 'test']) mkdirSync(join(cwd, folder));
  const tests = `import { describe, test } from 'node:test';
    test('runs', () => {});
    test('one', { skip: 'needs rping' }, () => {});
    describe('a group', { skip: 'needs rping' }, () => test('two', () => {}));`;
  writeFileSync(join(cwd, 'test/mine.test.ts'), tests);
  // With no PATH it can install nothing.
  const testWith = (CI) =>
    run([process.execPath, 'scripts/test.js'], { cwd, env: { CI, PATH: cwd, NODE_TEST_CONTEXT: undefined } });

  const { code, stdout } = await testWith('');
  const skipped = 'could not run:\n {2}needs rping\n {4}test/mine.test.ts: one\n {4}test/mine.test.ts: a group\n';
  assert.match(
    stdout,
    new RegExp(`no failure. These tests ${skipped}To install.*sudo apt-get install.*micromamba create`, 's'),
  );
  assert.equal(code, 0);
  const inCi = await testWith('true');
  assert.match(inCi.stderr, /nothing was run.*sudo apt-get install/s);
  assert.equal(inCi.code, 1);
});

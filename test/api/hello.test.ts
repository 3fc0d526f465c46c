import assert from 'node:assert/strict';
import { test } from 'node:test';
import { succeed } from '../support/processes.js';
import { inProject } from '../support/tools.js';

test('the first example prints what it sent, and exits by itself', async () => {
  const { stdout } = await succeed([process.execPath, inProject('build/examples/hello.js')]);
  assert.equal(stdout, 'hello\nworld\n');
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { run } from '../support/processes.js';
import { inProject } from '../support/tools.js';

test('the published types are whole, and the common mistakes do not compile', async () => {
  const { code, output } = await run([inProject('node_modules/.bin/tsc'), '--project', inProject('test/api/types')]);
  assert.deepEqual({ code, output }, { code: 0, output: '' });
});

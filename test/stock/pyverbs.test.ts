import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { countDuring } from '../support/nic.js';
import { PYVERBS_TESTS, pyverbsSuite } from '../support/pairs.js';
import { newHosts } from '../support/places.js';
import { inProject, NAMESPACES, needs } from '../support/tools.js';

const TOOLS = needs(NAMESPACES, PYVERBS_TESTS);

test("rdma-core's own suite: none fails, and all pass that pass on Soft-RoCE", TOOLS, async (t) => {
  const { passed, failed, skipped } = await pyverbsSuite();
  t.diagnostic(`${passed.length} passed, ${failed.length} failed, ${skipped.length} skipped`);
  assert.deepEqual(failed, []);
  const byKernel = readFileSync(inProject('test/tools/pyverbs-passed-by-kernel.txt'), 'utf8').trim().split('\n');
  assert.deepEqual(
    byKernel.filter((name) => !passed.includes(name)),
    [],
  );
  assert.ok(passed.length >= 100);
});

// The suite counts a child that a signal killed as a pass.
test('its tests of the connection manager move data', TOOLS, async () => {
  const hosts = await newHosts(1);
  const [{ rdma_recvs }] = await countDuring(hosts, async () => {
    const { passed } = await pyverbsSuite(hosts[0], '--only', 'test_rdmacm_(async|sync)_traffic$');
    assert.equal(passed.length, 2);
  });
  assert.ok(rdma_recvs >= 2 * 2 * 10, `${rdma_recvs}`);
});

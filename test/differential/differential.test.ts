import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';
import { NAMESPACES, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';
import { compareLogs, describeDifference } from './compare.js';
import { runBothSides } from './sides.js';

const SEEDS = 300;

const TOOLS = needs(NAMESPACES, 'qemu-system-x86_64', 'busybox', 'cpio', 'depmod', 'rdma', VERBS_HEADER);

describe(`${SEEDS} seeds of random calls, on Soft-RoCE and on verbwire`, TOOLS, () => {
  let result = null;
  before(async () => {
    result = await compareLogs(await runBothSides(scratchFolder(), 1, SEEDS));
  });

  test('differ only as the list says', () => {
    assert.equal(result.seeds, SEEDS);
    assert.equal(result.differences.slice(0, 5).map(describeDifference).join('\n'), '');
  });

  test('are compared nearly to their ends', () => {
    assert.ok(result.compared > 0.85 * result.steps, `${result.compared} of ${result.steps} steps`);
  });
});

test('a known difference hides no other in its step, and no change of order', async () => {
  const differencesOf = async (kernel, ours) => {
    const logs = { kernel: join(scratchFolder(), 'log'), ours: join(scratchFolder(), 'log') };
    writeFileSync(logs.kernel, ['seed 1', 'post_send qp0 rc rts', ...kernel].join('\n'));
    writeFileSync(logs.ours, ['seed 1', 'post_send qp0 rc rts', ...ours].join('\n'));
    return (await compareLogs(logs)).differences.length;
  };
  const [badKey, sound] = ['  wc qp0 rc [#0 send 8B/1 !lkey:wrong]', '  wc qp0 rc [#1 send 8B/1]'];
  const kernel = [`${badKey}: loc_qp_op_err`, `${sound}: flushed`];
  assert.equal(await differencesOf(kernel, [`${badKey}: loc_prot_err`, `${sound}: flushed`]), 0);
  assert.equal(await differencesOf(kernel, [`${badKey}: loc_prot_err`]), 1);
  assert.equal(await differencesOf(kernel, [`${badKey}: loc_len_err`, `${sound}: flushed`]), 1);
  assert.equal(await differencesOf(kernel, kernel.toReversed()), 1);
  assert.equal(await differencesOf([`${sound}: loc_qp_op_err`], [`${sound}: loc_prot_err`]), 1);
});

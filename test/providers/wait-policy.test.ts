import assert from 'node:assert/strict';
import { test } from 'node:test';
import { WaitPolicy } from '../../dist/os/wait-policy.js';

function chancesSkipped(policy) {
  let count = 0;
  while (policy.spinForReply() === 0) count++;
  return count;
}

test('spins in vain become rare, and one reply brings them back', () => {
  const policy = new WaitPolicy({ now: 0 });
  const skippedAfter = (hasReplyCome) => {
    policy.noteReply(hasReplyCome);
    return chancesSkipped(policy);
  };
  assert.equal(chancesSkipped(policy), 0);
  assert.deepEqual(Array(10).fill(false).map(skippedAfter), [1, 3, 7, 15, 31, 63, 127, 255, 255, 255]);
  assert.deepEqual([true, false].map(skippedAfter), [0, 1]);
});

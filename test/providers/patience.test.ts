import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Patience } from '../../dist/os/patience.js';

function chancesSkipped(patience) {
  let count = 0;
  while (!patience.allowsSpin()) count++;
  return count;
}

test('spins in vain become rare, and one reply brings them back', () => {
  const patience = new Patience();
  const skippedAfter = (hasReplyCome) => {
    patience.noteOutcome(hasReplyCome);
    return chancesSkipped(patience);
  };
  assert.equal(chancesSkipped(patience), 0);
  assert.deepEqual(Array(10).fill(false).map(skippedAfter), [1, 3, 7, 15, 31, 63, 127, 255, 255, 255]);
  assert.deepEqual([true, false].map(skippedAfter), [0, 1]);
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { plant } from '../testing/bugs.js';
import { orderOfSends, runSrdSeeds } from './srd-scenario.js';

const SEEDS = 100;

test(`${SEEDS} seeds of SRD deliver each message once, and fail only the requests that are wrong`, () => {
  const total = runSrdSeeds(0, SEEDS);
  const statuses = ['success', 'loc_len_err', 'loc_prot_err', 'rem_access_err', 'rem_inv_rd_req_err'];
  const troubles = ['rnr_retry_exc_err', 'resp_timeout_err', 'duplicate_request', 'completer_retry_err', 'overtakings'];
  for (const name of [...statuses, ...troubles])
    assert.ok(total[name] >= 20, `the seeds had only ${total[name]} of ${name}`);
});

for (const [bug, harm] of [
  ['srd-verdicts-forgotten', 'doubles a message'],
  ['srd-immediate-overtakes', 'completes a write before its data'],
]) {
  test(`the model of SRD finds a bug that ${harm}`, (t) => {
    t.after(plant(bug));
    assert.throws(
      () => runSrdSeeds(0, 100),
      ({ cause }) => cause instanceof assert.AssertionError,
    );
  });
}

const IN_ORDER = Array.from({ length: 64 }, (_, id) => id);

test('SRD keeps the order by default', () => {
  assert.deepEqual(orderOfSends(1, {}), { completed: IN_ORDER, delivered: IN_ORDER });
});

for (const [name, settings] of Object.entries({
  'a strict run': { strict: true },
  'a rule': { faults: ['reorder=20%'] },
})) {
  test(`${name} makes SRD deliver and complete out of order, by the seed`, () => {
    const found = orderOfSends(1, settings);
    for (const order of Object.values(found)) {
      assert.notDeepEqual(order, IN_ORDER);
      assert.deepEqual(
        order.toSorted((a, b) => a - b),
        IN_ORDER,
      );
    }
    assert.deepEqual(orderOfSends(1, settings), found);
    assert.notDeepEqual(orderOfSends(2, settings), found);
  });
}

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Opcode } from '../../dist/model/codes.js';
import { Dice } from '../fuzz/dice.js';
import { Network } from '../fuzz/station.js';
import { stepsFor } from '../fuzz/work.js';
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

test('a queue pair that gets a request after its destruction leaves no timer that would keep it in memory', () => {
  const network = new Network(new Dice(1));
  const stations = [network.add(), network.add()];
  const [first, late, to] = [0, 0, 1].map((index) => stations[index].createEnd('srd'));
  for (const { qp } of [first, late, to]) for (const step of stepsFor('srd', undefined, 0, 0)) qp.modify(step);
  to.receives.waiting.push({ id: 0 });
  first.post({ id: 0, opcode: Opcode.Send, to: to.remote });
  network.pass(10);
  to.qp.destroy();
  late.post({ id: 1, opcode: Opcode.Send, to: to.remote });
  network.pass(2000);
  assert.deepEqual(
    stations[0].completions.map(({ status }) => status),
    ['success', 'rem_inv_rd_req_err'],
  );
  assert.equal(stations[1].nic.engine.timers.nextCheck, Number.POSITIVE_INFINITY);
});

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

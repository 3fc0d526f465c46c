import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { holdNic, statOf, succeedOn } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, startPair } from '../support/pairs.js';
import { newNetwork } from '../support/places.js';
import { freshAddress, until } from '../support/processes.js';
import { NAMESPACES, needs } from '../support/tools.js';
import { COMPILER, scenario, untilEmpty } from './support.js';

/** Runs `action` while a transfer on the same NIC compares every byte. A client's nonsense stays in the namespace. */
async function besideTransfer(action) {
  const side = { place: await newNetwork(), seconds: 300 };
  const release = await holdNic(side);
  const pair = checkedTransfer({ ops: ALL_OPERATIONS.rc, iterations: 0, sizes: [1, 5000], events: true });
  const { server, client } = await startPair(pair, side, side, { input: null });
  try {
    await client.printed(/connected/);
    await action(side);
  } finally {
    client.child.stdin.end();
  }
  await Promise.all([server.succeeded(), client.succeeded()]);
  await untilEmpty(side);
  release();
}

describe('beside a checked transfer', { ...COMPILER, ...needs(NAMESPACES) }, () => {
  const MISUSES = {
    "wrong handles, and other clients', are refused": ['wrong_handles'],
    'short and senseless commands harm nobody else': ['short_commands', 5000],
    'scribbled rings and doorbells harm nobody else': ['scribbled_rings', 200],
  };
  for (const [what, words] of Object.entries(MISUSES)) {
    test(what, () =>
      besideTransfer(async (side) => assert.equal((await succeedOn(side, ...scenario('misuse', ...words))).stderr, '')),
    );
  }

  test("1,000 clients killed at random leave the daemon's descriptors and memory flat", (t) =>
    besideTransfer(async (side) => {
      // The daemon keeps an ended run's tree, with its socket, for the next run.
      await succeedOn(side, 'true');
      const { pid, objects } = await statOf(side);
      const descriptors = () => readdirSync(`/proc/${pid}/fd`).length;
      const mappings = () => readFileSync(`/proc/${pid}/maps`, 'utf8').match(/memfd:verbwire/g).length;
      const megabytes = () => /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024;
      const [fds, maps] = [descriptors(), mappings()];
      const afterKilling = async (count) => {
        assert.equal((await succeedOn(side, ...scenario('process-life', 'kills_clients', count))).stderr, '');
        await until('the descriptors and mappings of the start', () => descriptors() <= fds && mappings() === maps);
        return megabytes();
      };
      // The first ones have the daemon's code compiled and its heap sized.
      const [warm, end] = [await afterKilling(300), await afterKilling(1000)];
      t.diagnostic(`${fds} descriptors; ${warm.toFixed(1)} MB before and ${end.toFixed(1)} MB after`);
      assert.ok(end - warm < 10, `the daemon grew from ${warm} to ${end} MB`);
      assert.deepEqual((await statOf(side)).objects, objects);
    }));
});

describe('the limits that the device reports', COMPILER, () => {
  const side = { address: freshAddress() };

  test('on sizes can be reached, and not passed', () => succeedOn(side, ...scenario('misuse', 'oversizes')));

  test('on counts can be reached, and not passed', async () => {
    const { stdout } = await succeedOn(
      { address: freshAddress() },
      ...scenario('misuse', 'exhausts', 'srq', 'qp', 'pd'),
    );
    assert.equal(stdout, 'max_srq 4096 of 4096\nmax_qp 16384 of 16384\nmax_pd 32768 of 32768\n');
  });
});

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { startOn, statOf, succeedOn } from '../support/nic.js';
import { succeed, VERBWIRE } from '../support/processes.js';
import { needs } from '../support/tools.js';
import { LIBMANA, manaSide, queuesProgram } from './support.js';

const side = manaSide();
const linesOf = async (mode) => (await succeedOn(side, queuesProgram(), mode)).stdout.trim().split('\n');
const FLUSHED = 'Work Request Flushed Error';

describe('under libmana', LIBMANA, () => {
  test('the device reports only what the provider has', async () => {
    const { stdout } = await succeedOn(side, 'ibv_devinfo', '-v');
    assert.match(stdout, /^hca_id:\s+mana_0/);
    assert.match(stdout, /atomic_cap:\s+ATOMIC_NONE/);
    for (const limit of ['max_srq', 'max_mw', 'max_ah', 'max_mcast_grp'])
      assert.match(stdout, RegExp(`${limit}:\\s+0\n`));
    assert.doesNotMatch(stdout, /MEM_WINDOW|MEM_MGT|ODP_SUPPORT/);
  });

  test('an error completes its request, flushes both directions, and a reset mends it', async () => {
    const lines = await linesOf('failure');
    const expected = ['2: success', '3: local protection error', `4: ${FLUSHED}`, `5: ${FLUSHED}`, `6: ${FLUSHED}`];
    assert.deepEqual([lines.slice(0, 5).sort(), lines.slice(5).sort()], [expected, expected]);
  });

  test('a malformed entry fails its queue pair alone', async () => {
    const lines = (await linesOf('malformed')).sort();
    assert.deepEqual(lines.slice(0, 2), ['1: local QP operation error', `2: ${FLUSHED}`]);
    assert.match(lines[2], /^3: .*error/i);
    assert.equal(lines[3], '4: success');
  });

  test('the list that a refused read leaves behind gets no data', async () => {
    assert.deepEqual(await linesOf('full'), ['1: success', '3: success', 'refused read: "", second read: "wanted"']);
  });

  test('the owner bits show an overrun', async () => {
    assert.deepEqual(await linesOf('overrun'), ['poll gives -1']);
  });

  test('dump decodes the queues; when the daemon dies, requests are flushed and the fatal event comes', async () => {
    const own = manaSide();
    const program = startOn(own, [queuesProgram(), 'idle']);
    await program.printed(/1: success/);
    const { stdout } = await succeed([...VERBWIRE, 'dump', '--json', '--address', own.address]);
    const dump = JSON.stringify(JSON.parse(stdout));
    assert.match(dump, /"family":"mana","entries":128,"entryBytes":32,"producer":64,"consumer":64,"next":null/);
    assert.match(dump, /"producer":32,"consumer":0,"next":\{"index":0,[^}]*"sge\[0\].size":777/);
    assert.match(dump, /"cqe_type":7,[^}]*"psn":16776960,[^}]*"is_sq":1,"owner_bits":4/);

    process.kill((await statOf(own)).pid, 'SIGKILL');
    await program.succeeded();
    const afterDeath = [`2: ${FLUSHED}`, 'local catastrophic error', `3: ${FLUSHED}`, `4: ${FLUSHED}`];
    assert.deepEqual(program.stdout.trim().split('\n').slice(1), afterDeath);
  });
});

test(
  "Debian's libmana is named as too old",
  needs('ibv_devinfo', '/usr/lib/x86_64-linux-gnu/libmana.so.1.0.44.0'),
  async () => {
    const { stderr } = await succeedOn(manaSide({ env: {} }), 'ibv_devinfo');
    assert.match(stderr, /libmana of rdma-core 44, and the mana adapter needs 65 or later/);
  },
);

test('a libibverbs that is loaded with dlopen is wrapped too', LIBMANA, async () => {
  const check = [...VERBWIRE, 'check', '--provider', 'system', '--only', 'uc', '--json'];
  const { passed, failed } = JSON.parse((await succeedOn(side, ...check)).stdout);
  assert.ok(passed > 0 && failed === 0);
});

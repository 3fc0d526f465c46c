// The daemon deals with a big client a slice at a time. Nobody may see the work half done.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startOn, statOf, succeedOn } from '../support/nic.js';
import { freshAddress, succeed, VERBWIRE } from '../support/processes.js';
import { compile, needs, VERBS_HEADER } from '../support/tools.js';

let program = '';
const bigClient = () => (program ||= compile('test/programs/big-client.c', '-libverbs', '-lrdmacm'));

test(
  '16,000 queue pairs are all shown, and are all free for the next program',
  needs(VERBS_HEADER, 'rdma'),
  async () => {
    const side = { address: freshAddress() };
    const script = '"$0" queue_pairs 16000 && exec "$0" queue_pairs 2000 < /dev/null';
    const run = startOn({ ...side, seconds: 300 }, ['sh', '-c', script, bigClient()], { input: null });
    await run.printed(/ready/, 280);
    const dump = JSON.parse((await succeed([...VERBWIRE, 'dump', '--json', '--address', side.address])).stdout);
    assert.deepEqual([dump.queuePairs.length, dump.completionQueues.length], [16_002, 16_001]);
    assert.equal((await statOf(side)).processes[0].queuePairs.length, 16_002);
    const listed = JSON.parse((await succeedOn(side, 'rdma', '-j', 'res', 'show', 'qp')).stdout).flat();
    assert.equal(new Set(listed.map(({ lqpn }) => lqpn)).size, 16_003);
    run.child.stdin.end();
    await run.succeeded();
  },
);

test('a region can lie over 20,000 mappings', needs(VERBS_HEADER), () =>
  succeedOn({ address: freshAddress() }, bigClient(), 'mappings', 20_000),
);

import assert from 'node:assert/strict';
import { before, describe, test } from 'node:test';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { freshAddress, succeed, VERBWIRE } from '../support/processes.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const SCENARIOS = [
  'connected',
  'unreliable',
  'shared_receives',
  'events',
  'dc_with_streams',
  'tags_on_dc',
  'key_lists',
  'reserved_numbers',
  'imports',
  'matchers',
];

describe('DEVX', { ...needs(VERBS_HEADER, RDMA_CORE_65), concurrency: 3 }, () => {
  const side = { address: freshAddress(), adapter: 'mlx5', seconds: 60 };
  let program = '';
  before(async () => {
    const flags = ['-O0', '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-libverbs', '-lmlx5'];
    program = compile('test/programs/mlx5-devx.c', ...flags);
    await holdNic(side);
  });

  for (const name of SCENARIOS) {
    test(name.replaceAll('_', ' '), async () => {
      await succeedOn(side, program, name);
      await succeedOn({ ...side, env: ON_RDMA_CORE_65, strict: true }, program, name);
    });
  }

  test('--explain names the command and the field', async () => {
    const { stderr } = await succeedOn({ ...side, explain: true }, program, 'refusals');
    assert.match(
      stderr,
      /CREATE_CQ fails with status 0x3 and syndrome 0x40000e3: log_cq_size is 0x1f; it must be from 1/,
    );
    assert.match(stderr, /CREATE_QP .*: cqn_snd is 0x3e7; the context has no such completion queue/);
    assert.match(stderr, /RTR2RTS_QP .* is in reset, not in rtr/);
  });

  test('fault rules act on its objects', () =>
    succeedOn(
      { ...side, fault: ['fail,verb=create_cq,nth=1,errno=ENOMEM', 'complete,status=retry_exc_err,nth=1'] },
      program,
      'meets_faults',
    ));

  test('stat counts matches, but not as errors, and dump shows the tags that wait', async () => {
    const waiting = startOn(side, [program, 'tags_on_dc', 'waits'], { input: null });
    await waiting.printed(/ready/);
    assert.ok((await statOf(side)).counters.tag_matches >= 3);
    assert.doesNotMatch((await succeed([...VERBWIRE, 'stat', '--address', side.address])).stdout, /tag_matches/);
    const { stdout } = await succeed([...VERBWIRE, 'dump', '--address', side.address]);
    assert.match(
      stdout,
      /1 unexpected messages, of which the program has seen 0\n +tag 0x68 mask 0xf{16}: 16384 bytes, not active/,
    );
    waiting.child.stdin.end();
    await waiting.succeeded();
  });

  test("stat and dump show its queues, which are flushed at the daemon's death", async () => {
    const own = { ...side, address: freshAddress() };
    const waiting = startOn(own, [program, 'waits_for_receive']);
    const qpn = Number((await waiting.printed(/ready (\d+)\n/))[1]);
    const { pid, processes } = await statOf(own);
    assert.equal(processes.flatMap(({ queuePairs }) => queuePairs).find((qp) => qp.qpn === qpn)?.state, 'rts');
    const dump = JSON.parse((await succeed([...VERBWIRE, 'dump', '--json', '--address', own.address])).stdout);
    assert.equal(dump.sharedReceiveQueues[0].ring.producer, 1);
    process.kill(pid, 'SIGKILL');
    await waiting.succeeded();
  });
});

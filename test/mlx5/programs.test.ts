import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { before, describe, test } from 'node:test';
import { succeedOn } from '../support/nic.js';
import {
  ALL_OPERATIONS,
  checkedTransfer,
  PYVERBS_TESTS,
  perftest,
  pingpong,
  pyverbsSuite,
  rping,
  runPair,
  ucxPerftest,
} from '../support/pairs.js';
import { asUser, newHosts } from '../support/places.js';
import { freshAddress, VERBWIRE } from '../support/processes.js';
import { inProject, NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const PROGRAMS = ['ibv_devinfo', 'ib_send_lat', 'rping', VERBS_HEADER];

const ANY_PEER = {
  ibv_rc_pingpong: pingpong('rc'),
  'ibv_rc_pingpong -e': pingpong('rc', '-e'),
  ibv_uc_pingpong: pingpong('uc'),
  ibv_ud_pingpong: pingpong('ud'),
  ibv_srq_pingpong: pingpong('srq'),
  ib_send_lat: perftest('ib_send_lat'),
  ib_write_bw: perftest('ib_write_bw'),
  ib_read_bw: perftest('ib_read_bw'),
  ib_atomic_lat: perftest('ib_atomic_lat'),
  'rping -V': rping(),
  'every byte on RC': checkedTransfer({ ops: ALL_OPERATIONS.rc, sges: 5, inline: 200, qps: 4, threads: 2 }),
  'every byte on UC': checkedTransfer({ type: 'uc', ops: ALL_OPERATIONS.uc, sges: 3, sizes: [0, 1, 20_000] }),
  'every byte on UD': checkedTransfer({ type: 'ud', ops: ALL_OPERATIONS.ud, sges: 3, events: true, gid: 0 }),
};

const MLX5_PEER = {
  'ibv_rc_pingpong with timestamps and device memory': pingpong('rc', '-t', '-j', '-N'),
  'ibv_rc_pingpong on demand': pingpong('rc', '-o', '-P'),
  ibv_xsrq_pingpong: pingpong('xsrq'),
  'ib_write_lat on DC': perftest('ib_write_lat', '-c', 'DC'),
  'ib_send_bw on XRC': perftest('ib_send_bw', '-c', 'XRC'),
};

const freshSide = (adapter, more) => ({ address: freshAddress(), adapter, ...more });

function testAll(pairs, ...sides) {
  for (const [name, pair] of Object.entries(pairs)) test(name, () => runPair(pair, ...sides));
}

async function passesCheck(side) {
  const { stdout } = await succeedOn(side, ...VERBWIRE, 'check', '--provider', 'system', '--json');
  const { passed, failed, skipped } = JSON.parse(stdout);
  assert.ok(failed === 0 && passed > 300 && skipped < 10, stdout);
}

describe('mlx5 to mlx5, as a user who is not root', needs(...PROGRAMS), () => {
  const side = freshSide('mlx5', { place: asUser() });

  test('ibv_devinfo shows a ConnectX', async () => {
    const { stdout } = await succeedOn(side, 'ibv_devinfo');
    assert.match(stdout, /hca_id:\s+mlx5_0[\s\S]*vendor_id:\s+0x02c9\s+vendor_part_id:\s+4119[\s\S]*PORT_ACTIVE/);
  });

  testAll({ ...ANY_PEER, ...MLX5_PEER }, side);
});

describe('mlx5 to rxe, over the wire', needs(...PROGRAMS), () => {
  testAll(ANY_PEER, freshSide('rxe', { link: 'udp' }), freshSide('mlx5', { link: 'udp' }));
});

describe('libmlx5 65 to libmlx5 44, between two NICs', needs(...PROGRAMS, RDMA_CORE_65), () => {
  const { ibv_ud_pingpong, ibv_srq_pingpong, ib_write_bw } = ANY_PEER;
  const pairs = { ibv_ud_pingpong, ibv_srq_pingpong, ib_write_bw, 'every byte on RC': ANY_PEER['every byte on RC'] };
  testAll(pairs, freshSide('mlx5'), freshSide('mlx5', { env: ON_RDMA_CORE_65 }));
});

describe('the conformance suite passes', { concurrency: 2 }, () => {
  test('on libmlx5 44', needs(VERBS_HEADER), () => passesCheck(freshSide('mlx5')));
  test('on libmlx5 65', needs(RDMA_CORE_65), () => passesCheck(freshSide('mlx5', { env: ON_RDMA_CORE_65 })));
});

describe('UCX, which writes its own entries', needs(NAMESPACES, 'ucx_perftest'), () => {
  let hosts = [];
  before(async () => {
    hosts = (await newHosts(2)).map((host) => ({ ...host, adapter: 'mlx5' }));
  });

  for (const transport of ['rc_mlx5', 'ud_mlx5', 'dc_mlx5']) {
    const on = (...flags) => ucxPerftest('-x', transport, '-d', 'mlx5_0:1', ...flags);
    test(`short messages on ${transport}`, () => runPair(on('-t', 'am_lat'), hosts[0]));

    test(`tagged messages of 100 kB on ${transport}, between two hosts`, () => {
      const env = { UCX_TLS: [...new Set([transport, 'ud_mlx5'])].join() };
      return runPair(ucxPerftest('-t', 'tag_bw', '-s', 100_000), ...hosts.map((host) => ({ ...host, env })));
    });
  }
});

test(
  "rdma-core's own suite: none fails, and all pass that pass on Soft-RoCE",
  needs(NAMESPACES, PYVERBS_TESTS),
  async (t) => {
    const { passed, failed, skipped } = await pyverbsSuite({ adapter: 'mlx5' });
    t.diagnostic(`${passed.length} passed, ${failed.length} failed, ${skipped.length} skipped`);
    assert.deepEqual(failed, []);
    assert.ok(passed.length >= 200);
    const byKernel = readFileSync(inProject('test/tools/pyverbs-passed-by-kernel.txt'), 'utf8').trim().split('\n');
    assert.deepEqual(
      byKernel.filter((name) => !passed.includes(name)),
      [],
    );
  },
);

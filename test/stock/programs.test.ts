import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { countDuring, succeedOn } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, perftest, pingpong, rping, runPair } from '../support/pairs.js';
import { asUser } from '../support/places.js';
import { freshAddress } from '../support/processes.js';
import { needs, RDMA_CORE_65, VERBS_HEADER, WITH_PROGRAMS_OF_65 } from '../support/tools.js';
import { TWO_AT_ONCE } from './support.js';

const TOOLS = needs('ibv_devinfo', 'ib_send_lat', 'rping', VERBS_HEADER);

const PAIRS = {
  ibv_rc_pingpong: pingpong('rc'),
  'ibv_rc_pingpong -e': pingpong('rc', '-e'),
  'ibv_rc_pingpong -N': pingpong('rc', '-N'),
  'ibv_rc_pingpong -g 0': pingpong('rc', '-g', 0),
  ibv_uc_pingpong: pingpong('uc'),
  ibv_ud_pingpong: pingpong('ud'),
  ibv_srq_pingpong: pingpong('srq'),
  ib_send_lat: perftest('ib_send_lat'),
  ib_write_lat: perftest('ib_write_lat'),
  ib_read_lat: perftest('ib_read_lat'),
  ib_atomic_lat: perftest('ib_atomic_lat'),
  ib_send_bw: perftest('ib_send_bw'),
  ib_write_bw: perftest('ib_write_bw'),
  ib_read_bw: perftest('ib_read_bw'),
  'rping -V': rping(),
  'every byte on RC': checkedTransfer({ ops: ALL_OPERATIONS.rc, sges: 5, inline: 200, qps: 4, threads: 2 }),
  'every byte on RC, by events and GID 0': checkedTransfer({ ops: ALL_OPERATIONS.rc, events: true, gid: 0, mtu: 256 }),
  'every byte of large messages': checkedTransfer({ ops: 'send,write,read', sizes: 5_000_001, iterations: 1, sges: 3 }),
  'every byte on UC': checkedTransfer({ type: 'uc', ops: ALL_OPERATIONS.uc, sges: 3, sizes: [0, 1, 4096, 20_000] }),
  'every byte on UD': checkedTransfer({ type: 'ud', ops: ALL_OPERATIONS.ud, sges: 3, sizes: [0, 1, 999, 4096] }),
};

const [near, far] = [freshAddress(), freshAddress()].map((address) => ({ address, link: 'udp', place: asUser() }));

test('ibv_devinfo -v shows an active RoCE port to a user who is not root', TOOLS, async () => {
  const { stdout } = await succeedOn(near, 'sh', '-c', 'id -u; ibv_devinfo -v');
  assert.match(stdout, /^[1-9]\d*\nhca_id:\s+rxe0/);
  assert.match(stdout, /state:\s+PORT_ACTIVE[\s\S]*active_mtu:\s+4096[\s\S]*link_layer:\s+Ethernet/);
  assert.match(stdout, /GID\[ {2}0\]:\s+fe80::.*RoCE v2/);
  assert.ok(stdout.includes(`::ffff:${near.address}, RoCE v2`));
});

describe('on one NIC', { ...TOOLS, ...TWO_AT_ONCE }, () => {
  for (const [name, pair] of Object.entries(PAIRS)) test(name, () => runPair(pair, near));
});

describe('between two addresses', { ...TOOLS, ...TWO_AT_ONCE }, () => {
  for (const [name, pair] of Object.entries(PAIRS)) test(name, () => runPair(pair, near, far));
});

test('between two addresses the bytes go as datagrams', TOOLS, async () => {
  const pair = checkedTransfer({ ops: 'write', sizes: 40_960, iterations: 5, depth: 2 });
  const [server, client] = await countDuring([near, far], () => runPair(pair, near, far));
  assert.ok(client.wire_sent_pkts >= 100 && server.wire_rcvd_pkts >= 100);
});

describe('on rdma-core 65', { ...TOOLS, ...needs(RDMA_CORE_65), ...TWO_AT_ONCE }, () => {
  const sides = [freshAddress(), freshAddress()].map((address) => ({ address, link: 'udp', env: WITH_PROGRAMS_OF_65 }));

  test('the programs load it', async () => {
    const { stdout } = await succeedOn(sides[0], 'sh', '-c', 'ldd "$(command -v ib_send_lat)"; ibv_devinfo -v');
    assert.ok(stdout.includes(`${RDMA_CORE_65}/lib/libibverbs.so`));
    assert.match(stdout, /PORT_ACTIVE/);
  });

  const names = /pingpong( -[eN])?$|write_bw|atomic|rping|on (RC|UC|UD)$/;
  for (const [name, pair] of Object.entries(PAIRS)) if (names.test(name)) test(name, () => runPair(pair, ...sides));
});

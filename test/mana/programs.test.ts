import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { countDuring } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, perftest, pingpong, rping, runPair } from '../support/pairs.js';
import { LIBMANA, manaSide } from './support.js';

const ops = 'send,send_imm,write,write_imm,read';

const PAIRS = {
  ibv_rc_pingpong: pingpong('rc'),
  'ibv_rc_pingpong -e': pingpong('rc', '-e'),
  'rping -V': rping(),
  'every byte': checkedTransfer({ ops, sges: 5 }),
  ib_send_bw: perftest('ib_send_bw'),
  ib_write_bw: perftest('ib_write_bw'),
  ib_read_bw: perftest('ib_read_bw'),
};

const [near, far] = [manaSide({ link: 'udp' }), manaSide({ link: 'udp' })];

for (const adapter of ['mana', 'rxe', 'mlx5']) {
  describe(`MANA to ${adapter}`, LIBMANA, () => {
    const other = { ...far, adapter };
    for (const [name, pair] of Object.entries(PAIRS)) test(name, () => runPair(pair, other, near));
    if (adapter !== 'mana') test('every byte, the other way', () => runPair(PAIRS['every byte'], near, other));
  });
}

describe('MANA', LIBMANA, () => {
  test('every byte on one NIC, by events', () =>
    runPair(checkedTransfer({ ops, events: true, sges: 32, mtu: 256 }), near));

  test('every byte on UC', () =>
    runPair(checkedTransfer({ type: 'uc', ops: ALL_OPERATIONS.uc, sges: 3, sizes: [0, 1, 4096, 20_000] }), far, near));

  test('64 queue pairs, posted to from two threads under 2% loss, lose no doorbell and no byte', async () => {
    const pair = checkedTransfer({ ops, qps: 64, threads: 2, sges: 2, sizes: [1, 5000], iterations: 4 });
    const sides = [far, near].map((side) => ({ ...side, fault: 'drop=2%', seed: 7 }));
    const [, client] = await countDuring(sides, () => runPair(pair, ...sides));
    assert.ok(client.completer_retry_err + client.rcvd_seq_err > 0, 'packets were sent again');
  });
});

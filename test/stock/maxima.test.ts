import { describe, test } from 'node:test';
import { succeedOn } from '../support/nic.js';
import { perftest, runPair } from '../support/pairs.js';
import { needs, ON_RDMA_CORE_65, RDMA_CORE_65 } from '../support/tools.js';
import { COMPILER, freshSide, scenario, TWO_AT_ONCE } from './support.js';

describe('a device', { ...COMPILER, ...needs(RDMA_CORE_65, 'ib_send_bw'), ...TWO_AT_ONCE }, () => {
  const side = freshSide({ env: ON_RDMA_CORE_65 });

  for (const adapter of ['rxe', 'mlx5', 'mana'])
    test(`of ${adapter} makes all that it advertises`, () =>
      succeedOn({ ...side, adapter }, ...scenario('maxima', 'maxima')));

  test("of mlx5 has a ConnectX's values", () =>
    succeedOn({ ...side, adapter: 'mlx5' }, ...scenario('maxima', 'connectx')));

  test('of mlx5 serves perftest with -x 3 and a deep receive queue', () =>
    runPair(perftest('ib_send_bw', '-x', '3', '-r', '16384'), { address: side.address, adapter: 'mlx5' }));
});

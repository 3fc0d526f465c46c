import { describe, test } from 'node:test';
import { succeedOn } from '../support/nic.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';
import { freshSide } from './support.js';

let built = '';
const program = () => (built ||= compile('test/programs/verbs-rules.c', `-I${RDMA_CORE_65}/include`, '-libverbs'));

describe('on rdma-core 65', needs(RDMA_CORE_65, VERBS_HEADER), () => {
  for (const adapter of ['rxe', 'mlx5', 'mana']) {
    test(`${adapter} answers as Linux does in the corners of the verbs`, async () => {
      await succeedOn(freshSide({ adapter, env: ON_RDMA_CORE_65 }), program(), 'corners');
    });
  }
});

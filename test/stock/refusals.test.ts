import assert from 'node:assert/strict';
import { constants } from 'node:os';
import { describe, test } from 'node:test';
import { succeedOn } from '../support/nic.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';
import { COMPILER, freshSide, scenario } from './support.js';

let built = '';
const program = () => (built ||= compile('test/programs/refusals.c', '-libverbs', '-lmlx5'));

/** Node has no name for the errno of a firmware command that failed. */
const ERRNO = { ...constants.errno, EREMOTEIO: 121 };

function tally(pairs) {
  const counts = {};
  for (const [errno, count] of pairs) counts[errno] = (counts[errno] ?? 0) + count;
  return counts;
}

/** For each errno, how many refusals the lines account for. */
const explained = (stderr) =>
  tally(
    [...stderr.matchAll(/(?:refused with|ibv_query_gid_ex) (E[A-Z]+).*?(?: \((\d+) more\))?$/gm)].map(
      ([, code, more]) => [ERRNO[code], Number(more ?? 1)],
    ),
  );

const OF_POSTS = [
  /ibv_post_send is refused with E\w+: it has 2000 bytes of inline data/,
  /ibv_post_recv is refused with E\w+: it has 100 scatter elements/,
  /ibv_post_srq_recv is refused with E\w+: it has 100 scatter elements/,
  /ibv_wr_complete is refused with E\w+: .*does not fit/,
];
const CAUSES = {
  rxe: OF_POSTS,
  mlx5: [...OF_POSTS, /CREATE_CQ fails with status 0x50/],
  mana: [/ibv_req_notify_cq is refused/],
};
const OF_ALL = [
  /no device file .*uverbs9/,
  /ibv_post_send .* is full/,
  /ibv_post_recv .* is full/,
  /descriptor 600 is not open/,
  /no dma-buf/,
];

describe('--explain', { ...COMPILER, ...needs(RDMA_CORE_65, VERBS_HEADER) }, () => {
  for (const [adapter, causes] of Object.entries(CAUSES)) {
    const side = freshSide({ adapter, explain: true, env: ON_RDMA_CORE_65 });

    test(`has a line for each refusal that a program sees on ${adapter}, and no other`, async () => {
      const { stdout, stderr } = await succeedOn(side, program(), 'all');
      const seen = stdout.trim().split('\n');
      assert.ok(seen.length > 250);
      assert.deepEqual(explained(stderr), tally(seen.map((errno) => [errno, 1])));
      for (const cause of [...causes, ...OF_ALL]) assert.match(stderr, cause);
    });

    test(`says nothing of a correct program on ${adapter}`, async () => {
      assert.equal((await succeedOn(side, ...scenario('process-life', 'transfers'))).stderr, '');
    });
  }
});

// RDMA netlink, as iproute2's `rdma`, libibverbs and a program with a socket of its own meet it.
import assert from 'node:assert/strict';
import { basename } from 'node:path';
import { describe, test } from 'node:test';
import { holdNic, startOn, succeedOn } from '../support/nic.js';
import { freshAddress, freshPort } from '../support/processes.js';
import { needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';
import { freshSide, scenario, TWO_AT_ONCE } from './support.js';

const TOOLS = needs(VERBS_HEADER, 'rdma', RDMA_CORE_65);
const DEVICES = { rxe: 'rxe0', mlx5: 'mlx5_0', mana: 'mana_0' };

/** What `rdma -j` prints for each of these, in one run. */
async function rdma(side, ...commands) {
  const script = commands.map((words) => `rdma -j ${words}; echo`).join('\n');
  const { stdout, stderr } = await succeedOn(side, 'sh', '-ec', script);
  assert.doesNotMatch(stderr, /error/i);
  const lines = stdout.split('\n').filter(Boolean);
  return lines.map((line) => JSON.parse(line).flat());
}

const pick = (row, ...names) => names.map((name) => row[name]);

describe('RDMA netlink', TWO_AT_ONCE, () => {
  for (const [adapter, name] of Object.entries(DEVICES)) {
    test(`${adapter}: rdma shows the device, its link and a program's objects, until that ends`, TOOLS, async () => {
      const [side, port] = [freshSide({ adapter, env: ON_RDMA_CORE_65 }), freshPort()];
      const release = await holdNic(side);
      const program = scenario('netlink', 'objects', port);
      const owner = startOn(side, program, { input: null });
      const made = JSON.parse((await owner.printed(/\{.*\}/))[0]);
      const lists = ['qp', 'cq', 'mr', 'pd', 'cm_id', 'ctx', 'srq'].map((kind) => `-d res show ${kind}`);
      const one = `res show qp link ${name}/1 lqpn ${made.qpns[1]}`;
      const shown = await rdma(side, '-d dev', `link show ${name}/1`, 'res', one, ...lists);
      const [[device], [link], [summary], [chosen], qps, [cq], [mr], [pd], ids, contexts, srqs] = shown;
      assert.deepEqual(pick(device, 'ifindex', 'ifname', 'node_type'), [0, name, 'ca']);
      assert.deepEqual(pick(link, 'port', 'state', 'physical_state', 'netdev'), [1, 'ACTIVE', 'LINK_UP', 'lo']);
      assert.deepEqual(pick(summary, 'qp', 'cq', 'mr', 'cm_id', 'srq'), [4, 1, 1, 1, made.hasSrq]);
      qps.sort((one, other) => one.lqpn - other.lqpn);
      assert.deepEqual(
        qps.map((qp) => pick(qp, 'lqpn', 'rqpn', 'type', 'state', 'port')),
        [
          [1, undefined, 'GSI', 'RTS', 1],
          [made.qpns[0], made.qpns[1], 'RC', 'RTS', 1],
          [made.qpns[1], made.qpns[0], 'RC', 'RTS', 1],
          [made.qpns[2], 0, 'RC', 'RESET', undefined],
        ],
      );
      assert.equal(chosen.rqpn, made.qpns[0]);
      assert.deepEqual(pick(cq, 'cqe', 'users', 'ctxn'), [made.cqe, 6, contexts[0].ctxn]);
      assert.deepEqual([mr.mrlen, mr.pdn, qps[1].pdn], [40_000, pd.pdn, pd.pdn]);
      assert.deepEqual(pick(ids[0], 'state', 'ps', 'src-addr'), ['LISTEN', 'TCP', `0.0.0.0:${port}`]);
      if (made.hasSrq) assert.equal(Number(srqs[0].lqpn), made.qpns[2]);
      for (const row of [...qps.slice(1), cq, mr, pd, ...ids, ...contexts, ...srqs.filter((srq) => srq.type)])
        assert.deepEqual(pick(row, 'pid', 'comm'), [made.pid, basename(program[0]).slice(0, 15)]);
      owner.child.stdin.end();
      await owner.succeeded();
      const [[after]] = await rdma(side, 'res');
      assert.deepEqual(pick(after, 'qp', 'cq', 'mr', 'pd', 'cm_id', 'ctx', 'srq'), [1, 0, 0, 0, 0, 0, 0]);
      release();
    });

    test(`${adapter}: libibverbs finds it and its index, even after the launcher has ended`, TOOLS, async () => {
      const side = freshSide({ adapter, env: ON_RDMA_CORE_65 });
      const release = await holdNic(side);
      const script = '(while kill -0 $VERBWIRE_LAUNCHER 2> /dev/null; do sleep 0.05; done; exec "$@") &';
      await startOn(side, ['sh', '-c', script, '-', ...scenario('netlink', 'library', name)]).printed(/found/);
      release();
    });
  }

  test('each device of a run has its own link, objects and counters', TOOLS, async () => {
    const side = freshSide();
    const both = { ...side, address: [side.address, freshAddress()] };
    const owner = startOn(both, scenario('netlink', 'objects', freshPort()), { input: null });
    await owner.printed(/pid/);
    const port = freshPort();
    const ping = `-a ${side.address} -p ${port} -C 10`;
    const script = `rping -s ${ping} & until rdma res show cm_id | grep -q :${port}; do sleep 0.05; done; rping -c ${ping}; wait`;
    await succeedOn(both, 'sh', '-c', script);
    const [links, summaries, counters] = await rdma(both, 'link', 'res', 'statistic');
    assert.deepEqual(
      links.map(({ ifname }) => ifname),
      ['rxe0', 'rxe1'],
    );
    assert.deepEqual(
      summaries.map((row) => pick(row, 'qp', 'cm_id')),
      [
        [4, 1],
        [1, 1],
      ],
    );
    assert.deepEqual(
      counters.map(({ rdma_recvs }) => rdma_recvs),
      [40, 0],
    );
    owner.child.stdin.end();
    await owner.succeeded();
  });

  test('a link that a fault rule has taken down is down', TOOLS, async () => {
    const [[link]] = await rdma(freshSide({ fault: 'link-down' }), 'link');
    assert.deepEqual(pick(link, 'state', 'physical_state'), ['DOWN', 'DISABLED']);
  });

  test('every way to send and to receive works, and a bad message fails alone', TOOLS, () =>
    succeedOn(freshSide(), ...scenario('netlink', 'calls')),
  );

  test('changes are refused and explained, and keys need CAP_NET_ADMIN', needs(VERBS_HEADER, 'rdma'), async () => {
    const side = freshSide({ explain: true });
    const owner = startOn(side, scenario('netlink', 'objects', freshPort()), { input: null });
    const { rkey } = JSON.parse((await owner.printed(/\{.*\}/))[0]);
    const script = 'rdma system; rdma res show mr; ! rdma dev set rxe0 name other';
    const isRoot = process.getuid() === 0;
    const withoutRights = isRoot ? ['setpriv', '--bounding-set', '-net_admin'] : [];
    const plain = await succeedOn(side, ...withoutRights, 'sh', '-c', script);
    assert.match(plain.stdout, /netns shared .*copy-on-fork on/);
    assert.match(plain.stdout, /mrn \d+ mrlen 40000/);
    assert.match(plain.stderr, /refused with EPERM: .* needs CAP_NET_ADMIN/);
    assert.match(plain.stderr, /Operation not permitted/);
    const mighty = await succeedOn(side, ...(isRoot ? [] : ['unshare', '--map-root-user']), 'sh', '-c', script);
    assert.match(mighty.stdout, new RegExp(`rkey 0x${rkey.toString(16)} `));
    assert.match(mighty.stderr, /refused with EOPNOTSUPP: the device has no way to change its name/);
    owner.child.stdin.end();
    await owner.succeeded();
  });
});

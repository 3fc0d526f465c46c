import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { AS_ROOT, COMPILER, freshSide, scenario, TWO_AT_ONCE } from '../stock/support.js';
import { startOn, succeedOn } from '../support/nic.js';
import { asUser, newNetwork } from '../support/places.js';
import { freshAddress, run, VERBWIRE } from '../support/processes.js';
import { NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65 } from '../support/tools.js';

function userSide(more = {}) {
  const library = more.adapter === 'mana' && ON_RDMA_CORE_65;
  const place = asUser();
  return freshSide({ place, env: { VERBWIRE: place.verbwire.join(' '), ...library }, ...more });
}

const play = (side, name) => succeedOn(side, ...scenario('live-faults', name, ...[side.address].flat()));

describe('a stock program', { ...COMPILER, ...needs(RDMA_CORE_65), ...TWO_AT_ONCE }, () => {
  for (const adapter of ['rxe', 'mlx5', 'mana']) {
    test(`on ${adapter} has its connections obey new rules, and only those that they pick`, async () => {
      const { stderr } = await play(userSide({ adapter }), 'obeys');
      assert.match(stderr, /fault drop,qp=\d+,direction=out fired \d+ times\n.*fault drop,process=other never fired/);
    });

    test(`on ${adapter} loses one of its two devices, and gets it back`, async () => {
      const side = userSide({ adapter, address: [freshAddress(), freshAddress()], explain: true });
      assert.match((await play(side, 'unplugged')).stderr, /^verbwire: \w+0: the device is removed with the event/m);
    });

    test(`on ${adapter} can fail to open, to query and to destroy`, () => play(userSide({ adapter }), 'verbs_fail'));
  }

  test('meets failing calls and events of the connection manager', async () => {
    assert.doesNotMatch((await play(userSide(), 'cm_fails')).stderr, /never fired/);
  });

  test('can register only so much memory', () => play(userSide(), 'locks_memory'));

  test('loses its device right after the nth call', () =>
    play(userSide({ fault: 'device-fatal,verb=alloc_pd,nth=2' }), 'follows_call'));
});

describe('the command', TWO_AT_ONCE, () => {
  async function hold(side) {
    const holder = startOn(side, ['sh', '-c', 'echo held; exec cat'], { input: null });
    await holder.printed(/held/);
    return holder;
  }

  test('outside a run takes the only one, or says how to choose', needs(NAMESPACES), async (t) => {
    const place = await newNetwork();
    const fault = (...words) => run(place.wrap([...VERBWIRE, 'fault', ...words]));
    assert.match((await fault('list')).stderr, /^verbwire: no run of yours is live/);
    const first = await hold({ place, fault: 'drop=1%', seed: 5 });
    assert.equal((await fault('add', 'link-down', ' Delay = 5 ms\r')).stdout, '2\n3\n');

    const second = await hold({ place, address: ['127.0.0.2', '127.0.0.3'] });
    t.after(() => second.kill());
    const { code, stderr } = await fault('clear');
    assert.equal(code, 1);
    for (const { pid } of [first, second]) assert.match(stderr, new RegExp(`2 runs of yours .*--run ${pid} \\(run`));
    assert.equal((await fault('list', '--run', second.pid, '--json')).stdout, '[]\n');
    const removed = await fault('remove', '2', '--run', first.pid, '--json');
    assert.deepEqual(JSON.parse(removed.stdout), [{ id: 2, rule: 'link-down', fired: 1 }]);
    const { stdout } = await fault('list', '--run', first.pid);
    assert.equal(stdout, 'ID  RULE          FIRED\n1   drop=1%           0\n3   Delay = 5 ms      0\n');
    first.child.stdin.end();
    assert.match(
      (await first.succeeded()).stderr,
      /drop=1% never.*\n.*link-down fired 1 time\n.*5 ms never.*\n.*--seed 5/,
    );
  });

  test('changes nothing if any part is wrong', async () => {
    const script = `exec 2>&1; fault() { $VERBWIRE fault "$@" || echo "status $?"; }
      fault add drop=1%; fault add link-down dorp; fault add link-down unplug,device=rxe1; fault add drop,peer=host2
      fault add $(yes link-down | head -32); fault remove 1 7; fault list --json`;
    const { stdout } = await succeedOn(userSide(), 'sh', '-c', script);
    const [id, ...lines] = stdout.trim().split('\n');
    const causes = [
      /did you mean drop/,
      /no device "rxe1"; the run has rxe0/,
      /no host "host2"/,
      /takes 32/,
      /no fault 7/,
    ];
    for (const cause of causes) assert.match(lines.splice(0, 2).join(), new RegExp(`${cause.source}.*,status 1$`));
    assert.deepEqual([id, ...lines], ['1', '[{"id":1,"rule":"drop=1%","fired":0}]']);
  });

  test('is refused to another user, within the run and outside it', AS_ROOT, async () => {
    const { verbwire, wrap } = asUser();
    const add = wrap([...verbwire, 'fault', 'add', 'link-down']);
    const script = `"$@"; echo held; read _; ${VERBWIRE.join(' ')} fault list --json`;
    const holder = startOn(freshSide(), ['sh', '-c', script, 'sh', ...add], { input: null });
    await holder.printed(/held/);
    assert.match((await run([...add, '--run', holder.pid])).stderr, /no run of yours/);
    holder.child.stdin.end();
    const { stdout, stderr } = await holder.succeeded();
    assert.equal(stderr, 'verbwire: the run belongs to user 0, and only its own user may do this\n');
    assert.equal(stdout, 'held\n[]\n');
  });
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { newNetwork } from '../support/places.js';
import { freshAddress, run, succeed, until, VERBWIRE } from '../support/processes.js';
import {
  compile,
  inProject,
  NAMESPACES,
  needs,
  ON_RDMA_CORE_65,
  RDMA_CORE_65,
  VERBS_HEADER,
} from '../support/tools.js';

const COMPILER = needs('cc', VERBS_HEADER);
const program = COMPILER.skip ? '' : compile('test/programs/raw-ethernet.c', '-libverbs', '-lmlx5');
const address = freshAddress();
const side = { address, adapter: 'mlx5', seconds: 30 };
const dump = async (...options) => (await succeed([...VERBWIRE, 'dump', '--address', address, ...options])).stdout;

for (const [release, env, tools] of [
  ["the system's libmlx5", {}, COMPILER],
  ['libmlx5 65', ON_RDMA_CORE_65, needs('cc', VERBS_HEADER, RDMA_CORE_65)],
]) {
  test(`${release}: flows with tunnels, tags and drops; inline headers; work queues with an inner hash`, tools, () =>
    succeedOn({ ...side, env }, 'sh', '-ec', '"$0" flows; "$0" entries; "$0" work-queues', program),
  );
}

test('a program that ends without destroying its flows and tables leaves nothing behind', COMPILER, async (t) => {
  t.after(await holdNic(side));
  await succeedOn(side, program, 'work-queues');
  await until('the objects to go', async () =>
    Object.values((await statOf(side)).objects).every((count) => count === 0),
  );
  assert.equal(await dump(), `NIC ${address} has no queues\n`);
});

test(
  'the kernel answers an ARP request through a TAP device',
  needs('cc', VERBS_HEADER, NAMESPACES, '/dev/net/tun'),
  async () => {
    const place = await newNetwork();
    await place.shell(`ip tuntap add dev vw0 mode tap; ip link set vw0 address 02:00:00:00:00:77 addrgenmode none
    ip address add 10.9.0.1/24 dev vw0; ip link set vw0 up`);
    assert.equal((await succeedOn({ ...side, place, tap: 'vw0' }, program, 'arp')).stdout, '02:00:00:00:00:77\n');
    const refused = await startOn({ ...side, place, tap: 'lo' }, ['true']).ended;
    assert.match(refused.stderr, /cannot open the TAP device lo: an interface of another kind has that name/);
  },
);

test("dump shows a raw queue's rings, its flow and its next completion", COMPILER, async (t) => {
  const holder = startOn(side, [program, 'hold'], { input: null });
  t.after(() => holder.kill());
  const qpn = Number((await holder.printed(/holding (\d+)/))[1]);
  const { queuePairs, completionQueues, flows } = JSON.parse(await dump('--json'));
  const { type, state, receives, receiveCq } = queuePairs.find((qp) => qp.qpn === qpn);
  assert.deepEqual([type, state, receives.entries, receives.producer, receives.consumer], ['raw', 'rts', 16, 15, 1]);
  const { fields, hex } = completionQueues.find(({ number }) => number === receiveCq).ring.next;
  assert.deepEqual(
    [fields.byte_cnt, fields.l3_ok, fields.l4_ok, fields.l3_hdr_type, fields.l4_hdr_type],
    [104, 1, 1, 2, 2],
  );
  assert.match(hex, /^.{126}20$/);
  assert.deepEqual(
    flows.map((flow) => [flow.qpn, flow.kind]),
    [[qpn, 'sniffer']],
  );
  assert.match(await dump(), /next, in slot 0:[\s\S]* byte_cnt +104 \(0x68\)\n[\s\S]* 030: (\w{8} ){3}\w{6}20\n/);
});

test("dump shows rxe's rings too", needs(VERBS_HEADER), async (t) => {
  const script = `import { open } from 'verbwire';
    const device = await open({ provider: 'system' });
    const pd = device.createPd();
    const qp = pd.createQp({ type: 'ud', cq: device.createCq({ size: 8 }) });
    qp.postReceive({ id: 77, local: pd.alloc(100) });
    console.log('holding');
    process.stdin.resume();`;
  const holder = startOn({ address }, [process.execPath, '--input-type=module', '-e', script], {
    input: null,
    cwd: inProject('.'),
  });
  t.after(() => holder.kill());
  await holder.printed(/holding\n/);
  const { receives, sends } = JSON.parse(await dump('--json')).queuePairs.find(({ type }) => type === 'ud');
  assert.deepEqual([receives.family, receives.producer, receives.consumer, sends.next], ['rxe', 1, 0, null]);
  assert.deepEqual([receives.next.fields.wr_id, receives.next.fields['sge[0].length']], ['0x4d', 100]);
});

test('dump says so when no NIC runs', async () => {
  const { code, stdout, stderr } = await run([...VERBWIRE, 'dump', '--json', '--address', freshAddress()]);
  assert.deepEqual([code, stdout], [1, '']);
  assert.match(stderr, /no NIC of yours runs at/);
});

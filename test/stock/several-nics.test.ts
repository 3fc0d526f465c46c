import assert from 'node:assert/strict';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { LIBMANA, manaSide } from '../mana/support.js';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { newNetwork } from '../support/places.js';
import { freshAddress, run, start, succeed, until, VERBWIRE } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { dissect } from '../support/tshark.js';
import { COMPILER, holdRocePort, scenario, TWO_AT_ONCE } from './support.js';

const fresh = (count) => Array.from({ length: count }, freshAddress);
const program = (...words) => scenario('several-devices', ...words);
const pidAt = async (address) => (await statOf({ address })).pid;
const LIST = ['sh', '-c', 'cd /sys/class/infiniband; for d in *; do echo $d $(cat $d/ports/1/gids/1); done'];

const TWO_INTERFACES = `ip link add one type veth peer name two
  ip address add 10.1.0.1/24 dev one; ip address add 10.2.0.1/24 dev two; ip link set one up; ip link set two up
  for peer in '10.1.0.9 dev one' '10.2.0.9 dev two' '10.2.0.7 dev two'; do ip neighbour add $peer lladdr 2:0:0:0:0:1; done`;

describe('several NICs in one run', { ...COMPILER, ...needs(NAMESPACES, 'tshark'), ...TWO_AT_ONCE }, () => {
  for (const [name, side, options] of [
    ['rxe', {}, {}],
    ['mlx5, in datagrams,', { adapter: 'mlx5', link: 'udp' }, {}],
    ['mana', manaSide(), LIBMANA],
  ]) {
    test(`three devices of ${name} connect to each other through one listener and one channel`, options, async () => {
      const address = fresh(3);
      await succeedOn({ ...side, address }, ...program('talk', ...address));
    });
  }

  test('each device has its own ports, and a wildcard takes them all', async () => {
    const address = fresh(2);
    await succeedOn({ address }, ...program('ports', ...address));
  });

  test('a packet between two devices passes the rules and the capture once, and nth counts across them', async () => {
    const [address, capture] = [fresh(2), join(scratchFolder(), 'both.pcapng')];
    const fault = ['drop,opcode=send,nth=2', 'delay=1ms,opcode=send,direction=in'];
    const { stderr } = await succeedOn({ address, capture, fault, explain: true }, ...program('talk', ...address));
    assert.match(stderr, new RegExp(`rxe1: a send packet from ${address[1]} to ${address[0]} is lost`));
    const sends = await dissect(capture, 'infiniband.bth.opcode == 4', 'ip.src');
    const passed = Number(/direction=in fired (\d+) times/.exec(stderr)[1]);
    assert.equal(sends.length, passed + 1);
    assert.deepEqual(new Set(sends.flat()), new Set(address));
    const readies = await dissect(capture, 'infiniband.cm.rtu.localcommid', 'ip.src');
    assert.deepEqual(readies.flat(), address);
  });

  test("the daemon's death fails every device", async () => {
    const address = fresh(2);
    const client = startOn({ address, adapter: 'mlx5' }, program('outlive_daemon'));
    await client.printed(/ready/);
    process.kill(await pidAt(address[1]), 'SIGKILL');
    assert.match((await client.succeeded()).stderr, /has died, so the devices have failed/);
  });

  test('devices come in the order typed, librdmacm picks by route, and auto follows the default route', async () => {
    const place = await newNetwork();
    const at = (...words) => run(place.wrap([...VERBWIRE, 'run', ...words.flat()]));
    assert.match((await at('--address', 'auto', 'true')).stderr, /No interface leads to other hosts/);
    await place.shell(TWO_INTERFACES);
    assert.match(
      (await at('--address', 'auto', 'true')).stderr,
      /no default route, so choose one of (one, two|two, one)/,
    );
    await place.shell(`ip route add default via 10.1.0.9 metric 20; ip route add default via 10.2.0.9 metric 10
      ip route add 10.9.0.0/16 via 10.1.0.9`);
    const nics = ['--address', '127.0.0.2', '--netdev', 'one', '--address', 'auto'];
    const { output } = await at(nics, program('routes', '10.2.0.7', '10.9.1.1', '10.3.0.1', '127.0.0.9', '10.1.0.1'));
    assert.equal(output, 'rxe2 10.2.0.1\nrxe1 10.1.0.1\nrxe2 10.2.0.1\nrxe0 127.0.0.2\nrxe1 10.1.0.1\n');
    await place.shell('ip route flush exact 0/0; ip address flush dev two');
    assert.match((await at('--address', 'auto', LIST)).output, /^rxe0 [0:]+ffff:0a01:0001\n$/);
  });

  test('wrong lists of NICs are refused', async () => {
    const [address] = fresh(1);
    for (const [words, error] of [
      [['run', '--address', '127.0.0.1', '--netdev', 'lo', 'true'], /127.0.0.1 is given twice/],
      [['run', '--netdev', 'none0', 'true'], /no such interface, only .*lo/],
      [['run', ...fresh(17).map((each) => `--address=${each}`), 'true'], /1 to 16 devices/],
      [['virtio', '--socket', 'unused', '--address', address, '--netdev', 'lo'], /one NIC/],
    ]) {
      const { code, stderr } = await run([...VERBWIRE, ...words]);
      assert.equal(code, 1);
      assert.match(stderr, error);
    }
  });

  test('a run joins a busy daemon and displaces an idle one, whose NIC goes again once it is unused', async () => {
    const [busy, idle] = fresh(2);
    const release = await holdNic({ address: busy });
    const pid = await pidAt(busy);
    await succeedOn({ address: idle }, 'true');
    const releaseBoth = await holdNic({ address: [idle, busy] });
    assert.equal(await pidAt(idle), pid);
    releaseBoth();
    await until('its end', async () => (await run([...VERBWIRE, 'stat', '--address', idle])).code === 1);
    (await holdRocePort(idle)).kill();
    assert.equal(await pidAt(busy), pid);
    release();
  });

  test('addresses that are in use on two daemons are refused', async () => {
    const address = fresh(2);
    const releases = await Promise.all(address.map((each) => holdNic({ address: each })));
    assert.match((await startOn({ address }, ['true']).ended).stderr, /are in use on two different daemons/);
    for (const release of releases) release();
  });

  test("stat, dump and doctor show the daemons' NICs and a program's, also while that only polls", async () => {
    const place = await newNetwork();
    const release = await holdNic({ address: ['127.0.0.3', '127.0.0.1'], place });
    const script = `import { CompletionBatch, open } from 'verbwire';
      import { writeSync } from 'node:fs';
      const device = await open({ address: '127.0.0.2' });
      const cq = device.createCq();
      writeSync(1, 'queue pair ' + device.createPd().createQp({ type: 'rc', cq }).endpoint.qpn + ' waits');
      for (const batch = new CompletionBatch(1); ; ) cq.poll(batch);`;
    const own = start(place.wrap([process.execPath, '--input-type=module', '-e', script]), { cwd: inProject('.') });
    const qpn = Number((await own.printed(/queue pair (\d+) waits/))[1]);
    const ask = async (...words) => JSON.parse((await succeed(place.wrap([...VERBWIRE, ...words, '--json']))).stdout);
    const [stat, dump, doctor] = await Promise.all([
      ask('stat'),
      ask('dump', '--address', '127.0.0.2'),
      ask('doctor', '--address', '127.0.0.3', '--netdev', 'lo'),
    ]);
    own.kill();
    release();
    for (const { nics } of [stat, doctor]) {
      const places = nics.map(({ address, runsIn }) => `${address} ${runsIn}`);
      assert.deepEqual(places, ['127.0.0.1 daemon', '127.0.0.2 program', '127.0.0.3 daemon']);
    }
    assert.equal(stat.address, '127.0.0.1');
    assert.deepEqual([stat.nics[1].pid, stat.nics[1].processes[0].queuePairs[0].qpn], [own.pid, qpn]);
    assert.deepEqual([dump.queuePairs[0].qpn, dump.queuePairs[0].sends.family], [qpn, 'rxe']);
    assert.match(doctor.checks.at(-1).detail, /opens rxe0, rxe1/);
  });
});

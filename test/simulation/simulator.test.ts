import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CompletionBatch, connect, listen, MULTICAST_QPN } from 'verbwire';
import { checkPattern, fillPattern, openPair, Simulator } from 'verbwire/testing';
import { succeed } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';
import { simulatedPair } from './support.js';

test('sleepers wake in the order of virtual time', async () => {
  using simulator = new Simulator();
  const woken = [];
  await Promise.all([86_400_000, 0, 2.5].map((ms) => simulator.sleep(ms).then(() => woken.push(simulator.now))));
  assert.deepEqual(woken, [0, 2.5, 86_400_000]);
});

test('time does not jump while the program has promises to settle', async () => {
  using scene = await simulatedPair('rc');
  const { simulator, a, b } = scene;
  const deadline = assert.rejects(simulator.sleep(1000), { code: 'ECANCELED' });
  for (let round = 0; round < 500; round++) await Promise.all([b.qp.receive(), a.qp.send()]);
  assert.ok(simulator.now < 20, `500 round trips took ${simulator.now} virtual ms`);
  simulator.close();
  await deadline;
});

test('a loop that only polls moves time too', async () => {
  using scene = await simulatedPair('rc', { nic: { faults: ['drop,nth=1'] }, connect: { timeout: 12 } });
  const { simulator, a, b } = scene;
  b.postReceive();
  a.qp.postSend({ opcode: 'send' });
  const batch = new CompletionBatch();
  while (a.sendCq.poll(batch) === 0);
  assert.deepEqual([batch.at(0).status, Math.floor(simulator.now)], ['success', 17]);
});

test('a short partition is outlived, a long one ends the connection, and neither touches the same side', async () => {
  using simulator = new Simulator();
  const [one, two, three] = [simulator.open(), simulator.open(), simulator.open()];
  const [across, within] = [
    await openPair('rc', { devices: [one, two] }),
    await openPair('rc', { devices: [two, three] }),
  ];
  const write = ({ a, b }) => a.qp.write(a.alloc(8), b.alloc(8).remote);

  simulator.partition([one]);
  const delayed = write(across).then(() => simulator.now);
  await write(within);
  await simulator.sleep(1000);
  simulator.heal();
  assert.ok((await delayed) > 1000);

  simulator.partition([one], [two, three]);
  await assert.rejects(write(across), { code: 'retry_exc_err' });
  await write(within);
});

test('fault rules keep virtual time', async () => {
  using simulator = new Simulator();
  const device = simulator.open({ faults: ['link-down, after=2s, for=500ms', 'Device-Fatal,after=5s'] });
  const seen = [];
  while (seen.length < 3) seen.push(`${(await device.nextEvent()).type} ${simulator.now}`);
  assert.deepEqual(seen, ['port_err 2000', 'port_active 2500', 'device_fatal 5000']);
});

test('multicast reaches the members on other NICs, but not across a partition', async () => {
  using simulator = new Simulator();
  const [sender, ...members] = await Promise.all(
    [0, 1, 2].map(async () => (await openPair('ud', { devices: Array(2).fill(simulator.open()), wait: 'event' })).a),
  );
  for (const member of members) {
    member.qp.attach('239.1.1.1');
    member.postReceive(member.alloc(40));
  }
  simulator.partition([members[1].device]);
  await sender.qp.send(undefined, { ah: sender.pd.createAddressHandle({ gid: '239.1.1.1' }), qpn: MULTICAST_QPN });
  await members[0].received();
  members[1].checkIdle();
});

test('listen and connect work on simulated devices under loss, and replay', async () => {
  const digestOf = async (seed) => {
    using simulator = new Simulator({ seed });
    const [server, client] = [simulator.open(), simulator.open({ faults: ['drop=10%'] })];
    const listener = await listen({ device: server, port: 7471 });
    const [near, far] = await Promise.all([
      connect({ device: client, host: server.address, port: 7471 }),
      listener.accept(),
    ]);
    const room = far.pd.alloc(50_000);
    await Promise.all([far.receive(room), near.send(fillPattern(near.pd.alloc(50_000)))]);
    checkPattern(room);
    return simulator.digest;
  };
  for (const seed of [1, 2, 3]) assert.equal(await digestOf(seed), await digestOf(seed));
});

test('in another process, a seed writes the same capture, byte for byte', async () => {
  const program = `
    import { fillPattern, openPair, Simulator } from 'verbwire/testing';
    const [capture, seed] = process.argv.slice(1);
    const simulator = new Simulator({ seed: Number(seed) });
    const devices = [simulator.open({ faults: ['drop=5%', 'reorder=5%', 'corrupt=2%'], capture }), simulator.open()];
    const { a, b } = await openPair('rc', { devices });
    const [local, { remote }] = [fillPattern(a.alloc(100_000)), b.alloc(100_000)];
    await Promise.all([a.qp.write(local, remote), a.qp.fetchAndAdd(remote, 1n), a.qp.read(local, remote)]);`;
  const captureOf = async (seed) => {
    const path = join(scratchFolder(), 'run.pcapng');
    await succeed([process.execPath, '--input-type=module', '-e', program, path, seed], { cwd: inProject('.') });
    return readFileSync(path);
  };
  const [first, again, other] = await Promise.all([7, 7, 8].map(captureOf));
  assert.ok(first.length > 200_000);
  assert.ok(first.equals(again));
  assert.ok(!first.equals(other));
});

test('256 NICs write to each other, all to all, under loss', async () => {
  const [count, bytes] = [256, 64];
  using simulator = new Simulator({ seed: 1 });
  const nodes = Array.from({ length: count }, (_, index) => {
    const device = simulator.open({ faults: ['drop=1%'] });
    const [pd, cq] = [device.createPd(), device.createCq({ size: count })];
    const qps = Array.from({ length: count }, () => pd.createQp({ type: 'rc', cq, maxSend: 1, maxReceive: 0 }));
    const inbox = pd.alloc(count * bytes, { access: ['local_write', 'remote_write'] });
    return { qps, inbox, message: fillPattern(pd.alloc(bytes), index) };
  });
  for (const [from, { qps }] of nodes.entries()) {
    for (const [to, qp] of qps.entries()) qp.connect(nodes[to].qps[from].endpoint);
  }
  const slot = (to, from) => nodes[to].inbox.slice(from * bytes, (from + 1) * bytes);
  await Promise.all(
    nodes.flatMap(({ qps, message }, from) => qps.map((qp, to) => qp.write(message, slot(to, from).remote))),
  );
  for (const to of nodes.keys()) for (const from of nodes.keys()) checkPattern(slot(to, from), from);
});

test('wrong input is refused with its cause, and takes no address', async () => {
  assert.throws(() => new Simulator({ seed: -1 }), /seed is -1/);
  using simulator = new Simulator();
  using stranger = new Simulator();
  assert.throws(() => simulator.open({ address: '10.0.0.1', faults: ['dorp=1%'] }), /did you mean drop/);
  const device = simulator.open({ address: '10.0.0.1' });
  assert.equal(simulator.open().address, '10.0.0.2');
  assert.throws(() => simulator.open({ address: '10.0.0.1' }), { code: 'EADDRINUSE' });
  assert.throws(() => simulator.open({ address: '224.0.0.1' }), /unicast/);
  assert.throws(() => simulator.open({ thread: 'worker' }), /no option "thread"/);
  assert.throws(() => simulator.partition(device), /array of this simulator's devices/);
  assert.throws(() => simulator.partition([stranger.open()]), /array of this simulator's devices/);
  assert.throws(() => simulator.partition([device], [device]), /in two groups/);
  await assert.rejects(simulator.sleep(Number.NaN), /not NaN/);
  simulator.close();
  assert.throws(() => simulator.open(), { code: 'EBADF' });
});

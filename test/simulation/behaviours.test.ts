// Corners of the verbs that have hurt real programs. Virtual time makes their timing exact.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CompletionBatch, GRH_BYTES } from 'verbwire';
import { checkPattern, fillPattern, openPair, Simulator } from 'verbwire/testing';
import { simulatedPair } from './support.js';

/** Two round trips, and the polls beside them. */
const SLACK_MS = 0.06;

test("a send that finds no receive waits for the responder's min_rnr_timer", async () => {
  for (const [minRnrTimer, milliseconds] of [
    [0, 655.36],
    [1, 0.01],
    [13, 0.96],
    [31, 491.52],
  ]) {
    using scene = await simulatedPair('rc', { connect: false });
    const { simulator, a } = scene;
    scene.pair.connect({ rnrRetry: 1, minRnrTimer: 20 }, { minRnrTimer });
    await assert.rejects(a.qp.send(), { code: 'rnr_retry_exc_err' });
    const excess = simulator.now - milliseconds;
    assert.ok(excess > 0 && excess < SLACK_MS, `code ${minRnrTimer} took ${simulator.now} virtual ms`);
  }
});

test('rnr_retry counts the retries, 0 allows none and 7 never gives up', async () => {
  for (const rnrRetry of [0, 1, 6]) {
    using scene = await simulatedPair('rc', { connect: { rnrRetry } });
    await assert.rejects(scene.a.qp.send(), { code: 'rnr_retry_exc_err' });
    assert.equal(scene.b.device.counters().send_rnr_err, rnrRetry + 1);
  }
  using scene = await simulatedPair('rc', { connect: { rnrRetry: 7, minRnrTimer: 0 } });
  const sent = scene.a.qp.send();
  await scene.simulator.sleep(600_000);
  assert.ok(scene.b.device.counters().send_rnr_err > 900);
  await Promise.all([scene.b.qp.receive(), sent]);
});

for (const loopback of [false, true]) {
  test(`with MTUs of 4096 and 1024, 512 bytes pass and 8 KiB do not, ${loopback ? 'within a NIC' : 'between NICs'}`, async () => {
    using scene = await simulatedPair('rc', { loopback, connect: false });
    const { a, b } = scene.pair.connect({ mtu: 4096 }, { mtu: 1024 });
    const [local, far] = [fillPattern(a.alloc(8192)), b.alloc(8192)];
    await a.qp.write(local.slice(0, 512), far.remote);
    checkPattern(far.slice(0, 512));
    await assert.rejects(a.qp.write(local, far.remote), { code: 'rem_inv_req_err', message: /MTU/i });
  });
}

test('a completion that lands between an empty poll and the arming is not stranded', async (t) => {
  using scene = await simulatedPair('rc');
  const { simulator, a, b } = scene;
  const { provider } = b.receiveCq;
  const arm = provider.arm.bind(provider);
  const late = t.mock.method(provider, 'arm', (solicitedOnly) => {
    a.qp.postSend({ opcode: 'send' });
    for (const batch = new CompletionBatch(); a.sendCq.poll(batch) === 0; );
    arm(solicitedOnly);
  });
  const first = await Promise.race([b.qp.receive(), simulator.sleep(1000)]);
  assert.deepEqual([first?.status, late.mock.callCount()], ['success', 1]);
});

test('the notices of several queues are kept apart, and unread ones do not hold up closing', async () => {
  using simulator = new Simulator();
  const devices = [simulator.open(), simulator.open()];
  const pairs = await Promise.all([0, 1, 2].map(() => openPair('rc', { devices })));
  const woken = [];
  const waits = pairs.map(({ b }, index) => b.receiveCq.wait().then(() => woken.push(index)));
  for (const { a, b } of [pairs[2], pairs[0]]) {
    b.postReceive();
    await a.qp.send();
  }
  assert.deepEqual(woken, [2, 0]);
  simulator.close();
  await assert.rejects(waits[1], { code: 'ECANCELED' });
});

test('a datagram lands at byte 40, behind an IPv4 header at byte 20 or an IPv6 one at byte 0', async () => {
  for (const [addresses, versionAt, version, sourceAt, source] of [
    [['10.1.2.3', '10.1.2.4'], 20, 4, 32, '0a010203'],
    [['fd00::3', '2001:db8::4'], 0, 6, 8, 'fd000000000000000000000000000003'],
  ]) {
    using simulator = new Simulator();
    const { a, b } = await openPair('ud', { devices: addresses.map((address) => simulator.open({ address })) });
    const room = b.alloc(GRH_BYTES + 100);
    const [{ length }] = await Promise.all([b.qp.receive(room), a.qp.send(fillPattern(a.alloc(100)), a.peer)]);
    assert.equal(length, 140);
    assert.equal(room.bytes[versionAt] >> 4, version);
    assert.equal(room.bytes.toString('hex', sourceAt, sourceAt + source.length / 2), source);
    checkPattern(room.slice(GRH_BYTES));
  }
});

test('a queue pair on an SRQ raises one qp_last_wqe_reached as it fails, and leaves the receives', async () => {
  using scene = await simulatedPair('rc', { srq: true });
  const { simulator, pair, a, b } = scene;
  const other = pair.sibling().connect();
  for (const id of [1, 2]) b.postReceive(undefined, id);
  await assert.rejects(a.qp.write(a.alloc(8), { address: 0n, rkey: 1 }), { code: 'rem_access_err' });
  b.qp.modify({ state: 'error' });
  await simulator.sleep(1000);
  const events = [0, 1, 2].map(() => b.device.pollEvent()?.type);
  assert.deepEqual(events, ['qp_access_err', 'qp_last_wqe_reached', undefined]);
  for (const id of [1, 2]) await Promise.all([other.a.qp.send(), other.b.received({ id })]);
});

test('of several GIDs, the default is one that can reach the peer', async () => {
  for (const addresses of [
    ['10.1.2.3', '192.0.2.9'],
    ['fd00::3', '2001:db8::4'],
  ]) {
    using simulator = new Simulator();
    const { a, b } = await openPair('rc', { devices: addresses.map((address) => simulator.open({ address })) });
    const { gids } = a.device;
    assert.match(gids[0], /^fe80:/);
    assert.equal(gids[a.qp.query().path.sourceGidIndex], addresses[0]);
    await Promise.all([b.qp.receive(), a.qp.send()]);
  }
});

test('a refused post names the limit and the request of the batch, and those before it go', async () => {
  using scene = await simulatedPair('rc', { maxSend: 7 });
  const { a, b } = scene;
  const { maxInline, maxSendSge, maxSend } = a.qp.capacity;
  const good = { opcode: 'write', local: a.alloc(1), remote: b.alloc(4096).remote };
  for (const [index, last, code, limit] of [
    [1, { ...good, local: new Uint8Array(maxInline + 1) }, 'EINVAL', `maxInline is ${maxInline}`],
    [2, { ...good, local: Array(maxSendSge + 1).fill(good.local) }, 'EINVAL', `maxSendSge is ${maxSendSge}`],
    [maxSend, good, 'ENOMEM', `maxSend is ${maxSend}`],
  ]) {
    const message = new RegExp(`^request ${index} of the batch: .*${limit}`);
    assert.throws(() => a.qp.postSend([...Array(index).fill(good), last]), { code, index, message });
    for (let count = 0; count < index; count++) await a.sent();
    a.checkIdle();
  }
});

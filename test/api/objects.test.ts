import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { inspect } from 'node:util';
import fc from 'fast-check';
import { GRH_BYTES, open, RemoteRange } from 'verbwire';
import { succeed } from '../support/processes.js';
import { ALL_RIGHTS, connectionPair, openFor, qpPair, script } from './support.js';

test('each open() gets a loopback address of its own, an active port and a GID table', async (t) => {
  const devices = await Promise.all(Array.from({ length: 20 }, () => openFor(t)));
  assert.equal(new Set(devices.map(({ address }) => address)).size, devices.length);
  const [{ address, port, gids }] = devices;
  assert.match(address, /^127\./);
  assert.deepEqual(port, { number: 1, state: 'active', mtu: 4096 });
  assert.match(gids[0], /^fe80:/);
  assert.deepEqual([gids[1], gids[2]], [address, undefined]);
  const spellings = [` ::FFFF:${address}`, gids[0].toUpperCase(), '127.0.0.0'];
  assert.deepEqual(
    spellings.map((gid) => devices[0].indexOfGid(gid)),
    [1, 0, -1],
  );
});

test('the default source GID is one that can reach the peer', async (t) => {
  const [a, b] = await qpPair(t);
  assert.equal(a.query().path.sourceGidIndex, 1);
  for (const [qp, peer] of [
    [a, b],
    [b, a],
  ]) {
    qp.modify({ state: 'reset' });
    qp.connect({ ...JSON.parse(JSON.stringify(peer.endpoint)), gid: peer.pd.device.gids[0] });
  }
  assert.equal(a.query().path.sourceGidIndex, 0);
  await Promise.all([b.receive(), a.send()]);
});

test('the connection manager agrees on a read depth of 16', async (t) => {
  const { client, server } = await connectionPair(t);
  for (const { qp } of [client, server]) {
    assert.deepEqual([qp.query().maxReadAtomic, qp.query().maxDestReadAtomic], [16, 16]);
  }
});

test('a datagram is answered through a handle made from its routing header', async (t) => {
  const [a, b] = await qpPair(t, { type: 'ud' });
  const [atA, atB] = [a.pd.alloc(100), b.pd.alloc(100)];
  assert.throws(() => b.pd.createReplyHandle(atB), { code: 'EINVAL', message: /routing header/ });
  const [asked, answered] = [b.receive(atB), a.receive(atA)];
  await a.send(Buffer.from('ping'), { ah: a.pd.createAddressHandle({ gid: b.pd.device.address }), qpn: b.qpn });
  const { length, sourceQpn } = await asked;
  assert.equal(atB.bytes.toString('utf8', GRH_BYTES, length), 'ping');
  await b.send(Buffer.from('pong'), { ah: b.pd.createReplyHandle(atB), qpn: sourceQpn });
  assert.equal(atA.bytes.toString('utf8', GRH_BYTES, (await answered).length), 'pong');
});

test('a small send goes inline, so its memory is free at once', async (t) => {
  const [a, b] = await qpPair(t);
  const [source, target] = [a.pd.register(Buffer.from('before')), b.pd.alloc(6)];
  a.postSend({ opcode: 'send', local: source });
  source.bytes.write('after!');
  source.close();
  await b.receive(target);
  assert.equal(String(target.bytes), 'before');
});

test('ids and addresses keep all 64 bits', async (t) => {
  const [a, b] = await qpPair(t);
  const word = fc.oneof(fc.bigUintN(64), fc.constantFrom(0n, 2n ** 53n + 1n, 2n ** 63n, 2n ** 64n - 1n));
  const property = fc.asyncProperty(word, word, word, async (sendId, receiveId, place) => {
    const address = place > 2n ** 64n - 100n ? 2n ** 64n - 100n : place;
    using source = a.pd.register(randomBytes(99), { address });
    using target = b.pd.alloc(100, { ...ALL_RIGHTS, address });
    const remote = RemoteRange.from(JSON.parse(JSON.stringify(RemoteRange.from(target.remote.toBytes()))));
    assert.deepEqual({ ...remote }, { address, rkey: target.rkey, length: 100 });
    b.postReceive({ id: receiveId });
    a.postSend({ opcode: 'write', id: sendId, local: source, remote, remoteOffset: 1, immediate: 0xffffffff });
    const [sent, received] = await Promise.all([a.sendCq.next(), b.receiveCq.next()]);
    assert.deepEqual([sent.check().id, received.id, received.immediate], [sendId, receiveId, 0xffffffff]);
    assert.deepEqual(target.bytes.subarray(1), source.bytes);
  });
  await fc.assert(property, { seed: 1 });
});

test('any buffer or view can be registered, and is not copied', async (t) => {
  const [a, b] = await qpPair(t);
  const whole = new ArrayBuffer(64);
  const kinds = [
    whole,
    new SharedArrayBuffer(8),
    new Float64Array(1),
    new DataView(whole, 16, 8),
    Buffer.from('a pooled'),
  ];
  for (const memory of kinds) {
    using region = b.pd.register(memory, ALL_RIGHTS);
    const data = randomBytes(8);
    await a.write(data, region.remote);
    assert.deepEqual(Buffer.from(memory.buffer ?? memory, memory.byteOffset ?? 0, 8), data);
  }
  const region = b.pd.register(new Uint8Array(whole, 8, 16));
  const views = [
    new Uint8Array(whole, 8, 16),
    new Uint8Array(whole, 9, 16),
    new Uint8Array(whole, 7, 1),
    Buffer.alloc(1),
  ];
  assert.deepEqual(
    views.map((view) => region.covers(view)),
    [true, false, false, false],
  );
});

for (const thread of ['caller', 'worker']) {
  test(`a buffer that is collected, transferred or shrunk crashes nothing, in the ${thread}'s thread`, async () => {
    const program = script(
      `
      const [here, there] = [await open({ thread: '${thread}' }), await open({ thread: '${thread}' })];
      const LENGTH = 40 << 20;
      const losses = {
        collected: () => {},
        transferred: (buffer) => structuredClone(buffer, { transfer: [buffer] }),
        shrunk: (buffer) => buffer.resize(0),
      };
      for (const [name, lose] of Object.entries(losses)) for (const side of [0, 1]) {
        const [a, b] = [here, there].map((device) => device.createPd().createQp({ type: 'rc', cq: device.createCq() }));
        a.connect(b.endpoint);
        b.connect(a.endpoint);
        try {
          let regions = [a, b].map(({ pd }) => pd.register(
            new ArrayBuffer(LENGTH, name === 'shrunk' ? { maxByteLength: LENGTH } : undefined),
            { access: ['local_write', 'remote_write'] },
          ));
          a.postSend({ opcode: 'write', local: regions[0], remote: regions[1].remote });
          lose(regions[side].bytes.buffer);
          regions = undefined;
          gc();
          await new Promise(setImmediate);
          gc();
          console.log(name, (await a.sendCq.next()).status);
        } catch (error) {
          console.log(name, error.code ?? error.name);
        }
      }`,
      '--expose-gc',
    );
    const { stdout } = await succeed(program);
    assert.match(stdout, /^(collected success\n){2}(transferred \w+\n){2}(shrunk \w+\n){2}$/);
    if (thread === 'caller') assert.match(stdout, /(\w+ loc_prot_err\n\w+ rem_access_err\n){2}/);
  });
}

test('objects close in any order, and the last one frees the address', async () => {
  const property = fc.asyncProperty(fc.shuffledSubarray([...Array(9).keys()], { minLength: 9 }), async (order) => {
    const device = await open();
    const [pd, cq] = [device.createPd(), device.createCq()];
    const [srq, region, window] = [pd.createSrq(), pd.alloc(8, { access: ['local_write', 'bind'] }), pd.createWindow()];
    const qp = pd.createQp({ type: 'rc', cq, srq });
    qp.connect(qp.endpoint);
    await qp.bind(window, region, ['remote_read']);
    const handle = pd.createAddressHandle({ gid: device.address });
    const objects = [device, pd, cq, srq, region, window, qp, handle, pd.createIndirectKey([region])];
    for (const index of order) {
      await assert.rejects(open({ address: device.address }), { code: 'EADDRINUSE' });
      objects[index].close();
      objects[index].close();
    }
    (await open({ address: device.address })).close();
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a queue pair goes on working after its parents are closed', async (t) => {
  const [a, b] = await qpPair(t);
  const { remote } = b.pd.alloc(8, ALL_RIGHTS);
  for (const { pd, sendCq } of [a, b]) for (const parent of [pd.device, pd, sendCq]) parent.close();
  assert.throws(() => a.pd.alloc(8), { code: 'EBADF', message: 'the protection domain is closed' });
  assert.deepEqual([await a.fetchAndAdd(remote, -1n), await a.fetchAndAdd(remote, 0n)], [0n, 2n ** 64n - 1n]);
});

test('using closes an object, and a device with all that it made, and settles their promises', async () => {
  let [region, pending] = [];
  {
    await using device = await open();
    const [pd, cq] = [device.createPd(), device.createCq()];
    {
      using inner = pd.alloc(8);
      region = inner;
    }
    assert.deepEqual([region.closed, pd.closed], [true, false]);
    pending = [pd.createQp({ type: 'rc', cq }).receive(), cq.wait(), cq.next(), device.nextEvent()];
  }
  await Promise.all(pending.map((promise) => assert.rejects(promise, { code: 'ECANCELED' })));
  assert.equal(region.pd.closed, true);
  assert.throws(() => region.pd.device.port, { code: 'EBADF' });
});

test('an object prints what its user knows of it, and none of the NIC', async (t) => {
  const { client, listener } = await connectionPair(t);
  const { qp, pd } = client;
  const region = pd.alloc(1 << 20);
  for (const object of [client, listener, qp, pd, pd.device, qp.sendCq, region, region.slice(1)]) {
    assert.doesNotMatch(inspect(object, { depth: 9 }), /provider|session|children/);
  }
  assert.match(inspect(qp), new RegExp(`^RcQp {.*qpn: ${qp.qpn},`, 's'));
});

test('indirect keys join and interleave parts of regions, for peers and for requests', async (t) => {
  for (const thread of ['caller', 'worker']) {
    const device = await openFor(t, { thread });
    const pd = device.createPd();
    const qp = pd.createQp({ type: 'rc', cq: device.createCq() });
    qp.connect(qp.endpoint);
    const [letters, digits, target] = [Buffer.from('abcdefgh'), Buffer.from('012345'), Buffer.alloc(9)].map((bytes) =>
      pd.register(bytes),
    );

    const list = pd.createIndirectKey([digits.slice(4), letters.slice(1, 3)], { access: ['remote_read'] });
    await qp.read(target.slice(0, 3), list.remote.slice(1));
    assert.equal(target.bytes.toString('utf8', 0, 3), '5bc');

    const parts = [{ local: letters.slice(0, 1), stride: 3 }, digits.slice(0, 2)];
    const interleaved = pd.createIndirectKey(parts, { ...ALL_RIGHTS, repeat: 3 });
    await Promise.all([qp.receive(target), qp.send(interleaved)]);
    assert.deepEqual([interleaved.length, String(target.bytes)], [9, 'a01d23g45']);

    assert.throws(() => pd.createIndirectKey(parts, { repeat: 4 }), { code: 'EINVAL', message: /leave the region/ });
    assert.throws(() => pd.createIndirectKey([]), { code: 'EINVAL', message: /number of elements is 0/ });
    await assert.rejects(qp.send(list, { inline: true }), { code: 'EINVAL', message: /cannot go inline/ });
    letters.close();
    await qp.write(Buffer.from('X..Y..Z..'), interleaved.remote);
    assert.deepEqual([String(letters.bytes), String(digits.bytes)], ['XbcYefZh', '......']);
    interleaved.close();
    await assert.rejects(qp.write(Buffer.alloc(1), interleaved.remote), { message: /names no registered memory/ });
  }
});

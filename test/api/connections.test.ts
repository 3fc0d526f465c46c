import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { ConnectionError, connect, listen, open, RemoteRange } from 'verbwire';
import { Simulator } from 'verbwire/testing';
import { freshAddress, inNamespace, start, succeed } from '../support/processes.js';
import { NAMESPACES, needs } from '../support/tools.js';
import { ALL_RIGHTS, connectionPair, openFor, script, textOf } from './support.js';

test('a connection sends, receives, reads, writes and does atomics, with no device named', async () => {
  const host = freshAddress();
  await using listener = await listen({ host: ` ${host} `, port: '7471' });
  assert.deepEqual(listener.address, { host, port: 7471 });
  await using client = await connect({ host, port: 7471 });
  await using server = await listener.accept();
  assert.deepEqual([client.peerAddress, client.address], [server.address, server.peerAddress]);

  using memory = server.pd.alloc(1 << 20, ALL_RIGHTS);
  const message = Buffer.alloc(64);
  const [{ length, immediate }] = await Promise.all([
    client.receive(message),
    server.send(memory.remote.toBytes(), { immediate: 7 }),
  ]);
  assert.deepEqual([length, immediate], [RemoteRange.BYTES, 7]);
  const remote = RemoteRange.from(message);

  const data = randomBytes(300_000);
  await client.write(data, remote.slice(8));
  assert.deepEqual(memory.bytes.subarray(8, 8 + data.length), data);
  using copy = client.pd.alloc(data.length);
  await client.read(copy, remote.slice(8));
  assert.deepEqual(copy.bytes, data);
  assert.equal(await client.fetchAndAdd(remote, 5n), 0n);
  assert.equal(await client.compareAndSwap(remote, 5n, 2n ** 64n - 1n), 5n);
  assert.equal(memory.bytes.readBigUInt64LE(), 2n ** 64n - 1n);
});

test('requests beyond the queues wait their turn, in order', async (t) => {
  const { client, server } = await connectionPair(t, { maxSend: 2, maxReceive: 3 });
  const numbers = Array.from({ length: 500 }, (_, index) => index);
  const sent = numbers.map((immediate) => client.send(Buffer.alloc(immediate), { immediate }));
  const received = await Promise.all(numbers.map(() => server.receive([Buffer.alloc(100), Buffer.alloc(400)])));
  await Promise.all(sent);
  assert.deepEqual(
    received.map(({ immediate, length }) => [immediate, length]),
    numbers.map((number) => [number, number]),
  );
});

test('a default device is shared, and gives its address back with its last user', async () => {
  const host = freshAddress();
  const [first, second] = await Promise.all([listen({ host, port: 1 }), listen({ host, port: 2 })]);
  await assert.rejects(listen({ host, port: 2 }), { code: 'EADDRINUSE', message: /port 2 is taken/ });
  const region = first.pd.alloc(8);
  first.close();
  second.close();
  await assert.rejects(open({ address: host }), { code: 'EADDRINUSE' });
  region.close();
  await assert.rejects(listen({ host, maxSend: 0 }), { code: 'EINVAL' });
  (await open({ address: host })).close();
});

test('private data arrives whole and padded, and more is refused', async () => {
  const [hello, welcome, sorry] = [randomBytes(56), randomBytes(196), randomBytes(148)];
  await using listener = await listen({
    async onRequest(request) {
      assert.throws(() => request.accept(Buffer.alloc(197)), { code: 'EINVAL', message: /197 bytes.*at most 196/ });
      assert.throws(() => request.reject(Buffer.alloc(149)), { code: 'EINVAL', message: /149 bytes.*at most 148/ });
      await new Promise(setImmediate);
      if (request.privateData.equals(hello)) request.accept(welcome);
      else if (textOf(request.privateData) === 'stranger') request.reject(sorry);
    },
  });
  const to = listener.address;
  await assert.rejects(connect({ ...to, privateData: 'stranger' }), (error) => {
    assert.ok(error instanceof ConnectionError);
    assert.deepEqual([error.code, error.privateData], ['ECONNREFUSED', sorry]);
    return true;
  });
  await using client = await connect({ ...to, privateData: hello });
  assert.deepEqual(client.privateData, welcome);
  assert.deepEqual((await listener.accept()).privateData, hello);
  await using plain = await connect({ ...to, privateData: 'é' });
  assert.deepEqual(plain.privateData, Buffer.alloc(196));
  assert.deepEqual((await listener.accept()).privateData, Buffer.concat([Buffer.from('é')], 56));
  await assert.rejects(connect({ ...to, privateData: Buffer.alloc(57) }), { code: 'EINVAL', message: /at most 56/ });
});

test('an error in onRequest rejects that peer and reaches accept, and the listener goes on', async () => {
  const onRequest = ({ privateData }) => JSON.parse(textOf(privateData));
  await using listener = await listen({ onRequest });
  await assert.rejects(connect({ ...listener.address, privateData: '{' }), { code: 'ECONNREFUSED' });
  await assert.rejects(listener.accept(), SyntaxError);
  await using _client = await connect({ ...listener.address, privateData: '{}' });
  assert.equal((await listener.accept()).closed, false);
});

test('an answer that comes after onRequest has returned is refused, not ignored', async () => {
  const requests = [];
  await using listener = await listen({ onRequest: (request) => requests.push(request) });
  await using _client = await connect(listener.address);
  assert.throws(() => requests[0].reject(), { code: 'EINVAL', message: /return a promise/ });
});

test('a full backlog rejects, unless some who wait have left', async () => {
  await using listener = await listen({ backlog: 1 });
  const first = await connect(listener.address);
  await assert.rejects(connect(listener.address), { code: 'ECONNREFUSED' });
  await first.disconnect();
  await using second = await connect(listener.address);
  assert.deepEqual((await listener.accept()).peerAddress, second.address);
});

test('a listener yields connections until it is closed, and they outlive it', async () => {
  const controller = new AbortController();
  const listener = await listen({ signal: controller.signal });
  const clients = await Promise.all([connect(listener.address), connect(listener.address)]);
  const servers = [];
  for await (const server of listener) if (servers.push(server) === 2) setImmediate(() => controller.abort());
  assert.equal(listener.closed, true);
  await assert.rejects(listener.accept(), { code: 'EBADF' });
  await Promise.all([...clients.map((client) => client.send()), ...servers.map((server) => server.receive())]);
  await Promise.all([...clients.map((client) => client.disconnect()), ...servers.map((server) => server.ended())]);
});

test('a failed attempt names its cause', async (t) => {
  const { address: host } = await openFor(t);
  await assert.rejects(connect({ host, port: 9 }), {
    code: 'ECONNREFUSED',
    message: /:9 .*nothing listens on that port/,
  });
  const nobody = { host: freshAddress(), port: 9 };
  await assert.rejects(connect({ ...nobody, timeout: 50 }), { name: 'ConnectionError', code: 'ETIMEDOUT' });
  await assert.rejects(connect({ ...nobody, signal: AbortSignal.abort() }), { name: 'AbortError' });
  const controller = new AbortController();
  setImmediate(() => controller.abort(new RangeError('enough')));
  await assert.rejects(connect({ ...nobody, signal: controller.signal }), RangeError);
  const fromIpv4 = connect({ host: '[::1]', port: 9, device: await openFor(t) });
  await assert.rejects(connect({ ...nobody, host: '224.0.0.1' }), { code: 'EINVAL' });
  await assert.rejects(fromIpv4, { name: 'ConnectionError' });
});

test('wrong options are refused with what is allowed', async (t) => {
  const [device, other] = [await openFor(t), await openFor(t)];
  const host = device.address;
  for (const [call, message] of [
    [() => connect(), /takes an object with host, port/],
    [() => connect({ host }), /port is undefined; it must be an integer from 1 to 65535/],
    [() => connect({ host: `${host}:1`, port: 1 }), /without a port/],
    [() => connect({ host, port: 1, Timeout: 1 }), /no option "Timeout"/],
    [() => connect({ host, port: 1, signal: true }), /AbortSignal/],
    [() => connect({ host, port: 1, device: 'mlx5_0' }), /from await open\(\)/],
    [() => connect({ host, port: 1, device, pd: other.createPd() }), /another device/],
    [() => connect({ host, port: 1, privateData: 5 }), /bytes or a string/],
    [() => connect({ host, port: 1, maxSend: 1e9 }), /maxSend is 1000000000/],
    [() => listen({ device, port: 65_536 }), /from 0 to 65535/],
    [() => listen({ device, onRequest: 1 }), /must be a function/],
    [() => listen({ host: '0.0.0.0' }), /needs a device; a NIC has one unicast address/],
  ]) {
    await assert.rejects(call, { name: 'VerbsError', code: 'EINVAL', message });
  }
  await assert.rejects(listen({ device, host: other.address }), { code: 'EADDRNOTAVAIL' });
});

test('wrong arguments of a connection and its objects are refused with what is allowed', async (t) => {
  const { client } = await connectionPair(t);
  for (const [call, message] of [
    [() => client.send('text'), /must be a Buffer/],
    [() => client.receive([new ArrayBuffer(8)]), /must be a Buffer/],
    [() => client.pd.createReplyHandle({ bytes: 40 }), /routing header/],
    [() => client.qp.modify({ access: 0 }), /must be an array/],
    [() => client.qp.modify({ path: null }), /a path takes an object/],
  ]) {
    await assert.rejects(async () => call(), { name: 'VerbsError', code: 'EINVAL', message });
  }
  assert.equal(client.closed, false);
});

test('host names, the default host, IPv6 and missing routes', needs(NAMESPACES), async () => {
  const { stdout } = await succeed(
    inNamespace(
      ...script(`
        for (const host of [undefined, 'LocalHost', '[::1]']) {
          const listener = await listen({ host, port: 7471 });
          const client = await connect({ host, port: 7471 });
          console.log(client.peerAddress.host);
          await client.disconnect();
          listener.close();
        }
        for (const host of ['no-such-host.invalid', '192.0.2.1']) {
          await connect({ host, port: 1 }).catch((error) => console.log(error.code));
        }`),
    ),
  );
  assert.equal(stdout, '127.0.0.1\n127.0.0.1\n::1\nENOTFOUND\nENETUNREACH\n');
});

test('a stale key fails its request, and the others say why the connection ended', async (t) => {
  const { client, server } = await connectionPair(t);
  const region = server.pd.alloc(64, ALL_RIGHTS);
  const { remote } = region;
  region.close();
  const ended = { name: 'ConnectionError', code: 'ECONNABORTED', message: /rem_access_err/ };
  await Promise.all([
    assert.rejects(client.receive(), ended),
    assert.rejects(client.read(Buffer.alloc(64), remote), { name: 'CompletionError', code: 'rem_access_err' }),
    assert.rejects(client.write(Buffer.alloc(64), remote), ended),
    assert.rejects(client.ended(), ended),
    assert.rejects(server.receive(), { name: 'ConnectionError' }),
  ]);
  await assert.rejects(client.send(), ended);
});

test('a refused request leaves the connection as it was', async (t) => {
  const { client, server } = await connectionPair(t);
  const { remote } = server.pd.alloc(8, ALL_RIGHTS);
  await assert.rejects(client.write(Buffer.alloc(99), remote), { code: 'EINVAL', message: /go past the remote range/ });
  await assert.rejects(client.send('text'), { code: 'EINVAL' });
  assert.equal(await client.fetchAndAdd(remote, 1n), 0n);
});

test('closing settles every pending promise, on both sides', async (t) => {
  const { client, server, listener } = await connectionPair(t, { maxSend: 1, maxReceive: 1 });
  const many = (call) => Array.from({ length: 20_000 }, call);
  const cancelled = [...many(() => client.send()), client.receive(), client.receive(), listener.accept()];
  const outcomes = Promise.allSettled(cancelled);
  const ends = [client.ended(), server.ended()];
  client.close();
  listener.close();
  assert.deepEqual(new Set((await outcomes).map(({ reason }) => reason?.code)), new Set(['ECANCELED']));
  await Promise.all(ends);
  await assert.rejects(server.receive(), { code: 'ECONNRESET', message: /has disconnected/ });
});

test('closing the device ends its listeners, attempts and connections', async (t) => {
  const { client, server, listener } = await connectionPair(t);
  const { device } = server.pd;
  const pending = [server.receive(), listener.accept(), connect({ host: freshAddress(), port: 1, device })];
  await new Promise(setImmediate);
  device.closeAll();
  await Promise.all(pending.map((promise) => assert.rejects(promise, { code: 'ECANCELED' })));
  await client.ended();
});

test('disconnect lets the requests in flight finish', async (t) => {
  const { client, server } = await connectionPair(t, { maxSend: 2 });
  const target = server.pd.alloc(1 << 22, ALL_RIGHTS);
  const data = randomBytes(target.length);
  const writes = Array.from({ length: 4 }, (_, quarter) =>
    client.write(data.subarray(quarter << 20, (quarter + 1) << 20), target.remote.slice(quarter << 20)),
  );
  await Promise.all([client.disconnect(), ...writes, server.ended()]);
  assert.ok(target.bytes.equals(data));
});

test('a message that arrived counts as sent, though its acknowledgement was lost and the peer has left', async (t) => {
  const listener = await listen({ device: await openFor(t, { faults: ['drop,opcode=ack,direction=out,nth=1'] }) });
  const client = await connect({ ...listener.address, device: await openFor(t), ackTimeout: 200 });
  const server = await listener.accept();
  await Promise.all([server.receive().then(() => server.disconnect()), client.send()]);
});

test('a device that refuses a step fails that one attempt, and nothing is left behind', async (t) => {
  const failing = (verb) => openFor(t, { faults: [`fail,verb=${verb},nth=1`] });
  const attempt = async (device, listenerDevice, code) => {
    const listener = await listen({ device: listenerDevice });
    await assert.rejects(connect({ ...listener.address, device }), { code });
    await (await connect({ ...listener.address, device })).disconnect();
    listener.close();
    for (const side of [device, listenerDevice]) assert.deepEqual(side.openDescendants(), ['protection domain']);
  };
  for (const verb of ['create_id', 'create_cq', 'create_qp', 'modify_qp', 'resolve_addr', 'connect']) {
    await attempt(await failing(`${verb},errno=ENOMEM`), await openFor(t), 'ENOMEM');
  }
  for (const verb of ['create_cq', 'create_qp', 'modify_qp', 'accept']) {
    await attempt(await openFor(t), await failing(verb), 'ECONNREFUSED');
  }
});

test('a device that fails ends its connections and streams', async () => {
  // On virtual time, the connections are surely made before the fault.
  using simulator = new Simulator();
  const listener = await listen({ device: simulator.open() });
  const device = simulator.open({ faults: ['device-fatal,after=1s'] });
  const [first, second] = await Promise.all([1, 2].map(() => connect({ ...listener.address, device })));
  const failure = { name: 'ConnectionError', code: 'ECONNABORTED' };
  await Promise.all([assert.rejects(first.receive(), failure), assert.rejects(second.stream().toArray(), failure)]);
});

test('a peer that is killed is noticed, also by a side that only waits', async () => {
  const host = freshAddress();
  const peer = start(script(`await listen({ host: '${host}', port: 1 }); console.log('ready');`));
  await peer.printed(/ready/);
  const waiting = await connect({ host, port: 1, keepAlive: 20, ackTimeout: 100 });
  const sending = await connect({ host, port: 1, keepAlive: 0, ackTimeout: 100 });
  const received = assert.rejects(waiting.receive(), { code: 'ETIMEDOUT', message: /does not answer/ });
  peer.kill();
  await peer.ended;
  await Promise.all([received, assert.rejects(sending.send(), { code: 'retry_exc_err' })]);
  assert.deepEqual([waiting.closed, sending.closed], [true, true]);
});

test('a program that exits tells its peers', async () => {
  await using listener = await listen({ keepAlive: 0 });
  await succeed(script(`await connect(${JSON.stringify(listener.address)});`));
  await (await listener.accept()).ended();
});

test('1,000 connections at once, between two processes', async () => {
  const host = freshAddress();
  const peer = start(
    script(`
      const listener = await listen({ host: '${host}', port: 1 });
      console.log('ready');
      const served = [];
      for await (const connection of listener) {
        const stream = connection.stream();
        stream.pipe(stream);
        if (served.push(connection.ended()) === 1000) break;
      }
      listener.close();
      await Promise.all(served);`),
  );
  await peer.printed(/ready/);
  const connections = await Promise.all(
    Array.from({ length: 1000 }, () => connect({ host, port: 1, timeout: 60_000 })),
  );
  const messages = connections.map(() => randomBytes(3000));
  const echoes = connections.map(async (connection, index) =>
    Buffer.concat(await connection.stream().end(messages[index]).toArray()),
  );
  assert.deepEqual(await Promise.all(echoes), messages);
  await peer.succeeded();
});

/** Connections with stock programs, between hosts, on every provider, and over a bad network. */
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { connect, listen, RemoteRange } from 'verbwire';
import { startOn } from '../support/nic.js';
import { onCm } from '../support/pairs.js';
import { newHosts } from '../support/places.js';
import { freshAddress, freshPort, start, succeed } from '../support/processes.js';
import { NAMESPACES, needs } from '../support/tools.js';
import { ALL_RIGHTS, example, openFor, script } from './support.js';

test('a TypeScript client talks to stock rdma_server', needs('rdma_server'), async () => {
  const [host, port] = [freshAddress(), freshPort()];
  const server = startOn({ address: host }, ['rdma_server', '-p', port]);
  await onCm(server, port, { address: host });
  await using peer = await connect({ host, port });
  const reply = Buffer.alloc(64, 0xff);
  const [{ length }] = await Promise.all([peer.receive(reply), peer.send(Buffer.alloc(16, 1))]);
  assert.deepEqual(reply.subarray(0, length), Buffer.alloc(16));
  await peer.ended();
  assert.match((await server.succeeded()).stdout, /rdma_server: end 0/);
});

test('stock rdma_client talks to a TypeScript server', needs('rdma_client'), async () => {
  await using listener = await listen();
  const { host, port } = listener.address;
  const client = startOn({ address: freshAddress() }, ['rdma_client', '-s', host, '-p', port]);
  await using peer = await listener.accept();
  const message = Buffer.alloc(64);
  assert.equal((await peer.receive(message)).length, 16);
  await peer.send(message.subarray(0, 16));
  await peer.ended();
  assert.match((await client.succeeded()).stdout, /rdma_client: end 0/);
});

test('a TypeScript server reads and writes the memory of stock rping, which checks it', needs('rping'), async () => {
  await using listener = await listen();
  const { host, port } = listener.address;
  const client = startOn({ address: freshAddress() }, ['rping', '-c', '-a', host, '-p', port, '-V', '-C', 3]);
  await using peer = await listener.accept();
  const [message, data] = [Buffer.alloc(16), Buffer.alloc(64)];
  for (let step = 0; step < 6; step++) {
    await peer.receive(message);
    const remote = { address: message.readBigUInt64BE(0), rkey: message.readUInt32BE(8) };
    await (step % 2 === 0 ? peer.read(data, remote) : peer.write(data, remote));
    assert.match(data.toString(), new RegExp(`^rdma-ping-${step >> 1}: `));
    await peer.send(Buffer.alloc(16));
  }
  await client.succeeded();
});

test('the pingpong example completes the exchange with stock ibv_rc_pingpong', needs('ibv_rc_pingpong'), async () => {
  const [address, port] = [freshAddress(), freshPort()];
  const server = startOn({ address }, ['ibv_rc_pingpong', '-g', 1, '-e', '-n', 100, '-p', port]);
  await server.listensOnTcp(port);
  assert.match((await succeed(example('pingpong', address, port, 100))).stdout, /^100 round trips/);
  assert.match((await server.succeeded()).stdout, /100 iters in/);
});

test('two hosts connect with no device named, over IPv4 and IPv6', needs(NAMESPACES, 'ip'), async () => {
  const [here, there] = await newHosts(2, 1500);
  for (const name of ['address', 'address6']) {
    const to = JSON.stringify({ host: there[name], port: 7471 });
    const server = start(
      there.place.wrap(
        script(`
          const listener = await listen(${to});
          console.log('listening');
          const connection = await listener.accept();
          listener.close();
          connection.stream().end(connection.peerAddress.host.repeat(1000)).resume();`),
      ),
    );
    await server.printed(/listening/);
    const client = await succeed(
      here.place.wrap(script(`(await connect(${to})).stream().end().pipe(process.stdout);`)),
    );
    assert.equal(client.stdout, here[name].repeat(1000));
    await server.succeeded();
  }
});

async function exercise(listenerDevice, clientDevice, options = {}) {
  const onRequest = (request) => request.accept(memory.remote.toBytes());
  await using listener = await listen({ device: listenerDevice, onRequest, ...options });
  using memory = listener.pd.alloc(100_000, { access: ALL_RIGHTS.access.slice(0, 3) });
  await using client = await connect({ ...listener.address, device: clientDevice, ...options });
  await using server = await listener.accept();
  const [data, copy] = [randomBytes(memory.length), Buffer.alloc(memory.length)];
  await client.write(data, RemoteRange.from(client.privateData));
  await client.read(copy, RemoteRange.from(client.privateData));
  assert.ok(copy.equals(data));
  assert.equal((await Promise.all([server.receive(copy), client.send(Buffer.from('abc'))]))[0].length, 3);
  const large = randomBytes(2_000_000);
  server.stream().pipe(server.stream());
  assert.ok((await buffer(client.stream().end(large))).equals(large));
}

for (const options of [{ thread: 'worker' }, { provider: 'mana' }, { strict: true }]) {
  test(`connections work on a device opened with ${JSON.stringify(options)}`, async (t) => {
    const [device, plain] = [await openFor(t, options), await openFor(t)];
    await exercise(device, plain);
    await exercise(plain, device);
    await exercise(device, device);
  });
}

test('connections work where packets are lost, doubled and reordered', async (t) => {
  const faults = ['drop=3%', 'duplicate=3%', 'reorder=3%'];
  await exercise(await openFor(t, { faults, seed: 1 }), await openFor(t, { faults, seed: 2 }), { ackTimeout: 30 });
});

test('connections work on the system provider', needs('rdma_client'), async () => {
  const host = freshAddress();
  const program = script(`
    const device = await open({ provider: 'system' });
    const listener = await listen({ device, port: 7471 });
    console.log('ready');
    const echo = (await listener.accept()).stream();
    listener.close();
    echo.pipe(echo);`);
  const server = startOn({ address: host }, program);
  await server.printed(/ready/);
  const data = randomBytes(2_000_000);
  assert.ok((await buffer((await connect({ host, port: 7471 })).stream().end(data))).equals(data));
  await server.succeeded();
});

test("under `verbwire run`, a TypeScript server listens on the run's NIC", needs('rdma_client'), async () => {
  const [address, port] = [freshAddress(), freshPort()];
  const source = `import { listen } from 'verbwire';
    const listener = await listen({ host: '${address}', port: ${port} });
    console.log('listening');
    const peer = await listener.accept();
    const message = Buffer.alloc(16);
    await peer.receive(message);
    await peer.send(message);
    await peer.ended();
    await peer.close();
    await listener.close();`;
  const server = startOn({ address }, [process.execPath, '--input-type=module', '-e', source]);
  await server.printed(/listening/);
  const client = await startOn({ address }, ['rdma_client', '-s', address, '-p', port]).succeeded();
  assert.match(client.stdout, /rdma_client: end 0/);
  await server.succeeded();
});

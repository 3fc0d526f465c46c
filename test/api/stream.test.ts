import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Agent, createServer, request } from 'node:http';
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { finished, pipeline } from 'node:stream/promises';
import { test } from 'node:test';
import fc from 'fast-check';
import { connect, listen } from 'verbwire';
import { freshAddress, start, succeed, until } from '../support/processes.js';
import { connectionPair, openFor, script } from './support.js';

async function streamPair(t) {
  const { client, server } = await connectionPair(t);
  return [client.stream(), server.stream()];
}

/** Iterating over a stream destroys it at its end, which would cut a half-open one off. */
async function readAll(stream) {
  const chunks = [];
  await once(
    stream.on('data', (chunk) => chunks.push(chunk)),
    'end',
  );
  return Buffer.concat(chunks);
}

test('chunks of any sizes come back as they went', async (t) => {
  const { listener } = await connectionPair(t);
  const noise = randomBytes(700_000);
  const size = fc.oneof(fc.nat(100), fc.integer({ min: 65_535, max: 65_537 }), fc.nat(noise.length));
  const property = fc.asyncProperty(fc.array(size, { maxLength: 30 }), async (sizes) => {
    const near = (await connect(listener.address)).stream();
    const far = (await listener.accept()).stream();
    const chunks = sizes.map((length) => noise.subarray(noise.length - length));
    const [echo] = await Promise.all([pipeline(Readable.from(chunks), near, buffer), pipeline(far, far)]);
    assert.ok(echo.equals(Buffer.concat(chunks)));
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

test('one direction goes on after the other has ended, and then the connection closes', async (t) => {
  const { client, server } = await connectionPair(t);
  const [near, far] = [client.stream(), server.stream()];
  assert.equal(client.stream(), near);
  await assert.rejects(client.send(), { code: 'EINVAL', message: /with its stream/ });
  near.end('question');
  assert.equal(String(await readAll(far)), 'question');
  far.end('answer');
  assert.equal(await text(near), 'answer');
  await Promise.all([client.ended(), server.ended(), finished(far)]);
});

test('a reader that stands still stops the writer, and loses nothing when that has left', async (t) => {
  const [near, far] = await streamPair(t);
  const data = randomBytes(4 << 20);
  let isWritten = false;
  near.write(data, () => {
    isWritten = true;
  });
  await until('the window has filled', () => far.readableLength >= 8 << 16);
  far.write('round trip');
  await once(near, 'data');
  assert.deepEqual([isWritten, far.readableLength], [false, 8 << 16]);
  const closed = once(near, 'close');
  near.end(() => near.destroy());
  const start = await until('nearly all has been read', () => far.read(data.length - 1000));
  await closed;
  assert.ok(Buffer.concat([start, await readAll(far)]).equals(data));
});

test('a stream that is cut off is an error, not an end', async (t) => {
  for (const cut of [
    (stream) => stream.write('half', () => stream.destroy(new Error('the source failed'))),
    (stream) => stream.write(Buffer.alloc(8 << 20)) || stream.destroy(),
  ]) {
    const [near, far] = await streamPair(t);
    cut(near.on('error', () => {}));
    await assert.rejects(text(far), { name: 'ConnectionError', code: 'ECONNRESET' });
  }
});

test('leaving with nothing unsent ends the stream, as it does a socket', async (t) => {
  for (const leave of [(client) => client.stream().destroy(), (client) => client.disconnect()]) {
    const { client, server } = await connectionPair(t);
    client.stream().write('all');
    leave(client);
    assert.equal(await text(server.stream()), 'all');
  }
});

test('leaving after the peer has left closes the stream too, once it has been read', async (t) => {
  for (const leave of ['close', 'disconnect']) {
    const { client, server } = await connectionPair(t);
    const far = server.stream();
    client.stream().end('all').destroySoon();
    await server.ended();
    await server[leave]();
    assert.equal(String(await readAll(far)), 'all');
    await until('the stream has closed', () => far.closed);
  }
});

test('a program that has read a stream to its end exits by itself, and so does the writer', async () => {
  const host = freshAddress();
  const reader = start(
    script(`
      const listener = await listen({ host: '${host}', port: 1 });
      (await listener.accept()).stream().pipe(process.stdout);
      listener.close();`),
  );
  await succeed(script(`(await connect({ host: '${host}', port: 1 })).stream().end('all');`));
  assert.equal((await reader.succeeded()).stdout, 'all');
});

test('writing to a peer that has ended and left is an error', async (t) => {
  const [near, far] = await streamPair(t);
  near.end(() => near.destroy());
  await assert.rejects(pipeline(Readable.from([Buffer.alloc(8 << 20)]), far), { code: 'ECONNRESET' });
});

test('the stream of a connection that has ended reports that as an event', async (t) => {
  const { client, server } = await connectionPair(t);
  await client.disconnect();
  await assert.rejects(finished(server.stream()), { code: 'ECONNRESET' });
});

test('a peer that breaks the protocol loses its connection, and nothing else', async (t) => {
  const { client, server, listener } = await connectionPair(t);
  const [near, far] = [client.stream(), server.stream()];
  const header = (kind, credits = 0) => ({ immediate: 0x76010000 + (kind << 8) + credits });
  const data = [Buffer.alloc(65_536), header(0)];
  for (const [message, ...sends] of [
    [/no part of a stream/, [Buffer.from('GET /')]],
    [/no part of a stream/, [undefined, header(9)]],
    [/more than 65536 bytes/, [Buffer.alloc(65_537), header(0)]],
    [/data without credit/, ...Array(9).fill(data)],
    [/more credits/, [undefined, header(1, 1)]],
    [/more after its end/, data, [undefined, header(2)], data],
    [/an end that was not sent/, [undefined, header(3)]],
  ]) {
    const rogue = await connect(listener.address);
    const victim = (await listener.accept()).stream();
    const sent = Promise.allSettled(sends.map((send) => rogue.send(...send)));
    await assert.rejects(finished(victim), { code: 'EPROTO', message });
    await Promise.allSettled([sent, rogue.ended()]);
  }
  far.pipe(far);
  assert.equal(await text(near.end('still here')), 'still here');
});

test('the completion of a batch ends a stream with an error that does not blame the peer', async (t) => {
  const { client } = await connectionPair(t);
  const stream = client.stream();
  client.qp.postSend({ opcode: 'write', remote: { address: 0n, rkey: 0 } });
  await assert.rejects(finished(stream), { code: 'EINVAL', message: /postSend/ });
});

/** The address of an HTTP server that closes with the test. */
async function serveHttp(t, onRequest) {
  const listener = await listen({ device: await openFor(t) });
  const server = createServer(onRequest);
  (async () => {
    for await (const connection of listener) server.emit('connection', connection.stream());
  })();
  return listener.address;
}

function httpAgent(options) {
  const agent = new Agent(options);
  agent.createConnection = ({ host, port }, done) => {
    connect({ host, port }).then((connection) => done(null, connection.stream()), done);
  };
  return agent;
}

test('node:http runs over streams, with and without keep-alive', async (t) => {
  const address = await serveHttp(t, (incoming, response) => {
    response.setHeader('port', incoming.socket.remotePort);
    incoming.pipe(response);
  });
  for (const keepAlive of [true, false]) {
    const agent = httpAgent({ keepAlive, timeout: 60_000 });
    const ports = new Set();
    for (const body of [randomBytes(10), randomBytes(3_000_000), Buffer.alloc(0)]) {
      const outgoing = request({ ...address, agent, method: 'POST' }).end(body);
      const [response] = await once(outgoing, 'response');
      assert.ok((await buffer(response)).equals(body));
      ports.add(response.headers.port);
    }
    assert.equal(ports.size, keepAlive ? 1 : 3);
    agent.destroy();
  }
});

test('an HTTP agent drops an idle connection that the server has closed', async (t) => {
  const served = [];
  const address = await serveHttp(t, (incoming, response) => {
    served.push(incoming.socket);
    response.end('answer');
  });
  const agent = httpAgent({ keepAlive: true });
  const pooled = () => Object.values(agent.freeSockets).flat().length;
  for (let round = 0; round < 2; round++) {
    const [response] = await once(request({ ...address, agent }).end(), 'response');
    assert.equal(await text(response), 'answer');
    await until('the connection is in the pool', () => pooled() === 1);
    served[round].destroy();
    await until('it has left the pool', () => pooled() === 0);
  }
});

test('an HTTP server closes after its last response, though the client stays half-open', async (t) => {
  const client = await connect(await serveHttp(t, (_, response) => response.end('answer')));
  client.stream().write('GET / HTTP/1.0\r\n\r\n');
  assert.match(String(await readAll(client.stream())), /answer$/);
  await until('the server has left', () => client.closed);
});

test('an idle stream times out, and one that is unreferenced lets the process end', async () => {
  const { stdout } = await succeed(
    script(`
      const listener = await listen();
      const stream = (await connect(listener.address)).stream();
      await listener.accept();
      listener.close();
      stream.setTimeout(10, () => console.log('idle', stream.unref().timeout));`),
  );
  assert.equal(stdout, 'idle 10\n');
});

test('4 GiB reach a slow reader intact, in flat memory', async () => {
  const host = freshAddress();
  const common = `
    import { createCipheriv } from 'node:crypto';
    import { pipeline } from 'node:stream/promises';
    import { setTimeout as sleep } from 'node:timers/promises';
    // Its length is a prime, so that a chunk in the wrong place shows.
    const block = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(1_000_003));
    process.on('exit', () => console.log('peak', process.resourceUsage().maxRSS));`;
  const reader = start(
    script(`${common}
      const listener = await listen({ host: '${host}', port: 1 });
      console.log('ready');
      const connection = await listener.accept();
      listener.close();
      const twice = Buffer.concat([block, block]);
      let [total, pauseAt] = [0, 0];
      for await (const chunk of connection.stream()) {
        const at = total % block.length;
        if (!chunk.equals(twice.subarray(at, at + chunk.length))) throw new Error('wrong bytes near ' + total);
        total += chunk.length;
        if (total < pauseAt) continue;
        pauseAt += 2 ** 25;
        await sleep(10);
      }
      console.log('total', total);`),
    { seconds: 300 },
  );
  await reader.printed(/ready/);
  const writer = await succeed(
    script(`${common}
      function* blocks() {
        for (let left = 2 ** 32; left > 0; left -= block.length) yield block.subarray(0, left);
      }
      await pipeline(blocks, (await connect({ host: '${host}', port: 1 })).stream());`),
    { seconds: 300 },
  );
  assert.match((await reader.succeeded()).stdout, /total 4294967296\n/);
  for (const { stdout } of [reader, writer]) assert.ok(Number(/peak (\d+)/.exec(stdout)[1]) < 200_000, stdout);
});

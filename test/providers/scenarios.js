// What every provider whose device runs outside the program's thread must do.
// usage: node --expose-gc scenarios.js OPTIONS-OF-OPEN SCENARIO...
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { CompletionBatch, connect, listen, open } from 'verbwire';

const VERBWIRE = fileURLToPath(new URL('../../bin/verbwire.js', import.meta.url));

const [options, ...names] = process.argv.slice(2);
const here = await open(JSON.parse(options));
const there = await open(JSON.parse(options));
const access = ['local_write', 'remote_write', 'remote_read', 'remote_atomic'];

function connectedPair(capacity = {}) {
  const [client, server] = [here, there].map((device) =>
    device.createPd().createQp({ type: 'rc', cq: device.createCq({ size: 4096 }), ...capacity }),
  );
  client.connect(server.endpoint);
  server.connect(client.endpoint);
  return { client, server };
}

async function collect() {
  for (let round = 0; round < 3; round++) {
    gc();
    await sleep(1);
  }
}

/** Memory that was freed would be unmapped, or handed out again to the bystanders. */
async function checkStillServed(client, remote) {
  await collect();
  const bystanders = Array.from({ length: 4 }, () => Buffer.alloc(remote.length));
  const local = client.pd.alloc(remote.length);
  await client.read(local, remote);
  assert.ok(local.bytes.equals(Buffer.alloc(remote.length, 7)));
  await client.write(local, remote);
  assert.ok(bystanders.every((bytes) => !bytes.includes(7)));
}

const scenarios = {
  async 'busy thread'() {
    const { client, server } = connectedPair();
    const memory = server.pd.register(new SharedArrayBuffer(8), { access });
    client.postSend({ opcode: 'write', local: Buffer.of(1), remote: memory.remote });
    while (Atomics.load(memory.bytes, 0) === 0);
    assert.equal((await client.sendCq.next()).status, 'success');
  },

  async 'collected buffer'() {
    const { client, server } = connectedPair();
    await checkStillServed(client, server.pd.register(Buffer.alloc(1 << 20, 7), { access }).remote);
  },

  async 'transferred buffer'() {
    const { client, server } = connectedPair();
    const { buffer } = Buffer.alloc(1 << 20, 7);
    const region = server.pd.register(buffer, { access });
    structuredClone(buffer, { transfer: [buffer] });
    await checkStillServed(client, region.remote);
    await assert.rejects(server.receive(region), { code: 'EFAULT' });
    region.close();
  },

  'resizable buffer'() {
    const buffer = new ArrayBuffer(4096, { maxByteLength: 8192 });
    assert.throws(() => here.createPd().register(buffer), { code: 'EINVAL', message: /resizable/ });
  },

  /** No send completes until there are receives, so the queue is full when the device says so. */
  async 'full queue'() {
    const { client, server } = connectedPair({ maxSend: 100, maxReceive: 300 });
    const { maxSend } = client.capacity;
    const memory = server.pd.alloc(256);
    const sends = Array.from({ length: 256 }, (_, id) => ({
      opcode: 'send',
      id,
      local: Buffer.of(id),
      signaled: id % 10 === 0,
    }));
    for (let round = 0; round < 3; round++) {
      let posted;
      assert.throws(
        () => client.postSend(sends),
        ({ code, index }) => {
          posted = index;
          return code === 'ENOMEM';
        },
      );
      assert.ok(posted >= maxSend);
      await Promise.all(sends.slice(0, posted).map(({ id }) => server.receive(memory.slice(id, id + 1))));
      assert.ok(memory.bytes.subarray(0, posted).every((byte, index) => byte === index));
      for (let id = 0; id < posted; id += 10) assert.equal((await client.sendCq.next()).idNumber, id);
      await Promise.all([server.receive(), client.send()]);
      memory.bytes.fill(0);
    }
  },

  'no allocation'() {
    const { client, server } = connectedPair();
    const request = { opcode: 'write', local: client.pd.alloc(64), remote: server.pd.alloc(64, { access }).remote };
    request.remote = { ...request.remote, address: Number(request.remote.address) };
    const requests = new Array(100).fill(request);
    const batch = new CompletionBatch(100);
    const bytesPerRequest = () => {
      const before = process.memoryUsage().heapUsed;
      for (let round = 0; round < 50; round++) {
        client.postSend(requests);
        for (let done = 0; done < requests.length; ) done += client.sendCq.poll(batch);
      }
      return (process.memoryUsage().heapUsed - before) / (50 * requests.length);
    };
    // Code allocates until it is optimised, and a collection makes a round come out negative.
    const isFree = (bytes) => bytes >= 0 && bytes < 2;
    assert.ok(Array.from({ length: 100 }).some(() => isFree(bytesPerRequest())));
  },

  async 'idle wait'() {
    const { client, server } = connectedPair();
    const received = server.receive();
    const cpuOfSleep = async () => {
      const before = process.cpuUsage();
      await sleep(100);
      const { user, system } = process.cpuUsage(before);
      return user + system;
    };
    // Compilers and collectors may still be at work at first.
    for (let tries = 0; (await cpuOfSleep()) > 5000; tries++) assert.ok(tries < 30, 'the process spins');
    await client.send(undefined, { immediate: 5 });
    assert.equal((await received).immediate, 5);
  },

  async 'failure and event'() {
    const { client, server } = connectedPair();
    const { remote } = server.pd.alloc(8);
    await assert.rejects(client.write(Buffer.of(1), remote), { code: 'rem_access_err' });
    let event;
    do event = await there.nextEvent();
    while (event.source !== server || event.type === 'comm_est');
    assert.equal(event.type, 'qp_access_err');
    assert.deepEqual([client.state, server.state], ['error', 'error']);
    await assert.rejects(server.receive(), { code: 'wr_flush_err' });
    server.close();
  },

  'refused transition'() {
    const qp = here.createPd().createQp({ type: 'rc', cq: here.createCq() });
    assert.throws(() => qp.modify({ state: 'rtr' }), {
      name: 'VerbsError',
      code: 'EINVAL',
      message: /also needs path/,
    });
    assert.throws(() => qp.modify({ timeout: 256 }), { code: 'EINVAL' });
    assert.equal(qp.state, 'init');
  },

  async connection() {
    const onRequest = (request) => (request.privateData[0] === 1 ? request.accept('yes') : request.reject('no'));
    const listener = await listen({ device: there, onRequest });
    const to = { ...listener.address, device: here };
    await assert.rejects(connect(to), (error) => error.privateData.toString('utf8', 0, 2) === 'no');
    const client = await connect({ ...to, privateData: Buffer.of(1) });
    const server = await listener.accept();
    assert.equal(client.privateData.toString('utf8', 0, 3), 'yes');
    const memory = server.pd.alloc(16);
    await Promise.all([server.receive(memory), client.send(Buffer.from('hello'))]);
    assert.equal(memory.bytes.toString('utf8', 0, 5), 'hello');
    await client.disconnect();
    await server.ended();
    listener.close();
    await assert.rejects(connect(to), { code: 'ECONNREFUSED' });
  },

  /** Only under `verbwire run`, on a NIC that has no other user. */
  async 'dead device'() {
    const { client, server } = connectedPair();
    const waits = Promise.allSettled([server.receive(), client.sendCq.next()]);
    const stat = execFileSync(process.execPath, [VERBWIRE, 'stat', '--json', '--address', here.address]);
    await sleep(0);
    process.kill(JSON.parse(stat).pid, 'SIGKILL');
    while ((await here.nextEvent()).type !== 'device_fatal');
    for (const { status } of await waits) assert.equal(status, 'rejected');
    await assert.rejects(client.send());
    await assert.rejects(client.send());
  },

  close() {
    here.closeAll();
    there.closeAll();
  },
};

// Unless `close` is named, the devices stay open, and the process must end all the same.
for (const name of names) {
  await scenarios[name]();
  console.log(`passed: ${name}`);
}

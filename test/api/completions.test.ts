import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { CompletionBatch } from 'verbwire';
import { succeed } from '../support/processes.js';
import { ALL_RIGHTS, openFor, qpPair, script } from './support.js';

test('posting and polling batches allocates nothing', async () => {
  const program = script(
    `
    import { getHeapSpaceStatistics } from 'node:v8';
    const used = () => getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space').space_used_size;
    const devices = [await open(), await open()];
    const [a, b] = devices.map((device) => device.createPd().createQp({ type: 'rc', cq: device.createCq() }));
    a.connect(b.endpoint);
    b.connect(a.endpoint);
    const [here, there] = [a, b].map(({ pd }) => pd.alloc(8192, ${JSON.stringify(ALL_RIGHTS)}));
    const { remote } = there;
    const sends = Array(4).fill([
      { opcode: 'send', id: 1, local: here.slice(0, 8) },
      { opcode: 'write', id: 2n ** 63n, local: [here.slice(0, 99), here.slice(99, 5000)], remote, remoteOffset: 8 },
      { opcode: 'read', id: 3, local: here, remote },
      { opcode: 'fetch_and_add', id: 4, local: here.slice(0, 8), remote, add: 1n },
    ]).flat();
    const receives = Array(4).fill({ id: 5, local: there });
    const batch = new CompletionBatch();
    function take(cq) {
      const count = cq.poll(batch);
      for (let index = 0; index < count; index++) if (batch.at(index).check().length === 0) throw new Error('empty');
      return count;
    }
    function run(rounds) {
      for (let round = 0; round < rounds; round++) {
        b.postReceive(receives);
        a.postSend(sends);
        for (let missing = 20; missing > 0; ) missing -= take(a.sendCq) + take(b.receiveCq);
      }
    }
    // The optimiser needs some turns. A collection within a turn would hide bytes, so the young space is large.
    let least = Infinity;
    for (let turn = 0; turn < 20 && least >= 1; turn++) {
      gc();
      const before = used();
      run(2000);
      if (used() >= before) least = Math.min(least, (used() - before) / (2000 * 20));
    }
    console.log(least);`,
    '--expose-gc',
    '--min-semi-space-size=128',
    '--max-semi-space-size=128',
  );
  const bytesPerRequest = Number((await succeed(program)).stdout);
  assert.ok(bytesPerRequest < 1, `${bytesPerRequest} bytes for each request`);
});

test('a waiting program sleeps, and a finished one exits without closing anything', async () => {
  const { stdout } = await succeed(
    script(`
      import { createHook } from 'node:async_hooks';
      const devices = [await open(), await open()];
      const [a, b] = devices.map((device) => device.createPd().createQp({ type: 'rc', cq: device.createCq() }));
      a.connect(b.endpoint);
      b.connect(a.endpoint);
      let callbacks = 0;
      // Only the receive keeps the process alive until this fires.
      setTimeout(() => a.send(), 300).unref();
      createHook({ before: () => callbacks++ }).enable();
      await b.receive();
      console.log(callbacks);`),
  );
  assert.ok(Number(stdout) < 50, `${stdout} callbacks ran during the wait`);
});

test('no completion is stranded or taken twice, however promises, polls and waits mix', async (t) => {
  const [a, b] = await qpPair(t);
  const { remote } = b.pd.alloc(8, ALL_RIGHTS);
  const cq = a.sendCq;
  const batch = new CompletionBatch(3);
  const step = fc.constantFrom('post', 'post', 'promise', 'poll', 'wait', 'next', 'abort', 'microtask', 'turn');
  const property = fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), async (steps) => {
    const [seen, promises] = [[], []];
    let posted = 0;
    const actions = {
      post: () => a.postSend({ opcode: 'write', id: posted++, remote }),
      promise: () => promises.push(a.write(undefined, remote)),
      poll: () => cq.poll(batch) && seen.push(...Array.from(batch, ({ idNumber }) => idNumber)),
      wait: async () => seen.length < posted && cq.wait().then(() => assert.ok(actions.poll())),
      next: async () => seen.length < posted && seen.push((await cq.next()).idNumber),
      abort: () => {
        const controller = new AbortController();
        promises.push(assert.rejects(cq.next({ signal: controller.signal }), { name: 'AbortError' }));
        controller.abort();
      },
      microtask: async () => {},
      turn: () => new Promise(setImmediate),
    };
    for (const name of steps) {
      const result = actions[name]();
      if (result instanceof Promise) await result;
    }
    while (seen.length < posted) await actions.wait();
    await Promise.all(promises);
    assert.deepEqual(seen, [...Array(posted).keys()]);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test('each of several queues wakes its own waiter, and closes with notices unread', async (t) => {
  const device = await openFor(t);
  const pd = device.createPd();
  const qps = Array.from({ length: 5 }, () => pd.createQp({ type: 'rc', cq: device.createCq() }));
  const counts = qps.map(async (qp, index) => {
    qp.connect(qp.endpoint);
    const ids = [];
    setImmediate(() => qp.postSend(Array(9).fill({ opcode: 'write', id: index, remote: { address: 0n, rkey: 0 } })));
    for await (const { idNumber } of qp.sendCq) if (ids.push(idNumber) === 2) qp.sendCq.close();
    return ids.join();
  });
  assert.deepEqual(await Promise.all(counts), ['0,0', '1,1', '2,2', '3,3', '4,4']);
});

test('a loop of promises lets the event loop turn', async (t) => {
  const device = await openFor(t);
  const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
  qp.connect(qp.endpoint);
  let [hasTurned, writes] = [false, 0];
  setImmediate(() => {
    hasTurned = true;
  });
  for (; !hasTurned && writes < 10_000; writes++) await qp.write(undefined, { address: 0n, rkey: 0 });
  assert.ok(writes < 1000, `${writes} writes came first`);
});

test('an overrun rejects those who wait', async (t) => {
  const device = await openFor(t);
  const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq({ size: 3 }) });
  qp.connect(qp.endpoint);
  const writes = Array.from({ length: 100 }, () => qp.write(undefined, { address: 0n, rkey: 0 }));
  await assert.rejects(Promise.all(writes), { code: 'EOVERFLOW', message: /overran its 3 entries/ });
  assert.deepEqual(await device.nextEvent(), { type: 'cq_err', source: qp.sendCq });
});

test('completions that nobody polls overrun the queue, also while promises keep draining it', async (t) => {
  const device = await openFor(t);
  const cq = device.createCq({ size: 16 });
  const qp = device.createPd().createQp({ type: 'rc', cq });
  qp.connect(qp.endpoint);
  const remote = { address: 0n, rkey: 0 };
  const neglect = async () => {
    for (let round = 0; round < 2 * cq.size; round++) {
      qp.postSend({ opcode: 'write', remote });
      await qp.write(undefined, remote);
    }
  };
  await assert.rejects(neglect, { code: 'EOVERFLOW' });
  assert.equal(device.pollEvent().type, 'cq_err');
  const batch = new CompletionBatch(2 * cq.size);
  assert.ok(cq.poll(batch) >= cq.size);
  assert.throws(() => cq.poll(batch), { code: 'EOVERFLOW' });
});

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { connect, listen, open } from 'verbwire';
import { openFor, script } from '../api/support.js';
import { run, start } from '../support/processes.js';

const RIGHTS = { access: ['local_write', 'remote_read', 'remote_write'] };

async function findingsOf(t, options, action, settings = [{}, {}]) {
  const findings = [];
  const device = await openFor(t, { ...options, sanitize: (finding) => findings.push(finding) });
  const pd = device.createPd();
  const qps = [0, 1].map(() => pd.createQp({ type: 'rc', cq: device.createCq() }));
  for (const [index, qp] of qps.entries()) qp.connect(qps[1 - index].endpoint, settings[index]);
  await action(qps[0], pd.alloc(4096, RIGHTS), pd.alloc(4096, RIGHTS).remote);
  await setImmediate();
  return findings;
}

for (const provider of ['soft', 'mana']) {
  describe(`open({ sanitize }) on ${provider}`, () => {
    async function hasty(qp, memory, remote) {
      const written = qp.write(memory, remote);
      memory.bytes[9]++;
      await written;
    }

    test('finds a buffer that changes before its promise is kept, unless that is suppressed', async (t) => {
      const [{ kind, stack }, ...others] = await findingsOf(t, { provider }, hasty);
      assert.deepEqual([kind, stack[0].function, others], ['buffer-changed', 'hasty', []]);
      assert.match(stack[0].file, /open\.test\.ts$/);
      assert.deepEqual(await findingsOf(t, { provider, suppress: ['*:hasty'] }, hasty), []);
    });

    test('finds a missing fence and too many reads, and nothing when each is awaited', async (t) => {
      const depths = [{ maxReadAtomic: 4 }, { maxDestReadAtomic: 1 }];
      const atOnce = (qp, ...places) => Promise.all([qp.read(...places), qp.read(...places), qp.write(...places)]);
      const inTurn = async (qp, memory, remote) => {
        for (const verb of ['read', 'read', 'write']) await qp[verb](memory, remote).then(() => memory.bytes[9]++);
      };
      const kinds = (await findingsOf(t, { provider }, atOnce, depths)).map(({ kind }) => kind);
      assert.deepEqual(kinds, ['read-depth', 'missing-fence']);
      assert.deepEqual(await findingsOf(t, { provider }, inTurn, depths), []);
    });
  });
}

test('connections have no finding of their own', async (t) => {
  const findings = [];
  const device = await openFor(t, { sanitize: (finding) => findings.push(finding) });
  const listener = await listen({ device });
  const [client, server] = [await connect({ ...listener.address, device }), await listener.accept()];
  const memory = server.pd.alloc(9000, RIGHTS);
  for (let round = 0; round < 300; round++)
    await Promise.all([server.receive(memory), client.send(Buffer.alloc(30 * round, round))]);
  assert.deepEqual(findings, []);
});

test('with true, a finding is printed and the process exits with 66', async () => {
  const { code, stderr } = await run(
    script(`const device = await open({ sanitize: true });
      const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
      qp.connect(qp.endpoint);
      const [from, to] = [0, 1].map(() => qp.pd.alloc(4096, ${JSON.stringify(RIGHTS)}));
      for (let round = 0; round < 3; round++) await Promise.all([qp.write(from, to.remote), from.bytes[0]++]);`),
  );
  assert.match(stderr, /^verbwire: ERROR: buffer-changed.*SUMMARY: buffer-changed, 3 times/s);
  assert.equal(code, 66);
});

test('a responder hears how deep the reads of another process go', async (t) => {
  const findings = [];
  const device = await openFor(t, { sanitize: (finding) => findings.push(finding) });
  const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
  const remote = [...qp.pd.alloc(8, RIGHTS).remote.toBytes()];
  const reader = start(
    script(`const device = await open({ sanitize: true, link: 'udp' });
      const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
      qp.connect(${JSON.stringify(qp.endpoint)}, { maxReadAtomic: 4 });
      console.log(JSON.stringify(qp.endpoint));
      for await (const _ of process.stdin);
      const read = () => qp.read(qp.pd.alloc(8), RemoteRange.from(Buffer.from([${remote}])));
      await Promise.all([read(), read(), read()]);`),
    { input: null },
  );
  qp.connect(JSON.parse((await reader.printed(/{.*}/))[0]), { maxDestReadAtomic: 2 });
  reader.child.stdin.end();
  await reader.succeeded();
  assert.match(`${findings.map(({ message }) => message)}`, /^the peer of .* has 3 reads [^,]*, but .* is 2 here/);
});

test('where no post can be seen, the option is refused', async () => {
  await assert.rejects(open({ thread: 'worker', sanitize: true }), /needs thread: 'caller'/);
  await assert.rejects(open({ provider: 'virtio', sanitize: true }), /no option "sanitize"/);
});

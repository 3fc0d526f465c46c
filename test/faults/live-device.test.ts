import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect, listen, open } from 'verbwire';
import { twoSides } from './support.js';

const DEVICES = {
  soft: {},
  'a worker': { thread: 'worker' },
  mana: { provider: 'mana' },
  virtio: { provider: 'virtio' },
};

for (const [name, options] of Object.entries(DEVICES)) {
  test(`an open device of ${name} changes its faults`, async (t) => {
    const { a, b, connect } = await twoSides(t, { forA: options });
    const { faults } = a.device;
    connect({ timeout: 16 });
    await a.qp.write(a.memory, b.memory.remote);

    const loss = await faults.add(`drop,nth=1,opcode=write,peer=${b.device.gids[1]}`);
    await assert.rejects(faults.add('dorp'), /did you mean drop/);
    await assert.rejects(faults.remove(7), /there is no fault 7; the run has 1/);
    a.memory.bytes.fill(7);
    await a.qp.write(a.memory, b.memory.remote);
    assert.deepEqual(b.memory.bytes, a.memory.bytes);
    assert.deepEqual(await faults.list(), [{ ...loss, fired: 1 }]);

    const outage = await faults.add('link-down');
    assert.equal(a.device.port.state, 'down');
    await faults.remove(outage);
    assert.equal(a.device.port.state, 'active');
    await a.qp.write(a.memory, b.memory.remote);

    await faults.add('complete,status=rem_op_err');
    await assert.rejects(a.qp.write(a.memory, b.memory.remote), { code: 'rem_op_err' });
    assert.deepEqual(
      (await faults.clear()).map(({ id }) => id),
      [1, 3],
    );
    assert.deepEqual(await faults.list(), []);
  });
}

test('a connection that a rule has disconnected ends once, at both ends', async () => {
  await using device = await open();
  await using listener = await listen({ device });
  await using client = await connect(listener.address);
  await using server = await listener.accept();
  assert.equal((await device.faults.add('event=disconnected')).fired, 1);
  assert.equal((await device.faults.add('event=disconnected')).fired, 0);
  await Promise.all([server.ended(), client.ended()]);
});

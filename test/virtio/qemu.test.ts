import assert from 'node:assert/strict';
import { test } from 'node:test';
import { open } from 'verbwire';
import { needs } from '../support/tools.js';
import { attachQemu } from './qemu.js';
import { element, words } from './raw-driver.js';
import { connectToRaw, startDevice } from './support.js';

const QEMU = needs('qemu-system-x86_64');
const device = await startDevice(['--max-cq', '60']);

test('QEMU carries the configuration space and the last of the 193 queues', QEMU, async (t) => {
  const driver = await attachQemu(t, device, [...Array(193).keys()]);
  assert.equal(await driver.transport.readConfig(0), 60);
  const { pdn, cqn } = await driver.side();
  for (let pair = 1; pair < 62; pair++) await driver.handle(21, words(pdn, 2, 1, 1, cqn, 1, 1, cqn, 0, 0));
  const [a, b] = await driver.pair();
  assert.equal(b.receives.index, 192);
  const buffer = driver.allocate(5);
  b.receive(1, [element(buffer, 5, b.dma.lkey)]);
  assert.equal(await a.perform(2, [a.local(Buffer.from('hello'))]), 0);
  assert.equal(String(driver.at(buffer, 5)), 'hello');
  await driver.refused(74, words(pdn, 1, 1), 4, /all 64 pairs/);
});

test('a guest that is paused and continued keeps its objects and its posted requests', QEMU, async (t) => {
  const driver = await attachQemu(t, device);
  const [a, b] = await driver.pair();
  // With no receive posted it is retried, so it is in flight during the pause.
  a.send(7, 2, []);
  await driver.ok(28, words(1), 2);
  await driver.transport.monitor('stop');
  await driver.transport.monitor('cont');
  b.receive(8, []);
  const ends = [await a.completion(), await b.completion()];
  assert.deepEqual(
    ends.map(({ id, status }) => [id, status]),
    [
      [7, 0],
      [8, 0],
    ],
  );
  assert.equal((await a.sends.next()).length, 4);
});

test(
  'once a guest has reset its device, no peer reaches its RAM, and its next driver starts afresh',
  QEMU,
  async (t) => {
    const driver = await attachQemu(t, device);
    const side = await driver.side();
    await using host = await open();
    const qp = host.createPd().createQp({ type: 'rc', cq: host.createCq() });
    await connectToRaw(qp, side, device);
    const address = driver.allocate(3);
    const remote = { address: BigInt(address), rkey: side.dma.rkey };
    await qp.write(Buffer.from('one'), remote);

    await driver.transport.setStatus(0);
    await assert.rejects(qp.write(Buffer.from('two'), remote));
    assert.equal(String(driver.at(address, 3)), 'one');
    await driver.start();
    await driver.refused(24, words(side.qpn), 0, /no queue pair/);
    assert.equal(await (await driver.pair())[0].perform(0, []), 0);
  },
);

test('all is freed when QEMU is killed', QEMU, async () => {
  await device.isEmptied();
  assert.equal(device.program.stderr, '');
});

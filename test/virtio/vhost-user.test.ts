import assert from 'node:assert/strict';
import { test } from 'node:test';
import { quads, RawDriver, words } from './raw-driver.js';
import { ALL_FEATURES, attach, RawFrontEnd } from './raw-front-end.js';
import { startDevice } from './support.js';

const device = await startDevice(['--explain']);

test('rings without a kick descriptor are polled', async (t) => {
  const driver = await attach(t, device, { isPolled: true });
  const [a] = await driver.pair();
  assert.equal(await a.perform(0, []), 0);
  for (const [index, base] of await driver.transport.stop())
    await driver.transport.startQueue(driver.queues.get(index), base);
  assert.equal(await a.perform(0, []), 0);
});

test('RESET_OWNER destroys nothing', async (t) => {
  const driver = await attach(t, device);
  const [a] = await driver.pair();
  await driver.transport.confirm(4);
  assert.equal(await a.perform(0, []), 0);
});

test('only a migration writes the configuration, and a refusal ends no connection', async (t) => {
  const { transport } = await attach(t, device);
  const read = async () => (await transport.ask(24, words(0, 4, 0, 0))).readUInt32LE(12);
  assert.deepEqual(await transport.ask(25, words(0, 4, 0, 7)), quads([1]));
  assert.deepEqual(await transport.ask(25, words(254, 4, 1, 7)), quads([1]));
  assert.equal(await read(), 64);
  await transport.confirm(25, words(0, 4, 1, 7));
  assert.equal(await read(), 7);
  await device.program.printed(/SET_CONFIG refused: .*read-only/);
});

test("a ring's kick descriptor may come before its size and its address", async (t) => {
  const end = new RawFrontEnd(device.socket, ALL_FEATURES & ~(1n << 30n));
  t.after(() => end.close());
  end.isPolled = true;
  await end.confirm(12, quads([0x100]));
  const [a] = await (await new RawDriver(end.ram, end).start()).pair();
  assert.equal(await a.perform(0, []), 0);
});

test('after them the NIC holds nothing', () => device.isEmptied());

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { closeSync, ftruncateSync, readSync } from 'node:fs';
import { test } from 'node:test';
import { syscall } from '../../dist/os/addon.js';
import { EventFd } from '../../dist/os/event-fd.js';
import { succeed, VERBWIRE } from '../support/processes.js';
import {
  EVENT_INDEX,
  element,
  INLINE,
  pack,
  quads,
  SIGNALED,
  SOLICITED,
  soon,
  VERSION_1,
  words,
} from './raw-driver.js';
import { ALL_FEATURES, attach, HALF, HIGH, isSignalled, LOW_REGION } from './raw-front-end.js';
import { startDevice } from './support.js';

const device = await startDevice();
const barrier = (driver) => driver.ok(28, words(1), 2);

test('a send of 32 elements with immediate data fills a receive of 32 others', async (t) => {
  const driver = await attach(t, device);
  const [a, b] = await driver.pair();
  const parts = Array.from({ length: 32 }, (_, index) => randomBytes(100 + index));
  const places = parts.map((_, index) => ({ address: driver.allocate(200), length: 131 - index }));
  b.receive(
    2n ** 63n + 1n,
    places.map(({ address, length }) => element(address, length, b.dma.lkey)),
  );
  a.send(
    11,
    3,
    parts.map((part) => a.local(part)),
    [32, Buffer.of(1, 2, 3, 4)],
  );
  assert.deepEqual(
    (await b.completion()).data,
    pack(48, [0, 8, 2n ** 63n + 1n], [8, words(0, 128, 0, 3696, 0x04030201, b.qpn, 0, 2)]),
  );
  assert.deepEqual((await a.completion()).data, pack(48, [0, 8, 11], [8, words(0, 0, 0, 3696, 0, a.qpn)]));
  assert.deepEqual(
    Buffer.concat(places.map(({ address, length }) => driver.at(address, length))),
    Buffer.concat(parts),
  );
  for (const queue of [a.sends, b.receives]) assert.deepEqual(await queue.next(), { length: 4, data: words(0) });
});

test('a write with immediate data, a read and both atomics', async (t) => {
  const driver = await attach(t, device);
  const [a, b] = await driver.pair();
  const [cell, result] = [driver.allocate(8), driver.allocate(8)];
  const into = [element(result, 8, a.dma.lkey)];
  const rdma = [
    [40, 8, cell],
    [48, 4, b.dma.rkey],
  ];
  const atomic = (first, second) => [
    [40, quads([cell, first, second])],
    [64, 4, b.dma.rkey],
  ];
  const values = () => [cell, result].map((address) => Number(driver.ram.readBigUInt64LE(address)));
  b.receive(1, []);
  assert.equal(await a.perform(1, [a.local(quads([40]))], ...rdma), 0);
  assert.equal((await b.completion()).opcode, 129);
  assert.equal(await a.perform(6, into, ...atomic(2, 99)), 0);
  assert.deepEqual(values(), [42, 40]);
  assert.equal(await a.perform(5, into, ...atomic(42, 7)), 0);
  assert.deepEqual(values(), [7, 42]);
  assert.equal(await a.perform(4, into, ...rdma), 0);
  assert.deepEqual(values(), [7, 7]);
});

test('how a request is cut into descriptors means nothing', async (t) => {
  const driver = await attach(t, device);
  driver.control.post([Buffer.of(28, 1, 0, 0, 0), 3]);
  assert.deepEqual((await driver.control.next()).data, Buffer.of(0xff, 0xff, 0));
  driver.control.post([...[28, 1, 0, 0, 0].map((byte) => Buffer.of(byte)), 1, 0, 4], { indirect: true });
  assert.deepEqual(await driver.control.next(), { length: 5, data: Buffer.of(0xff, 0xff, 0, 0, 0) });

  const [a, b] = await driver.pair({ inline: 100 }, { buffers: 0 });
  const [data, buffer] = [randomBytes(100), driver.allocate(100)];
  b.completions.post([7, 40, 9]);
  b.receive(3, [element(buffer, 100, b.dma.lkey)]);
  const request = Buffer.concat([a.header(1, 2, 100, [12, 4, INLINE]), data]);
  a.sends.post(
    [...request].map((byte) => Buffer.of(byte)),
    { indirect: true },
  );
  assert.equal((await b.completion()).bytes, 100);
  assert.deepEqual(driver.at(buffer, 100), data);
});

for (const [what, status, partsFor] of [
  ['a short header', 2, (a) => [a.header(1, 2, 0).subarray(0, 40)]],
  ['fewer elements than it says', 2, (a) => [a.header(1, 2, 2), a.local(randomBytes(4))]],
  ['a huge count of elements', 2, (a) => [a.header(1, 2, 0xffffffff)]],
  ["another queue pair's number", 2, (a) => [a.header(1, 2, 0, [0, 4, a.qpn + 1])]],
  ['an unknown opcode', 2, (a) => [a.header(1, 33, 0)]],
  ['inline data that was not asked for', 1, (a) => [a.header(1, 2, 8, [12, 4, SIGNALED | INLINE]), randomBytes(8)]],
]) {
  test(`a send with ${what} fails alone`, async (t) => {
    const driver = await attach(t, device);
    const [a] = await driver.pair();
    a.sends.post([...partsFor(a), 4]);
    const completion = await a.completion();
    assert.deepEqual([completion.id, completion.status], [1, status]);
    assert.deepEqual((await a.sends.next()).data, words(22));
    assert.deepEqual(await driver.event(), [257, a.qpn]);
  });
}

test('an element outside RAM is a protection error, with its cause', async (t) => {
  const driver = await attach(t, device);
  const [a] = await driver.pair();
  assert.equal(await a.perform(2, [element(HIGH - 4, 8, a.dma.lkey)]), 4);
  assert.match(String(await driver.ok(82, words(a.qpn), 512)), /lkey/);
});

test("a guest is told its own queue pair's reason for a refusal, and not another guest's", async (t) => {
  const causeOfRefusal = async (one, peersDriver = one) => {
    const [a, b] = [await one.side(), await peersDriver.side()];
    await a.connect(b);
    await b.connect(a);
    assert.equal(await a.perform(0, [a.local(Buffer.alloc(8))], [48, 4, (b.dma.rkey ^ 0x1000000) >>> 0]), 10);
    return String(await one.ok(82, words(a.qpn), 512));
  };
  assert.match(await causeOfRefusal(await attach(t, device)), /the peer refused it: rkey/);
  assert.match(
    await causeOfRefusal(await attach(t, device), await attach(t, device)),
    /^the peer does not accept rkey/,
  );
});

test("a completion ring with no buffers loses nothing up to the CQ's size, and then overruns", async (t) => {
  const driver = await attach(t, device);
  const [a, b] = await driver.pair({ cqe: 100, buffers: 0 });
  const write = async (id) => {
    a.send(id, 0, [], [48, 4, b.dma.rkey]);
    await a.sends.next();
  };
  for (let id = 0; id < 100; id++) await write(id);
  a.completions.post([48]);
  for (let id = 0; id < 100; id++) assert.equal((await a.completion()).id, id);
  // One buffer is posted now.
  for (let id = 0; id <= 101; id++) await write(id);
  assert.deepEqual(await driver.event(), [0, a.cqn]);
  for (let id = 0; id <= 100; id++) assert.equal((await a.completion()).id, id);
});

test('an armed CQ raises one event, for a solicited completion if that was asked', async (t) => {
  const driver = await attach(t, device);
  const [a, b] = await driver.pair();
  await driver.ok(67, words(b.cqn, 1));
  driver.control.post([Buffer.of(66), 9]);
  for (const flags of [SIGNALED, SIGNALED | SOLICITED]) {
    await barrier(driver);
    b.receive(1, []);
    assert.equal(await a.perform(2, [], [12, 4, flags]), 0);
  }
  assert.deepEqual((await driver.control.next()).data, pack(9, [0, words(256, b.cqn)]));
});

test('interrupts and kicks follow the event indices', async (t) => {
  const driver = await attach(t, device);
  const { control, ram, transport } = driver;
  const { call } = transport.rings.get(0);
  ram.writeUInt16LE(2, control.available + 4 + 2 * control.size);
  const heard = [];
  for (let count = 1; count <= 4; count++) {
    await barrier(driver);
    await soon('the next kick to be asked for', () => ram.readUInt16LE(control.used + 4 + 8 * control.size) === count);
    await transport.ask(17);
    heard.push(isSignalled(call));
    call.clear();
  }
  assert.deepEqual(heard, [false, false, true, false]);
});

for (const [name, features] of [
  ['without event indices', ALL_FEATURES & ~EVENT_INDEX],
  ['without protocol features', VERSION_1],
]) {
  test(`interrupts follow the ring's flag ${name}`, async (t) => {
    const driver = await attach(t, device, { features });
    const { control, ram, transport } = driver;
    const { call } = transport.rings.get(0);
    for (const isQuiet of [0, 1, 0]) {
      ram.writeUInt16LE(isQuiet, control.available);
      await barrier(driver);
      await soon('kicks to be wanted', () => ram.readUInt16LE(control.used) === 0);
      await transport.ask(17);
      assert.equal(isSignalled(call), !isQuiet);
      call.clear();
    }
  });
}

test('regions follow a new memory table, which may be larger than any buffer', async (t) => {
  const driver = await attach(t, device);
  const { transport } = driver;
  const [a, b] = await driver.pair();
  const write = (address) => a.perform(0, [a.local(Buffer.from('moved'))], [40, 8, address], [48, 4, b.dma.rkey]);
  const huge = 2 ** 36;
  ftruncateSync(transport.file, HALF + huge);
  assert.deepEqual(await transport.shareMemory([LOW_REGION, [2 * HIGH, huge, 0, HALF]]), quads([0]));
  assert.equal(await write(2 * HIGH + huge - 5), 0);
  const found = Buffer.alloc(5);
  readSync(transport.file, found, 0, 5, HALF + huge - 5);
  assert.equal(String(found), 'moved');
  assert.equal(await write(HIGH), 10);
});

test('RESET_DEVICE frees everything, and the queues start again', async (t) => {
  const driver = await attach(t, device);
  const [{ pdn }] = await driver.pair();
  await driver.transport.confirm(34);
  await driver.start();
  await driver.refused(15, words(pdn), 0, /no protection domain/);
});

test('a pause is told from a reset when the control queue has wrapped to index 0', async (t) => {
  const driver = await attach(t, device);
  const { control, transport } = driver;
  const createLastPd = async () => {
    await transport.stop();
    control.offered = control.reaped = 0xffff;
    for (const part of ['available', 'used']) driver.ram.writeUInt16LE(0xffff, control[part] + 2);
    await transport.startQueue(control, 0xffff);
    const pdn = await driver.handle(14, words(0));
    assert.equal((await transport.stop()).get(0), 0);
    return pdn;
  };
  const kept = await createLastPd();
  await transport.startQueue(control, 0);
  await driver.ok(15, words(kept));

  const lost = await createLastPd();
  await driver.start();
  await driver.refused(15, words(lost), 0, /no protection domain/);
});

test('a pipe serves as a kick descriptor, until its writer has gone', async (t) => {
  const driver = await attach(t, device);
  const ends = new Int32Array(2);
  syscall('pipe2', ends, 0);
  const ring = driver.transport.rings.get(0);
  await driver.transport.confirm(12, quads([0]), [ends[0]]);
  closeSync(ends[0]);
  const original = ring.kick;
  ring.kick = new EventFd(ends[1]);
  await barrier(driver);
  ring.kick.close();
  ring.kick = original;
  await driver.transport.confirm(12, quads([0]), [original.fd]);
  await barrier(driver);
});

test('verbwire dump shows what waits in each queue, and takes none of it', async (t) => {
  const own = await startDevice();
  const driver = await attach(t, own);
  const [a, b] = await driver.pair({ buffers: 0 });
  a.receive(0x71, []);
  a.send(0x72, 0, []);
  await a.sends.next();
  const { stdout } = await succeed([...VERBWIRE, 'dump', '--json', '--address', own.address]);
  assert.deepEqual(stdout.match(/(?<="wr_id": ?")\w+/g).sort(), ['0x71', '0x72']);
  assert.equal(await b.perform(2, []), 0);
  a.completions.post([48]);
  assert.deepEqual([(await a.completion()).id, (await a.completion()).id], [0x72, 0x71]);
});

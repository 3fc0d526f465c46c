import assert from 'node:assert/strict';
import { ftruncateSync } from 'node:fs';
import { test } from 'node:test';
import { seededRandom } from '../../dist/model/environment.js';
import { until } from '../support/processes.js';
import { descriptor, element, INDIRECT, NEXT, pack, quads, RawDriver, soon, WRITE, words } from './raw-driver.js';
import { attach, HALF, HIGH, isSignalled, RawFrontEnd } from './raw-front-end.js';
import { startDevice } from './support.js';

const device = await startDevice();

const complaints = () => {
  const from = device.program.stderr.length;
  return (pattern) => until(`a complaint of ${pattern}`, () => pattern.test(device.program.stderr.slice(from)));
};

const indirect = (queue, ...table) =>
  queue.describe(0, queue.driver.place(Buffer.concat(table)), 16 * table.length, INDIRECT);

for (const [why, breakRing] of [
  [/loops/, (queue) => queue.describe(0, 0, 1, NEXT, 0)],
  [/loops/, (queue) => indirect(queue, descriptor(0, 1, NEXT, 1), descriptor(0, 1, NEXT, 0))],
  [/descriptor 64 lies outside/, (queue) => queue.describe(0, 0, 1, NEXT, 64)],
  [/not in the guest's RAM/, (queue) => queue.describe(0, HALF - 8, 72, 0)],
  [/not in the guest's RAM/, (queue) => queue.describe(0, 2n ** 64n - 8n, 72, 0)],
  [/not in the guest's RAM/, (queue) => queue.describe(0, 0, 0xffffffff, 0)],
  [/indirect table is not in/, (queue) => queue.describe(0, HIGH - 16, 32, INDIRECT)],
  [/indirect table has 17 bytes/, (queue) => queue.describe(0, 0, 17, INDIRECT)],
  [/nested/, (queue) => indirect(queue, descriptor(0, 16, INDIRECT))],
  [/readable buffer follows/, (queue) => indirect(queue, descriptor(0, 1, WRITE | NEXT, 1), descriptor(0, 1, 0))],
  [/available index has moved/, (queue) => Object.assign(queue, { offered: 1000 })],
]) {
  test(`a broken ring needs a reset, and works after one: ${why.source}`, async (t) => {
    const complained = complaints();
    const driver = await attach(t, device);
    const [a] = await driver.pair();
    breakRing(a.sends);
    a.sends.offer(0);
    assert.deepEqual(await driver.event(), [8, 0]);
    await driver.refused(14, words(0), 4, why);
    await soon('the error descriptor', () => isSignalled(driver.transport.rings.get(0).error));
    await complained(why);
    assert.equal((await device.stat()).objects.qp, 0);

    await driver.transport.stop();
    await driver.start();
    const [again] = await driver.pair();
    assert.equal(await again.perform(0, []), 0);
  });
}

test('a command with no room for its status, and a completion buffer that is too short, need a reset', async (t) => {
  const complained = complaints();
  (await attach(t, device)).control.post([Buffer.of(10)]);
  await complained(/no room for its status/);
  const [a] = await (await attach(t, device)).pair({ buffers: 0 });
  a.completions.post([47]);
  a.send(1, 0, []);
  await complained(/does not fit its buffer of 47/);
});

for (const [what, length] of [
  ['rings', 0],
  ['data', HALF],
]) {
  test(`shrinking the file under the ${what} stops that guest alone`, async (t) => {
    const complained = complaints();
    const [bystander] = await (await attach(t, device)).pair();
    const driver = await attach(t, device);
    const [a, b] = await driver.pair();
    ftruncateSync(driver.transport.file, length);
    if (length === 0) driver.transport.kick(0);
    else a.send(1, 0, [element(HIGH, 65_536, a.dma.lkey)], [40, 8, HIGH + 65_536], [48, 4, b.dma.rkey]);
    await complained(/was shrunk/);
    assert.equal(await bystander.perform(0, []), 0);
  });
}

for (const [why, misbehave] of [
  [/version 1/, (end) => end.send(1, undefined, [], 2)],
  [/has 4294967295 bytes/, (end) => end.socket.send(words(1, 1, 0xffffffff))],
  [/no such message/, (end) => end.send(999)],
  [/it has 0 bytes, and needs 8/, (end) => end.send(2)],
  [/not offered/, (end) => end.send(2, quads([1n << 34n]))],
  [/index of a virtqueue is 193/, (end) => end.send(8, words(193, 64))],
  [/power of two/, (end) => end.send(8, words(0, 63))],
  [/from 1 to 1024/, (end) => end.send(8, words(0, 2048))],
  [/one eventfd/, (end) => end.send(13, quads([0]), [end.file])],
  [/one eventfd/, (end) => end.send(12, quads([0]))],
  [/came with 0 descriptors/, (end) => end.send(5, pack(40, [0, 4, 1]))],
  [/needs a file of/, (end) => end.shareMemory([[0, 4 * HALF, 0, 0]])],
  [
    /overlap/,
    (end) =>
      end.shareMemory([
        [0, HALF, 0, 0],
        [4096, 4096, 0, 0],
      ]),
  ],
  [/past 2\^52/, (end) => end.shareMemory([[2n ** 64n - 4096n, 8192, 0, 0]])],
  [/not in shared RAM/, (end) => new RawDriver(end.ram, end).start().then(() => end.shareMemory([[0, 4096, 0, 0]]))],
  [/is running/, (end) => new RawDriver(end.ram, end).start().then(() => end.send(8, words(0, 1024)))],
]) {
  test(`a front end that breaks the protocol is sent away: ${why.source}`, async (t) => {
    const complained = complaints();
    const end = new RawFrontEnd(device.socket);
    t.after(() => end.close());
    await misbehave(end);
    assert.equal(await end.reply(), 'closed');
    await complained(why);
  });
}

/** Small numbers and real handles get past the first checks; the rest are the edges. */
function fuzzer(seed, known) {
  const random = seededRandom(seed);
  const below = (limit) => random() % limit;
  const pick = (choices) => choices[below(choices.length)];
  const word = () =>
    pick([
      0,
      0,
      0,
      1,
      2,
      below(8),
      below(70),
      pick(known),
      pick(known),
      4096 * below(4096),
      0xffffffff,
      2 ** 31,
      random(),
    ]);
  return {
    below,
    pick,
    word,
    bytes: (length) => words(...Array.from({ length: Math.ceil(length / 4) }, word)).subarray(0, length),
  };
}

const knownTo = (sides) => sides.flatMap(({ pdn, qpn, dma }) => [pdn, qpn, dma.mrn, dma.lkey]);
const CODES = Array.from({ length: 84 }, (_, code) => code).filter(
  (code) => (code >= 10 && code <= 28) || (code >= 64 && code !== 66),
);
const SEEDS = Array.from({ length: Number(process.env.VERBWIRE_FUZZ_SEEDS ?? 24) }, (_, seed) => seed);

async function fuzz(t, action) {
  const [bystander] = await (await attach(t, device)).pair();
  for (const seed of SEEDS) {
    const end = new RawFrontEnd(device.socket);
    const driver = await new RawDriver(end.ram, end).start();
    const sides = await driver.pair({ inline: 64 });
    await action(driver, sides, fuzzer(seed, knownTo(sides)));
    end.close();
    assert.equal(await bystander.perform(0, []), 0, `seed ${seed}`);
  }
}

test('random commands are obeyed or refused', async (t) => {
  const statuses = new Set();
  await fuzz(t, async (driver, _sides, { pick, bytes, below }) => {
    for (let count = 0; count < 150; count++) {
      const { status } = await driver.command(
        pick(CODES),
        bytes(below(8) ? 152 : below(40)),
        below(8) ? 520 : below(12),
      );
      statuses.add(status);
      if (status !== 0) assert.notEqual((await driver.lastError()).errno, 5, 'EIO stands for a fault of the device');
    }
  });
  assert.deepEqual([...statuses].sort(), [0, 1]);
});

test('random requests complete', async (t) => {
  const statuses = new Set();
  await fuzz(t, async (driver, sides, { pick, bytes, below }) => {
    const [a, b] = sides;
    // Low memory holds the rings, so the requests may write only to the high region.
    const high = () => HIGH + 8 * below(HALF / 8 + 100);
    const some = ({ dma }) =>
      Array.from({ length: below(3) }, () =>
        below(8) ? element(high(), pick([8, below(9000)]), dma.lkey) : pack(16, [0, 8, high()], [8, bytes(8)]),
      );
    for (let count = 0; count < 20; count++) {
      b.receive(count, some(b));
      const operands = [
        [32, bytes(40)],
        [40, 8, high()],
        [pick([48, 64]), 4, b.dma.rkey],
        [12, 4, below(256) | 2],
      ];
      const status = await a.perform(pick([below(16), below(10), below(7), 32]), some(a), ...operands);
      statuses.add(status);
      for (const side of sides) await side.modify(1, [0, 4, 0]);
      await b.receives.next();
      while (b.completions.usedIndex !== b.completions.reaped) await b.completion();
      await a.connect(b);
      await b.connect(a);
    }
    await driver.ok(28, words(1), 2);
  });
  assert.ok(statuses.has(0) && statuses.size >= 5, `only the statuses ${[...statuses]} were met`);
});

test('random bytes in the rings stop nobody else', (t) =>
  fuzz(t, async (driver, [a, b], { pick, bytes, below }) => {
    for (let count = 0; count < 8; count++) {
      b.receive(count, [b.local(bytes(64))]);
      a.send(count, 2, [a.local(bytes(64))]);
    }
    for (let count = 0; count < 40; count++) {
      const queue = pick([...driver.queues.values()]);
      const flags = pick([0, WRITE, NEXT, NEXT | WRITE, below(8)]);
      if (below(8) > 0)
        queue.describe(below(8), driver.place(bytes(200)), pick([16, 48, 200, below(200)]), flags, below(9));
      else driver.ram.set(bytes(4), pick([queue.descriptors, queue.available, queue.used]) + below(64));
      queue.offer(below(8));
      assert.equal((await driver.transport.ask(17)).readUInt32LE(0), 193);
    }
  }));

test('random vhost-user messages stop nobody else', (t) =>
  fuzz(t, async ({ transport }, _sides, { pick, bytes, below }) => {
    const fds = [[], [], [transport.file], [transport.rings.get(0).kick.fd]];
    for (let count = 0; count < 40; count++) {
      const code = pick([1, 2, 4, 5, 8, 9, 10, 11, 11, 12, 13, 14, 18, 18, 24, 34, below(50)]);
      if ((await transport.ask(code, bytes(pick([8, 40, 40])), pick(fds))) === 'closed') return;
    }
  }));

test('after all that, the same daemon runs, and holds nothing', () => device.isEmptied());

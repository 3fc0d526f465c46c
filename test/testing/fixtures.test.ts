import assert from 'node:assert/strict';
import { test } from 'node:test';
import { GRH_BYTES, open } from 'verbwire';
import { checkBytes, checkPattern, fillPattern, openFixture, openPair, Skip, skippable } from 'verbwire/testing';
import { Conformance } from '../../dist/testing/conformance.js';
import { freshAddress } from '../support/processes.js';

for (const type of ['rc', 'uc', 'ud']) {
  test(`one line gives a connected ${type} pair, with or without an SRQ, polled or notified`, async () => {
    for (const options of [{}, { srq: true }, { wait: 'event' }, { srq: true, wait: 'event', loopback: true }]) {
      await using pair = await openPair(type, options);
      const { a, b } = pair;
      const header = type === 'ud' ? GRH_BYTES : 0;
      const room = b.alloc(header + 200);
      b.postReceive(room, 7);
      a.qp.postSend({ opcode: 'send', local: fillPattern(a.alloc(200), 3), to: type === 'ud' ? a.peer : undefined });
      await a.sent();
      await b.received({ id: 7, length: header + 200 });
      checkPattern(room.slice(header), 3);
      assert.equal(b.srq !== undefined, options.srq === true);
      assert.equal(a.device === b.device, options.loopback === true);
    }
  });
}

test('a pattern depends on the seed and on the place', () => {
  const bytes = fillPattern(new Uint8Array(1001), 1);
  checkPattern(bytes.subarray(0, 3), 1);
  assert.throws(() => checkPattern(bytes, 2), /byte 0 is the first/);
  assert.throws(() => checkPattern(bytes.subarray(256), 1), /byte 0 is the first/);
});

test('a wrong byte is shown in a hex dump', () => {
  const expected = Uint8Array.from({ length: 70 }, (_, index) => index);
  const message = [
    'byte 50 is the first of 2 wrong ones in 70',
    '00000020  20 21 22 23 24 25 26 27 28 29 2a 2b 2c 2d 2e 2f',
    '00000030  30 31 ff 33 34 35 36 37 38 39 3a 3b 3c 3d 3e 3f',
    'expected        32',
    '00000040  40 41 42 43 44 00',
    'expected                 45',
  ].join('\n');
  assert.throws(() => checkBytes(expected.with(50, 0xff).with(69, 0), expected), { name: 'AssertionError', message });
  assert.throws(() => checkBytes(expected.subarray(1), expected), { message: 'there are 69 bytes, not 70' });
});

test('a completion that differs, is late or is not due fails with what was found', async () => {
  await using pair = await openPair('rc', { timeout: 500 });
  const { a, b } = pair;
  await assert.rejects(b.received(), { message: 'no receive completion came within 500 ms' });
  await assert.rejects(b.raised('comm_est'), { message: 'no comm_est event came within 500 ms' });
  a.qp.modify({ state: 'error' });
  a.qp.postSend([1, 2].map((id) => ({ opcode: 'send', id })));
  await assert.rejects(a.sent({ id: 5 }), /should have status success, id 5: { id: 1n, status: 'wr_flush_err'/);
  assert.throws(() => a.checkIdle(), /not due: { id: 2n/);
});

test('tear-down reports what the test left open, and closes it all the same', async () => {
  const pair = await openPair('rc');
  const leaked = [pair.a.pd.alloc(8), pair.b.pd.alloc(8), pair.a.device.createCq()];
  pair.a.alloc(8);
  pair.a.pd.alloc(8).close();
  assert.throws(() => pair.close(), { message: 'the test left open: completion queue (1), region (2)' });
  assert.ok([...leaked, pair.a.qp, pair.a.device, pair.b.device].every(({ closed }) => closed));
  pair.close();
});

test('devices that are handed in stay open, and their older objects are no leak', async () => {
  await using device = await open();
  const pd = device.createPd();
  const pair = await openPair('rc', { devices: [device, device] });
  pair.close();
  assert.deepEqual([pair.a.qp.closed, pd.closed, device.closed], [true, false, false]);
});

test('one address serves both sides, and a failed set-up frees it', async () => {
  const address = freshAddress();
  await assert.rejects(openPair('rc', { address, maxSend: 2 ** 30 }), { code: 'EINVAL', message: /maxSend/ });
  await using pair = await openPair('rc', { address });
  assert.deepEqual([pair.a.device.address, pair.b.device.address], [address, address]);
});

test('a missing feature is a skip with its reason, and any other error is a failure', async () => {
  await assert.rejects(openPair('rc', { provider: 'mana', srq: true }), (error) => error instanceof Skip);
  const skipped = [];
  const runner = { skip: (reason) => skipped.push(reason) };
  const body = skippable(async () => {
    await using fixture = await openFixture({ provider: 'mana' });
    fixture.needs('rc', 'atomic');
  });
  await body(runner);
  await body.call(runner);
  assert.equal(skipped.filter((reason) => /has no compare-and-swap/.test(reason)).length, 2);
  await assert.rejects(body(), { name: 'Skip' });
  await assert.rejects(skippable(() => openPair('rc', { address: 'nowhere' }))(runner), { code: 'EINVAL' });
});

test('wrong options are named', async () => {
  await assert.rejects(openPair('xrc'), /type is "xrc"/);
  await assert.rejects(openPair('rc', { shared: true }), /no option "shared"/);
  await assert.rejects(openPair('rc', { wait: 'spin' }), /wait is "spin"/);
  await assert.rejects(openPair('rc', { srq: 'no' }), /srq is "no"/);
  await assert.rejects(openPair('rc', { maxSend: 'many' }), /maxSend is "many"/);
  await assert.rejects(openFixture({ devices: [] }), /two open devices/);
  await using fixture = await openFixture();
  assert.throws(() => fixture.needs('atomics'), /a feature is "atomics"/);
  await assert.rejects(openFixture({ devices: fixture.devices, strict: true }), /strict cannot apply/);
});

test('a case that hangs or leaks fails alone', async () => {
  using conformance = await Conformance.open({});
  const outcomeOf = async (body, seconds = 30) => {
    const { status, reason } = await conformance.run({ group: 'g', name: 'n', seconds, body });
    return `${status}: ${reason}`;
  };
  const hang = (fixture) => fixture.pair('rc').a.sendCq.next();
  assert.equal(await outcomeOf(hang, 0.1), 'failed: it did not end within 0.1 s');
  const leak = async ({ devices }) => devices[0].createPd();
  assert.equal(await outcomeOf(leak), 'failed: the test left open: protection domain (1)');
  assert.equal(await outcomeOf(async (fixture) => fixture.pair('rc')), 'passed: undefined');
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { checkPattern, fillPattern, openFixture, openPair } from 'verbwire/testing';
import { SendWork } from '../../dist/model/work.js';
import { succeed, VERBWIRE } from '../support/processes.js';

const MANA = { provider: 'mana' };

/** What MANA has not, as `check` names it. */
const LACKS =
  /has no (UD queue|inline data|multicast|compare-and-swap|atomic writes|memory windows|invalidation|.*shared receive|resizing|waiting for solicited|querying|draining)/;

function bytesOf({ provider: { sends, receives } }) {
  return Buffer.concat([sends.queue.bytes, sends.reads.bytes, receives.queue.bytes]);
}

test('check has no failure, and skips only what MANA lacks', async () => {
  const { stdout } = await succeed([...VERBWIRE, 'check', '--provider', 'mana', '--json']);
  const { passed, failed, cases } = JSON.parse(stdout);
  assert.equal(failed, 0);
  assert.ok(passed >= 200, `${passed} passed`);
  for (const { status, reason } of cases) if (status === 'skipped') assert.match(reason, LACKS);
});

test('a refused request leaves the queues as they were, and the error names the cause', async () => {
  await using pair = await openPair('rc', { ...MANA, maxSend: 2, maxReceive: 2, maxSendSge: 2, maxReceiveSge: 2 });
  const { qp } = pair.a;
  const local = pair.a.alloc(8);
  const { remote } = pair.b.alloc(8);
  const refuses = (post, code, message, on = qp) => {
    const before = bytesOf(on);
    assert.throws(post, { code, message });
    assert.deepEqual(bytesOf(on), before);
  };
  const read = { opcode: 'read', local, remote };
  const idle = pair.sibling().a.qp;
  refuses(() => idle.postSend(read), 'EINVAL', /in init cannot send/, idle);
  refuses(() => qp.postSend({ opcode: 'fetch_and_add', local, remote, add: 1n }), 'EOPNOTSUPP', /fetch-and-add/);
  refuses(() => qp.postSend({ ...read, local: [local, local, local] }), 'EINVAL', /maxSendSge is 2/);
  refuses(() => qp.postReceive({ local: [local, local, local] }), 'EINVAL', /maxReceiveSge is 2/);
  refuses(() => qp.provider.pushSend(Object.assign(new SendWork(), { opcode: 9 })), 'EOPNOTSUPP', /MANA has no/);

  qp.postSend([1, 2].map((id) => ({ ...read, id })));
  qp.postReceive([{}, {}]);
  refuses(() => qp.postSend(read), 'ENOMEM', /send queue is full/);
  refuses(() => qp.postReceive({}), 'ENOMEM', /receive queue is full/);
  for (const id of [1, 2]) await pair.a.sent({ id });
  await qp.read(local, remote);
});

test('256 receives in one chain all arrive, and so do more than 128 reads', async () => {
  await using pair = await openPair('rc', { ...MANA, maxSend: 256, maxReceive: 256 });
  const { a, b } = pair;
  const ids = Array.from({ length: 256 }, (_, id) => id);
  b.qp.postReceive(ids.map((id) => ({ id })));
  a.qp.postSend(ids.map((id) => ({ opcode: 'send', id })));
  for (const id of ids) await Promise.all([a.sent({ id }), b.received({ id })]);

  const [local, source] = [a.alloc(256), b.alloc(256)];
  fillPattern(source.bytes, 1);
  a.qp.postSend(
    ids.map((id) => ({ opcode: 'read', id, local: local.slice(id, id + 1), remote: source.remote, remoteOffset: id })),
  );
  for (const id of ids) await a.sent({ id });
  checkPattern(local.bytes, 1);
});

/** A promise's doorbell is rung in a later microtask, so its entry can still be changed. */
async function withSpoiledEntry(fixture, opcode, spoil) {
  const pair = fixture.pair('rc');
  const bystander = pair.sibling().connect();
  const [local, { remote }] = [pair.a.alloc(64), pair.b.alloc(64)];
  const spoiled = pair.a.qp[opcode](local, remote);
  spoil(pair.a.qp.provider.sends);
  const status = await spoiled.then(
    () => 'success',
    (error) => error.code,
  );
  assert.equal(pair.a.qp.state, status === 'success' ? 'rts' : 'error');
  await bystander.a.qp[opcode](local, remote);
  return status;
}

const MALFORMED = {
  'an unknown type': ['write', 'queue', 8, 0x10],
  'a PSN that is not the next': ['write', 'queue', 9, 1],
  'an SSN that is not the next': ['write', 'queue', 12, 2],
  'another MTU': ['write', 'queue', 6, 1],
  'another size of out-of-band data': ['write', 'queue', 5, 1],
  'more elements than were posted': ['write', 'queue', 4, 4],
  'more padding than elements': ['write', 'queue', 0, 2],
  'a length that is not that of the list': ['write', 'queue', 28, 1],
  "a read's list with another PSN": ['read', 'reads', 8, 1],
  "a read's list with no element": ['read', 'reads', 4, 1],
};

for (const [name, [opcode, queue, at, bits]] of Object.entries(MALFORMED)) {
  test(`${name} fails that queue pair alone`, async () => {
    await using fixture = await openFixture(MANA);
    const status = await withSpoiledEntry(fixture, opcode, (sends) => {
      sends[queue].bytes[at] ^= bits;
    });
    assert.equal(status, 'loc_qp_op_err');
  });
}

test('no change to an entry harms another queue pair', async () => {
  await using fixture = await openFixture(MANA);
  // The control byte is spared: a request that is no longer signalled, or is now a send, rightly never completes.
  const place = fc.nat(63).filter((at) => at !== 8);
  const changes = fc.array(fc.tuple(fc.constantFrom('queue', 'reads'), place, fc.nat(255)), { minLength: 1 });
  const property = fc.asyncProperty(fc.constantFrom('write', 'read'), changes, async (opcode, list) => {
    await withSpoiledEntry(fixture, opcode, (sends) => {
      for (const [queue, at, value] of list) sends[queue].bytes[at] = value;
    });
  });
  await fc.assert(property, { seed: 7, numRuns: 150 });
});

test('completions from before a reset are not taken for those of later requests', async () => {
  await using pair = await openPair('rc', MANA);
  const { a, b } = pair;
  a.postReceive(undefined, 1);
  a.qp.modify({ state: 'error' });
  for (const { qp } of [a, b]) qp.modify({ state: 'reset' });
  pair.connect();
  a.postReceive(undefined, 2);
  await b.qp.send();
  await a.received({ id: 2 });
});

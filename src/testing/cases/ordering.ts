/** The ordering rules of the specification's section 10.8, and what RC does to keep them. */
import assert from 'node:assert/strict';
import type { Fixture } from '../fixture.js';
import { checkBytes, checkPattern, fillPattern } from '../patterns.js';
import { checkQuiet, group, range } from './case.js';
import { stepTo } from './steps.js';
import { ping, READ, SEND, transfer, WRITE } from './transfer.js';

const LONG = 40_000;

async function readMany(fixture: Fixture, depth: number): Promise<void> {
  fixture.needs('read');
  const { a, b } = fixture.pair('rc', { connect: { maxReadAtomic: depth, maxDestReadAtomic: depth } });
  const [near, far] = [a.alloc(48 * 5000), fillPattern(b.alloc(48 * 5000))];
  for (const id of range(48)) {
    const local = near.slice(id * 5000, (id + 1) * 5000);
    a.qp.postSend({ opcode: 'read', id, local, remote: far.remote, remoteOffset: id * 5000 });
  }
  for (const id of range(48)) await a.sent({ id });
  checkPattern(near);
}

export const ordering = group('ordering', {
  async 'a write is in memory when the send behind it is received'(fixture) {
    const { a, b } = fixture.pair('rc');
    const far = b.alloc(LONG);
    b.postReceive();
    a.qp.postSend([{ opcode: 'write', local: fillPattern(a.alloc(LONG)), remote: far.remote }, { opcode: 'send' }]);
    await b.received();
    checkPattern(far);
  },

  async 'of two writes to one place, the later stays'(fixture) {
    const pair = fixture.pair('rc');
    const { a, b } = pair;
    const far = b.alloc(LONG);
    await Promise.all([1, 2].map((seed) => a.qp.write(fillPattern(a.alloc(LONG), seed), far.remote)));
    await ping(pair);
    checkPattern(far, 2);
  },

  async 'a read sees the write before it'(fixture) {
    fixture.needs('read');
    const { a, b } = fixture.pair('rc');
    const [back, { remote }] = [a.alloc(LONG), b.alloc(LONG)];
    await Promise.all([a.qp.write(fillPattern(a.alloc(LONG)), remote), a.qp.read(back, remote)]);
    checkPattern(back);
  },

  async 'a fenced write waits for the read before it'(fixture) {
    fixture.needs('read');
    const { a, b } = fixture.pair('rc');
    const [back, { remote }] = [a.alloc(LONG), fillPattern(b.alloc(LONG))];
    await Promise.all([a.qp.read(back, remote), a.qp.write(a.alloc(LONG), remote, { fence: true })]);
    checkPattern(back);
  },

  async 'a fenced send carries what the read before it fetched'(fixture) {
    fixture.needs('read');
    const { a, b } = fixture.pair('rc');
    const [relay, room] = [a.alloc(LONG), b.alloc(LONG)];
    b.postReceive(room);
    await Promise.all([a.qp.read(relay, fillPattern(b.alloc(LONG)).remote), a.qp.send(relay, { fence: true })]);
    await b.received();
    checkPattern(room);
  },

  async 'a fenced send carries what the atomic before it found'(fixture) {
    fixture.needs('atomic');
    const { a, b } = fixture.pair('rc');
    const [local, room] = [a.alloc(8), b.alloc(8)];
    b.postReceive(room);
    a.qp.postSend([
      { opcode: 'fetch_and_add', local, remote: fillPattern(b.alloc(8)).remote, add: 1n },
      { opcode: 'send', local, fence: true, inline: false },
    ]);
    await b.received();
    checkPattern(room);
  },

  async 'long and short requests of all kinds complete as they were posted'(fixture) {
    fixture.needs('read');
    const { a, b } = fixture.pair('rc');
    const [near, far] = [a.alloc(LONG), b.alloc(LONG)];
    const opcodes = range(30).map((id) => (['read', 'send', 'write'] as const)[id % 3]);
    for (const [id, opcode] of opcodes.entries()) {
      if (opcode === 'send') b.postReceive(far, id);
      a.qp.postSend({ opcode, id, local: near.slice(0, id % 2 ? 1 : LONG), remote: far.remote });
    }
    for (const [id, opcode] of opcodes.entries()) await a.sent({ id, opcode });
  },

  'reads beyond a depth of 1 wait their turn': (fixture) => readMany(fixture, 1),

  'reads beyond a greater depth wait their turn': (fixture) =>
    readMany(fixture, Math.min(16, fixture.devices[0].limits.maxReadAtomic)),

  async 'a send waits for its receive, and holds back the write behind it'(fixture) {
    const { a, b } = fixture.pair('rc');
    const [far, room] = [fillPattern(b.alloc(100), 1), b.alloc(LONG)];
    a.qp.postSend([
      { opcode: 'send', id: 1, local: fillPattern(a.alloc(LONG), 2) },
      { opcode: 'write', id: 2, local: a.alloc(100), remote: far.remote },
    ]);
    await checkQuiet(a, b);
    checkPattern(far, 1);
    b.postReceive(room);
    await a.sent({ id: 1 });
    await a.sent({ id: 2 });
    await b.received({ length: LONG });
    checkPattern(room, 2);
  },

  async 'a write with immediate waits for its receive'(fixture) {
    fixture.needs('immediate');
    const { a, b } = fixture.pair('rc');
    const far = b.alloc(LONG);
    a.qp.postSend({ opcode: 'write', local: fillPattern(a.alloc(LONG)), remote: far.remote, immediate: 5 });
    await checkQuiet(a, b);
    b.postReceive();
    await a.sent();
    await b.received({ opcode: 'receive_write', immediate: 5, length: LONG });
    checkPattern(far);
  },

  async 'a write with immediate leaves the memory of its receive alone'(fixture) {
    fixture.needs('immediate');
    const { a, b } = fixture.pair('rc');
    const room = fillPattern(b.alloc(100));
    b.postReceive(room);
    await a.qp.write(a.alloc(100), b.alloc(100).remote, { immediate: 1 });
    await b.received({ opcode: 'receive_write' });
    checkPattern(room);
  },

  async 'a send to a peer that connects late is repeated until it arrives'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false });
    b.postReceive();
    a.qp.connect(b.qp.endpoint);
    a.qp.postSend({ opcode: 'send' });
    await checkQuiet(a, b);
    b.qp.connect(a.qp.endpoint);
    await a.sent();
    await b.received();
  },

  async 'a waiting queue pair does not hold up another'(fixture) {
    const stuck = fixture.pair('rc');
    stuck.a.qp.postSend({ opcode: 'send', local: stuck.a.alloc(LONG) });
    await transfer(stuck.sibling().connect(), WRITE, { length: LONG });
  },

  async 'connections that run at once keep their data apart'(fixture) {
    const pairs = range(8).map(() => fixture.pair('rc'));
    await Promise.all(pairs.map((pair, index) => transfer(pair, index % 2 ? SEND : WRITE, { length: LONG + index })));
  },

  async 'sequence numbers wrap at 2^24'(fixture) {
    fixture.needs('read');
    for (const operation of [SEND, WRITE, READ]) {
      const pair = fixture.pair('rc', { connect: false });
      stepTo('rts', pair.a, pair.b, { sendPsn: 0xfffffe });
      stepTo('rts', pair.b, pair.a, { receivePsn: 0xfffffe });
      await transfer(pair, operation, { length: 5000 });
      await ping(pair);
    }
  },

  async 'sides with different MTUs exchange what fits the smaller'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false }).connect({ mtu: 1024 }, { mtu: 512 });
    const [message, room] = [fillPattern(a.alloc(512)), b.alloc(512)];
    b.postReceive(room);
    await a.qp.send(message);
    assert.equal((await b.received()).length, 512);
    checkBytes(room, message);
  },
});

/** ibv_create_srq(3), ibv_post_srq_recv(3) and ibv_modify_srq(3). */
import assert from 'node:assert/strict';
import { QP_TYPES, type QpType } from '../../model/attributes.js';
import type { SharedReceiveQueue } from '../../verbs/receives.js';
import type { Fixture, PairOptions } from '../fixture.js';
import type { Pair } from '../pair.js';
import { checkPattern, fillPattern } from '../patterns.js';
import {
  ANY_ERROR,
  type Bodies,
  checkNoEvent,
  checkQuiet,
  checkRefused,
  group,
  label,
  overfill,
  range,
} from './case.js';
import { post, SEND, transfer, WRITE_IMMEDIATE } from './transfer.js';

/** Side b's shared queue holds receives with the ids from 0. */
function stocked(fixture: Fixture, count: number, options?: PairOptions<'rc'>): [Pair<'rc'>, SharedReceiveQueue] {
  const pair = fixture.pair('rc', { ...options, srq: true });
  for (const id of range(count)) pair.b.postReceive(undefined, id);
  return [pair, pair.b.srq as SharedReceiveQueue];
}

async function consume({ a, b }: Pair<'rc'>, ...ids: number[]): Promise<void> {
  for (const id of ids) {
    await a.qp.send();
    await b.received({ id });
  }
}

const onTransport = (type: QpType): Bodies => ({
  async [`it receives for ${label(type)}`](fixture) {
    const pair = fixture.pair(type, { srq: true });
    const scattered = Math.min(2, pair.b.device.limits.maxSge);
    for (const length of [16, type === 'ud' ? 256 : 10_000])
      await transfer(pair, SEND, { length, elements: [1, scattered] });
  },
});

export const sharedReceives = group('srq', ...QP_TYPES.map(onTransport), {
  async 'a write with immediate takes a receive from it'(fixture) {
    fixture.needs('immediate');
    await transfer(fixture.pair('rc', { srq: true }), WRITE_IMMEDIATE, { length: 5000 });
  },

  async 'queue pairs take its receives in the order of their messages'(fixture) {
    const [first] = stocked(fixture, 6);
    const pairs = [first, first.sibling().connect(), first.sibling().connect()];
    for (const [id, index] of [2, 0, 1, 1, 0, 2].entries()) await consume(pairs[index], id);
  },

  async 'long messages that arrive together do not mix'(fixture) {
    const [first] = stocked(fixture, 0);
    const pairs = [first, first.sibling().connect(), first.sibling().connect()];
    const rooms = pairs.map(({ b }) => b.alloc(300_000));
    for (const [id, room] of rooms.entries()) first.b.postReceive(room, id);
    await Promise.all(pairs.map(({ a, b }) => a.qp.send(fillPattern(a.alloc(300_000), b.qp.qpn))));
    for (const _ of pairs) {
      const { idNumber, qpn } = (await first.b.receiveCq.next()).check();
      checkPattern(rooms[idNumber], qpn);
    }
  },

  async 'a send waits while it is empty'(fixture) {
    const [{ a, b }] = stocked(fixture, 0);
    post(a, SEND);
    await checkQuiet(a, b);
    b.postReceive();
    await a.sent();
    await b.received();
  },

  async 'when it is full it refuses the next receive, and loses none'(fixture) {
    const [pair, srq] = stocked(fixture, 0, { maxReceive: 10 });
    assert.ok(srq.size >= 10, `the size is ${srq.size}`);
    await consume(pair, ...overfill(srq.size, (ids) => srq.postReceive(ids.map((id) => ({ id })))));
  },

  async 'its receives use the keys of its own domain'(fixture) {
    const [{ a, b }, srq] = stocked(fixture, 0, { connect: false });
    using pd = b.device.createPd();
    using qp = pd.createQp({ type: 'rc', cq: b.receiveCq, srq });
    qp.connect(a.qp.endpoint);
    a.qp.connect(qp.endpoint);
    const room = b.alloc(100);
    b.postReceive(room);
    post(a, SEND, fillPattern(a.alloc(100)));
    await b.received({ qpn: qp.qpn });
    checkPattern(room);
  },

  async 'a queue pair that fails leaves the receives to the others'(fixture) {
    const [pair] = stocked(fixture, 2);
    pair.sibling().connect().b.qp.modify({ state: 'error' });
    await checkQuiet(pair.b);
    await consume(pair, 0, 1);
  },

  async 'a queue pair that is closed leaves the receives to the others'(fixture) {
    const [pair] = stocked(fixture, 2);
    const other = pair.sibling().connect();
    await consume(other, 0);
    other.b.qp.close();
    await consume(pair, 1);
  },

  async 'a receive that is too short fails only the queue pair that took it'(fixture) {
    const [pair] = stocked(fixture, 2);
    const { a, b } = pair.sibling().connect();
    post(a, SEND, a.alloc(1));
    await a.sent({ status: ANY_ERROR });
    await b.received({ id: 0, status: ANY_ERROR });
    await consume(pair, 1);
  },

  async 'a queue pair that fails raises one qp_last_wqe_reached'(fixture) {
    const [{ b }] = stocked(fixture, 2);
    b.qp.modify({ state: 'error' });
    await b.raised('qp_last_wqe_reached');
    b.qp.modify({ state: 'error' });
    await checkNoEvent(b);
  },

  async 'the limit raises one event when fewer receives remain'(fixture) {
    fixture.needs('srq_limit', 'events');
    const [pair, srq] = stocked(fixture, 6);
    srq.setLimit(4);
    assert.equal(srq.limit, 4);
    await consume(pair, 0, 1);
    await checkNoEvent(pair.b);
    await consume(pair, 2);
    await pair.b.raised('srq_limit_reached', srq);
    assert.equal(srq.limit, 0);
    await consume(pair, 3);
    await checkNoEvent(pair.b);
  },

  async 'the limit cannot be above the size'(fixture) {
    fixture.needs('srq_limit');
    const [, srq] = stocked(fixture, 0);
    checkRefused(() => srq.setLimit(srq.size + 1), 'EINVAL');
  },

  async 'it keeps its receives when it grows'(fixture) {
    fixture.needs('srq_resize');
    const [pair, srq] = stocked(fixture, 6, { maxReceive: 6 });
    await consume(pair, 0);
    srq.resize(40);
    assert.ok(srq.size >= 40, `the size is ${srq.size}`);
    for (const id of range(41).slice(6)) srq.postReceive({ id });
    await consume(pair, ...range(41).slice(1));
  },
});

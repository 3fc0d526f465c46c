/** The state machine of ibv_modify_qp(3) and of the specification's section 10.3. */
import assert from 'node:assert/strict';
import { QP_TYPES, type QpType } from '../../model/attributes.js';
import type { QpSettings } from '../../verbs/queue-pair.js';
import { checkPattern, fillPattern } from '../patterns.js';
import {
  ANY_ERROR,
  type Bodies,
  checkQuiet,
  checkRefused,
  checkState,
  group,
  KEYED_BYTES,
  label,
  range,
} from './case.js';
import { foreignRegion, writeAmiss } from './errors.js';
import { required, type Settings, STEPS, stepTo } from './steps.js';
import { offer, ping, post, SEND, transfer, WRITE } from './transfer.js';

const BEFORE = { init: 'reset', rtr: 'init', rts: 'rtr' } as const;

/** For each type, an attribute that it never takes. */
const FOREIGN: Record<QpType, Settings> = { rc: { qkey: 1 }, uc: { timeout: 14 }, ud: { remoteQpn: 2 } };

const onTransport = (type: QpType): Bodies => ({
  async [`${label(type)} reaches rts with just the required attributes`](fixture) {
    const pair = fixture.pair(type, { connect: false });
    stepTo('rts', pair.a, pair.b);
    stepTo('rts', pair.b, pair.a);
    await checkState(pair.a, 'rts');
    await transfer(pair, SEND, { length: 200 });
  },

  async [`${label(type)} takes no step without one of them`](fixture) {
    const { a, b } = fixture.pair(type, { connect: false });
    for (const state of STEPS) {
      stepTo(BEFORE[state], a, b);
      const settings = required(state, a, b);
      for (const name of Object.keys(settings)) {
        checkRefused(() => a.qp.modify({ state, ...settings, [name]: undefined }), 'EINVAL');
      }
      await checkState(a, BEFORE[state]);
    }
  },

  async [`${label(type)} takes no step with an attribute of another transport`](fixture) {
    const { a, b } = fixture.pair(type, { connect: false });
    for (const state of STEPS) {
      stepTo(BEFORE[state], a, b);
      checkRefused(() => a.qp.modify({ state, ...required(state, a, b), ...FOREIGN[type] }), 'EINVAL');
    }
  },

  async [`${label(type)} keeps the receives that were posted in init`](fixture) {
    const pair = fixture.pair(type, { connect: false });
    offer(pair.b, undefined, 5);
    post(pair.connect().a, SEND);
    await pair.b.received({ id: 5 });
  },

  async [`${label(type)} flushes its receives in order when it is moved to error`](fixture) {
    const { b } = fixture.pair(type);
    for (const id of range(5)) offer(b, undefined, id);
    b.qp.modify({ state: 'error' });
    for (const id of range(5)) await b.received({ id, status: 'wr_flush_err' });
    await checkQuiet(b);
  },

  async [`${label(type)} flushes what is posted in the error state`](fixture) {
    const { a } = fixture.pair(type);
    a.qp.modify({ state: 'error' });
    post(a, SEND, undefined, { id: 1, signaled: false });
    await a.sent({ id: 1, status: 'wr_flush_err' });
    offer(a, undefined, 2);
    await a.received({ id: 2, status: 'wr_flush_err' });
  },

  async [`${label(type)} forgets its receives in a reset, and works again`](fixture) {
    const pair = fixture.pair(type);
    await ping(pair);
    for (const id of range(3)) offer(pair.b, undefined, id);
    for (const { qp } of [pair.a, pair.b]) qp.modify({ state: 'reset' });
    await transfer(pair.connect(), SEND, { length: 200 });
  },
});

const sendErrorState = (type: QpType): Bodies => ({
  async [`${label(type)} goes on receiving after a failed send, and can send again`](fixture) {
    const pair = fixture.pair(type);
    const { a, b } = pair;
    using bad = foreignRegion(a, KEYED_BYTES);
    post(a, SEND, bad);
    await a.sent({ status: ANY_ERROR });
    await checkState(a, 'sqe');
    await ping({ a: b, b: a });
    a.qp.modify({ state: 'rts' });
    await ping(pair);
  },
});

export const states = group('states', ...QP_TYPES.map(onTransport), sendErrorState('uc'), sendErrorState('ud'), {
  async 'no state can be left out, and there is no way back but reset'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false });
    const moves = { reset: ['rtr', 'rts'], init: ['rts'], rtr: ['init', 'rtr'], rts: ['init', 'rtr'] } as const;
    for (const from of ['reset', ...STEPS] as const) {
      stepTo(from, a, b);
      for (const state of moves[from]) checkRefused(() => a.qp.modify({ state, ...required(state, a, b) }), 'EINVAL');
    }
  },

  async 'only reset leads out of error'(fixture) {
    const { a, b } = fixture.pair('rc');
    a.qp.modify({ state: 'error' });
    for (const state of STEPS) checkRefused(() => a.qp.modify({ state, ...required(state, a, b) }), 'EINVAL');
    checkRefused(() => a.qp.modify({ state: 'rts' }), 'EINVAL');
    a.qp.modify({ state: 'reset' });
    await checkState(a, 'reset');
  },

  async 'every state from init on leads to error'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false });
    for (const [id, from] of STEPS.entries()) {
      stepTo(from, a, b);
      a.postReceive(undefined, id);
      a.qp.modify({ state: 'error' });
      await a.received({ id, status: 'wr_flush_err' });
    }
  },

  async 'a send cannot be posted before rts'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false });
    for (const state of ['reset', 'init', 'rtr'] as const) {
      stepTo(state, a, b);
      checkRefused(() => post(a, SEND), 'EINVAL');
    }
  },

  async 'a queue pair in rtr receives and acknowledges'(fixture) {
    const pair = fixture.pair('rc', { connect: false });
    stepTo('rts', pair.a, pair.b);
    stepTo('rtr', pair.b, pair.a);
    await transfer(pair, SEND, { length: 5000 });
    await checkState(pair.b, 'rtr');
  },

  async 'sends that are under way are flushed in order'(fixture) {
    const { a } = fixture.pair('rc');
    for (const id of range(5)) post(a, SEND, undefined, { id });
    await checkQuiet(a);
    a.qp.modify({ state: 'error' });
    for (const id of range(5)) await a.sent({ id, status: 'wr_flush_err' });
  },

  async 'a reset forgets the sends that are under way'(fixture) {
    const pair = fixture.pair('rc');
    for (const id of range(5)) post(pair.a, SEND, undefined, { id });
    for (const { qp } of [pair.a, pair.b]) qp.modify({ state: 'reset' });
    await checkQuiet(pair.a);
    await transfer(pair.connect(), SEND, { length: 200 });
  },

  async 'a connection that failed works again after a reset'(fixture) {
    const pair = fixture.pair('rc');
    writeAmiss(pair);
    await pair.a.sent({ status: 'rem_access_err' });
    for (const { qp } of [pair.a, pair.b]) qp.modify({ state: 'reset' });
    await transfer(pair.connect(), WRITE, { length: 5000 });
  },

  async 'a refused change changes nothing'(fixture) {
    const pair = fixture.pair('rc');
    checkRefused(() => pair.b.qp.modify({ state: 'rts', access: [], remoteQpn: 2 }), 'EINVAL');
    await transfer(pair, WRITE, { length: 200 });
  },

  async "the peer's rights can be changed in rts"(fixture) {
    const pair = fixture.pair('rc', { connect: { access: [] } });
    pair.b.qp.modify({ state: 'rts', access: ['remote_write'] });
    await transfer(pair, WRITE, { length: 200 });
  },

  async 'the Q_Key can be changed in rts'(fixture) {
    const pair = fixture.pair('ud', { connect: false }).connect({ qkey: 1 }, { qkey: 2 });
    pair.b.qp.modify({ state: 'rts', qkey: 1 });
    await ping(pair);
  },

  async 'a query gives back what was set'(fixture) {
    fixture.needs('query');
    const { a, b } = fixture.pair('rc', { connect: false });
    const settings = { mtu: 512, receivePsn: 0x123456, sendPsn: 0x654321, minRnrTimer: 9, timeout: 17 } as const;
    const expected = { ...settings, state: 'rts', retryCount: 5, rnrRetry: 4, remoteQpn: b.qp.qpn } as const;
    stepTo('rts', a, b, expected);
    const found = a.qp.query();
    for (const [name, value] of Object.entries(expected)) {
      assert.equal(
        found[name as keyof QpSettings],
        value,
        `${name} is ${found[name as keyof QpSettings]}, not ${value}`,
      );
    }
    assert.equal(found.path?.gid, b.device.address);
    assert.deepEqual(found.access, ['remote_write', 'remote_read']);
  },

  async 'sqd holds new sends back until rts'(fixture) {
    fixture.needs('drain');
    const { a, b } = fixture.pair('rc');
    const room = b.alloc(100);
    b.postReceive(room);
    a.qp.modify({ state: 'sqd' });
    post(a, SEND, fillPattern(a.alloc(100)));
    await checkQuiet(a, b);
    await ping({ a: b, b: a });
    a.qp.modify({ state: 'rts' });
    await a.sent();
    await b.received();
    checkPattern(room);
  },
});

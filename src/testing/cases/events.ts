/** ibv_get_async_event(3): what no completion reports. */
import { checkNoEvent, checkState, group, pause, range } from './case.js';
import { writeAmiss } from './errors.js';
import { stepTo } from './steps.js';
import { ping, post, SEND, transfer, WRITE } from './transfer.js';

export const events = group('events', {
  async 'traffic that succeeds raises none'(fixture) {
    fixture.needs('events');
    const pair = fixture.pair('rc');
    await transfer(pair, WRITE, { length: 10_000 });
    await Promise.all([pair.a, pair.b].map(checkNoEvent));
  },

  async 'comm_est: the first packet reaches a queue pair in rtr'(fixture) {
    const pair = fixture.pair('rc', { connect: false });
    stepTo('rts', pair.a, pair.b);
    stepTo('rtr', pair.b, pair.a);
    await ping(pair);
    await pair.b.raised('comm_est');
    await ping(pair);
    await checkNoEvent(pair.b);
  },

  async 'qp_access_err: the peer uses a key that does not allow its write'(fixture) {
    const pair = fixture.pair('rc');
    writeAmiss(pair);
    await pair.b.raised('qp_access_err');
  },

  async 'qp_req_err: the peer sends packets longer than the MTU'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false }).connect({ mtu: 1024 }, { mtu: 256 });
    post(a, WRITE, a.alloc(8192), { remote: b.alloc(8192).remote });
    await b.raised('qp_req_err');
  },

  async 'sq_drained: an idle queue pair drains at once'(fixture) {
    fixture.needs('drain');
    const { a } = fixture.pair('rc');
    a.qp.modify({ state: 'sqd', notifyDrained: true });
    await a.raised('sq_drained');
    await checkState(a, 'sqd');
  },

  async 'sq_drained: it waits for the send that has begun'(fixture) {
    fixture.needs('drain', 'events');
    const { a, b } = fixture.pair('rc');
    post(a, SEND);
    await pause();
    a.qp.modify({ state: 'sqd', notifyDrained: true });
    await checkNoEvent(a);
    b.postReceive();
    await a.raised('sq_drained');
    await a.sent();
  },

  async 'cq_err: a completion queue overruns'(fixture) {
    fixture.needs('events');
    const { a, b } = fixture.pair('rc', { connect: false });
    using cq = a.device.createCq({ size: 4 });
    const count = 2 * cq.size + 2;
    using qp = a.pd.createQp({ type: 'rc', cq, maxSend: count, maxReceive: 1 });
    qp.connect(b.qp.endpoint);
    b.qp.connect(qp.endpoint);
    const [local, { remote }] = [a.alloc(8), b.alloc(8)];
    qp.postSend(range(count).map(() => ({ opcode: 'write', local, remote })));
    await a.raised('cq_err', cq);
  },

  async 'a queue pair with an unread event closes at once'(fixture) {
    fixture.needs('events');
    const pair = fixture.pair('rc');
    writeAmiss(pair);
    await pair.a.sent({ status: 'rem_access_err' });
    pair.b.qp.close();
    await checkNoEvent(pair.b);
  },
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { twoSides } from '../faults/support.js';
import { until } from '../support/processes.js';

const UNSIGNALLED = { opcode: 'send', signaled: false };
const delivered = (side) => until('the acknowledgement', () => side.device.counters().rdma_sends === 1, 5);

test('an unsignalled send is acknowledged unasked, and goes once', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  a.qp.postSend(UNSIGNALLED);
  await b.qp.receive();
  await delivered(a);
  assert.equal(b.device.counters().duplicate_request, 0);
});

for (const [how, end] of Object.entries({ closes: (qp) => qp.close(), fails: (qp) => qp.modify({ state: 'error' }) })) {
  test(`it is also acknowledged when the receiver ${how} at once`, async (t) => {
    const { a, b, connect } = await twoSides(t, { forB: { strict: true } });
    connect();
    const received = b.qp.receive();
    a.qp.postSend(UNSIGNALLED);
    await received;
    end(b.qp);
    await delivered(a);
  });
}

test('a peer that acknowledges only when asked is asked, with no retry to spend', async (t) => {
  const { a, b } = await twoSides(t, { forB: { faults: ['drop,opcode=ack,nth=1'] } });
  // One packet in 16 asks in any case.
  const psn = 1;
  a.qp.modify({
    state: 'rtr',
    path: { gid: b.device.address },
    mtu: 1024,
    remoteQpn: b.qp.qpn,
    receivePsn: 0,
    maxDestReadAtomic: 1,
    minRnrTimer: 1,
  });
  a.qp.modify({ state: 'rts', sendPsn: psn, timeout: 16, retryCount: 0, rnrRetry: 0, maxReadAtomic: 1 });
  b.qp.connect({ ...a.qp.endpoint, psn });
  b.qp.postReceive({});
  a.qp.postSend(UNSIGNALLED);
  await delivered(a);
  assert.equal(a.qp.state, 'rts');
});

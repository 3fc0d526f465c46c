import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startOn } from '../support/nic.js';
import { freshAddress, until } from '../support/processes.js';
import { needs } from '../support/tools.js';
import { twoSides } from './support.js';

const IMPATIENT = { timeout: 12, retryCount: 1 };
const hex = (value) => `0x${value.toString(16)}`;

const says = ({ lines }, text) =>
  until(`"${text}"`, () => lines.some((line) => line.includes(text)), 5).catch(() =>
    assert.fail(`"${text}" is not among:\n${lines.join('\n')}`),
  );

/** The error and the sender's line both carry the cause. */
async function fails(side, request, code, cause) {
  await assert.rejects(request, (error) => {
    assert.equal(error.code, code);
    assert.ok(error.message.includes(cause), error.message);
    return true;
  });
  await says(side, `completes with ${code}`);
  await says(side, cause);
}

test('a write past the end of a region', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  const { address, rkey } = b.memory.remote;
  const cause = `rkey ${hex(rkey)} covers 16384 bytes at ${hex(address)}, but 100 bytes at ${hex(address + 16_300n)} were asked for`;
  await fails(a, a.qp.write(a.memory.slice(0, 100), { address: address + 16_300n, rkey }), 'rem_access_err', cause);
  await says(b, `fails with the event qp_access_err: ${cause}`);
});

test('a stale rkey', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  const { remote } = b.memory;
  b.memory.close();
  await fails(a, a.qp.read(a.memory, remote), 'rem_access_err', `rkey ${hex(remote.rkey)} names no registered memory`);
});

test('a region without remote write access', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  await fails(
    a,
    a.qp.write(a.memory, b.pd.alloc(16_384).remote),
    'rem_access_err',
    'was registered without remote write access',
  );
});

test('a queue pair whose access flags forbid reads', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect({}, { access: ['remote_write'] });
  await fails(
    a,
    a.qp.read(a.memory, b.memory.remote),
    'rem_inv_req_err',
    'access flags (qp_access_flags) lack remote read',
  );
});

test('a buffer of another protection domain', async (t) => {
  const { a, connect } = await twoSides(t);
  connect();
  const foreign = a.device.createPd().alloc(1000);
  await fails(a, a.qp.send(foreign), 'loc_prot_err', `lkey ${hex(foreign.lkey)} belongs to another protection domain`);
});

test('no receive was posted', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect({ rnrRetry: 0 });
  await fails(a, a.qp.send(a.memory), 'rnr_retry_exc_err', 'no receive was posted at the peer, and rnr_retry is 0');
  await says(b, `drops a send packet from ${a.device.address}: no receive was posted`);
});

test('a receive that is too short', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  const cause = 'the receive has room for 10 bytes, and the message has 100 or more';
  await Promise.all([
    fails(b, b.qp.receive(b.memory.slice(0, 10)), 'loc_len_err', cause),
    fails(a, a.qp.send(a.memory.slice(0, 100)), 'rem_inv_req_err', cause),
  ]);
});

test('the peer is still in INIT', async (t) => {
  const { a, b } = await twoSides(t);
  a.qp.connect(b.qp.endpoint, IMPATIENT);
  const cause = `queue pair ${hex(b.qp.qpn)} is still in INIT, and must be moved to RTR`;
  await fails(a, a.qp.send(), 'retry_exc_err', cause);
  await says(b, `is dropped: ${cause}`);
});

test('the MTUs differ', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect({ mtu: 4096 }, { mtu: 1024 });
  const cause = 'the MTUs differ: a packet within a message carries 4096 bytes, and the path MTU here is 1024';
  await fails(a, a.qp.write(a.memory, b.memory.remote), 'rem_inv_req_err', cause);
});

test('the first PSNs differ', async (t) => {
  const { a, b } = await twoSides(t);
  const { psn } = a.qp.endpoint;
  const wrong = (psn + 1000) % 2 ** 24;
  a.qp.connect(b.qp.endpoint, IMPATIENT);
  b.qp.connect({ ...a.qp.endpoint, psn: wrong });
  await fails(a, a.qp.send(), 'retry_exc_err', `its rq_psn is ${hex(wrong)}, but this side's sq_psn is ${hex(psn)}`);
  await says(b, "does the sender's sq_psn equal this side's rq_psn?");
});

test('a wrong queue-pair number', async (t) => {
  const { a, b } = await twoSides(t);
  a.qp.connect({ ...b.qp.endpoint, qpn: 0x999 }, IMPATIENT);
  await fails(a, a.qp.send(), 'retry_exc_err', `${b.device.address} has no queue pair 0x999`);
});

test('a datagram with the wrong Q_Key, and one whose receive has no room for the routing header', async (t) => {
  const { a, b } = await twoSides(t, { type: 'ud' });
  a.qp.ready({ qkey: 1 });
  b.qp.ready({ qkey: 2 });
  const to = { ah: a.pd.createAddressHandle({ gid: b.device.address }), qpn: b.qp.qpn };
  await a.qp.send(undefined, to);
  await says(b, "its Q_Key is 0x1, and the queue pair's is 0x2");
  const received = b.qp.receive(b.memory.slice(0, 100));
  await a.qp.send(a.memory.slice(0, 100), { ...to, qkey: 2 });
  await fails(b, received, 'loc_len_err', '140 or more with its 40-byte routing header');
});

test('a completion queue that is too small', async (t) => {
  const { a, b } = await twoSides(t);
  const qp = a.pd.createQp({ type: 'uc', cq: a.device.createCq({ size: 1 }) });
  qp.connect(b.qp.endpoint);
  qp.postSend([{ opcode: 'send' }, { opcode: 'send' }, { opcode: 'send' }]);
  await says(a, 'fails with the event qp_fatal: its completion queue has overrun');
  await says(a, 'a completion queue fails with the event cq_err: it is full');
});

test('a port that goes down, and a packet that the system refuses', async (t) => {
  const { a, b } = await twoSides(t, { type: 'ud', forA: { link: 'udp' }, forB: { faults: ['link-down,after=1ms'] } });
  await says(b, 'the port fails with the event port_err');
  a.qp.ready({ qkey: 1 });
  await a.qp.send(undefined, { ah: a.pd.createAddressHandle({ gid: '127.255.255.255' }), qpn: 2 });
  await says(a, 'a packet is lost: sending to 127.255.255.255: permission denied');
});

test('repeats of a line are counted', async (t) => {
  const { a, b, connect } = await twoSides(t);
  connect();
  a.qp.postReceive(Array.from({ length: 100 }, () => ({})));
  a.qp.modify({ state: 'error' });
  a.device.closeAll();
  await says(a, 'receive completes with wr_flush_err (status 5): the queue pair is in an error state (99 more)');
  assert.deepEqual([a.lines.length, b.lines.length], [2, 0]);
});

test(
  "a stock program's probes are not mistakes, and a connection that nobody awaits is one",
  needs('rping'),
  async () => {
    const address = freshAddress();
    const { stderr } = await startOn({ address, explain: true }, ['rping', '-c', '-a', address]).ended;
    assert.match(stderr, /fails: REJECTED with reason 8: nothing listens on that port/);
    assert.doesNotMatch(stderr, /a call is refused/);
  },
);

import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { closeSync, constants, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { open } from 'verbwire';
import { Gid } from '../../dist/model/gid.js';
import { CmEventType, NO_PARAMETERS, PortSpace } from '../../dist/nic/cm/types.js';
import { EmbeddedNic } from '../../dist/providers/embedded.js';
import { CaptureReader } from '../../dist/wire/capture/reader.js';
import { freshAddress, run, start, succeed, until } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';
import { twoSides } from './support.js';

function packetsIn(file) {
  const reader = new CaptureReader();
  const packets = [];
  reader.push(readFileSync(file));
  for (let packet = reader.next(); packet; packet = reader.next()) {
    const { direction, comment, seconds, nanoseconds } = packet;
    packets.push({ direction, comment, milliseconds: 1000 * (seconds % 1e6) + nanoseconds / 1e6 });
  }
  assert.equal(reader.end().isTruncated, false);
  return packets;
}

for (const link of ['auto', 'udp']) {
  test(`corrupted packets are caught by the ICRC, in both directions, with the link ${link}`, async (t) => {
    const faults = ['corrupt,opcode=write,nth=2', 'corrupt,opcode=read_response,nth=2'];
    const { a, b, connect } = await twoSides(t, { forA: { link, faults }, forB: { link } });
    connect();
    const sent = Buffer.from(randomFillSync(a.memory.bytes));
    await a.qp.write(a.memory, b.memory.remote);
    a.memory.bytes.fill(0);
    await a.qp.read(a.memory, b.memory.remote);
    assert.deepEqual(a.memory.bytes, sent);
    assert.deepEqual([a.device.counters().icrc_err, b.device.counters().icrc_err], [1, 1]);
  });
}

test('a rule picks by opcode, direction and place', async (t) => {
  const capture = join(scratchFolder(), 'out.pcapng');
  const faults = ['duplicate,opcode=write,every=3', 'delay=30ms,direction=in,nth=2'];
  const { a, b, connect } = await twoSides(t, { forA: { faults, capture } });
  connect();
  for (let count = 0; count < 6; count++) await a.qp.write(undefined, b.memory.remote);
  const packets = packetsIn(capture);
  const comments = (way) => packets.filter(({ direction }) => direction === way).map(({ comment }) => comment);
  const duplicate = `verbwire fault: duplicate (${faults[0]})`;
  assert.deepEqual(comments('out'), [
    undefined,
    undefined,
    undefined,
    duplicate,
    undefined,
    undefined,
    undefined,
    duplicate,
  ]);
  assert.deepEqual(comments('in').slice(0, 3), [undefined, `verbwire fault: delay (${faults[1]})`, undefined]);
  assert.ok(packets[3].milliseconds - packets[2].milliseconds >= 29);
});

test('a reordered packet goes behind the next', async (t) => {
  const { a, b, connect } = await twoSides(t, { forA: { faults: ['reorder,opcode=write,nth=2'] } });
  connect();
  await a.qp.write(a.memory, b.memory.remote);
  assert.ok(b.device.counters().out_of_seq_request > 0);
});

test('the same seed loses the same datagrams', async (t) => {
  const survivors = async (seed) => {
    const { a, b } = await twoSides(t, { type: 'ud', forA: { faults: ['drop=50%'], seed } });
    for (const { qp } of [a, b]) qp.ready();
    const to = { ah: a.pd.createAddressHandle({ gid: b.device.address }), qpn: b.qp.qpn };
    for (let immediate = 0; immediate < 64; immediate++) {
      b.qp.postReceive({ local: b.memory });
      await a.qp.send(undefined, to, { immediate });
    }
    const arrived = [];
    while (arrived.length < a.device.counters().shm_sent_pkts) arrived.push((await b.qp.receiveCq.next()).immediate);
    return arrived;
  };
  const first = await survivors(1);
  assert.ok(first.length > 16 && first.length < 48);
  assert.deepEqual(await survivors(1), first);
  assert.notDeepEqual(await survivors(2), first);
});

test('a link that goes down and comes back raises both events, and RC rides it out', async (t) => {
  const { a, b, connect } = await twoSides(t, { forA: { faults: ['link-down,for=300ms'] } });
  connect();
  await a.qp.write(a.memory, b.memory.remote);
  assert.equal((await a.device.nextEvent()).type, 'port_active');
  assert.equal(a.device.port.state, 'active');
  await using device = await open({ faults: ['link-down,after=10ms'] });
  assert.equal((await device.nextEvent()).type, 'port_err');
  assert.equal(device.port.state, 'down');
});

test('a fatal fault flushes all, refuses new objects, and lets the old ones close', async (t) => {
  const { a } = await twoSides(t, { forA: { faults: ['device-fatal,after=500ms'] } });
  await assert.rejects(a.qp.receive(a.memory), { code: 'wr_flush_err', message: /the device has failed/ });
  assert.equal((await a.device.nextEvent()).type, 'device_fatal');
  assert.throws(() => a.device.createPd(), { code: 'EIO' });
  a.qp.close();
});

test('the nth call of a verb fails, and leaves nothing behind', async () => {
  await using device = await open({ faults: ['fail,verb=create_qp,nth=3,errno=EAGAIN'] });
  const [pd, cq] = [device.createPd(), device.createCq()];
  const outcomes = Array.from({ length: 4 }, () => {
    try {
      return pd.createQp({ type: 'rc', cq }).state;
    } catch (error) {
      return error.code;
    }
  });
  assert.deepEqual(outcomes, ['init', 'init', 'EAGAIN', 'init']);
});

test('the nth request completes with the chosen status, is not carried out, and flushes the rest', async (t) => {
  const { a, b, connect } = await twoSides(t, { forA: { faults: ['complete,status=rem_op_err,nth=2'] } });
  connect();
  const writes = [0, 1, 2].map((at) => a.qp.write(Uint8Array.of(9), b.memory.slice(at).remote));
  const outcomes = (await Promise.allSettled(writes)).map(({ reason }) => reason?.code);
  assert.deepEqual(outcomes, [undefined, 'rem_op_err', 'wr_flush_err']);
  assert.deepEqual([...b.memory.bytes.subarray(0, 3)], [9, 0, 0]);
});

test('a receive can be given a status too', async (t) => {
  const { a, b, connect } = await twoSides(t, { forB: { faults: ['complete,opcode=recv,status=loc_len_err'] } });
  connect();
  const outcomes = await Promise.allSettled([b.qp.receive(b.memory), a.qp.send()]);
  assert.deepEqual(
    outcomes.map(({ reason }) => reason?.code),
    ['loc_len_err', 'rem_op_err'],
  );
});

for (const strict of [false, true]) {
  test(`unsignalled sends ${strict ? 'keep' : 'free'} their slots when strict is ${strict}`, async (t) => {
    const { a, b, connect } = await twoSides(t, { forA: { strict }, capacity: { maxSend: 7 } });
    connect();
    const write = { opcode: 'write', remote: b.memory.remote, signaled: false };
    a.qp.postSend([...Array(6).fill(write), { ...write, signaled: true }]);
    await a.qp.sendCq.next();
    a.qp.postSend(Array(7).fill(write));
    await until('all to be delivered', () => a.device.counters().rdma_sends === 14);
    if (strict) assert.throws(() => a.qp.postSend(write), { code: 'ENOMEM' });
    else await a.qp.write(undefined, b.memory.remote);
  });

  test(`an lkey ${strict ? 'fails' : 'serves'} as an rkey when strict is ${strict}`, async (t) => {
    const { a, b, connect } = await twoSides(t, { forB: { strict } });
    connect();
    await a.qp.write(a.memory, b.memory.remote);
    const write = a.qp.write(a.memory, { ...b.memory.remote, rkey: b.memory.lkey });
    await (strict
      ? assert.rejects(write, { code: 'rem_access_err', message: /is a region's lkey, not its rkey/ })
      : write);
  });
}

test('wrong options are refused by name, and leave the address free', async () => {
  const address = freshAddress();
  for (const [options, message] of [
    [{ faults: 'drop=1%' }, /must be an array/],
    [{ faults: ['dorp'] }, /did you mean drop/],
    [{ seed: -1 }, /seed is -1/],
    [{ strict: 'yes' }, /strict is "yes"/],
    [{ link: 'tcp' }, /link is "tcp"/],
    [{ capture: '/no/such/folder/out.pcapng' }, /cannot write the capture .*no such file or directory/],
  ]) {
    await assert.rejects(open({ address, ...options }), { message });
  }
  (await open({ address })).close();
});

test('a capture that runs out of room ends with a whole packet', async () => {
  const capture = join(scratchFolder(), 'out.pcapng');
  const script = `
    import { open } from 'verbwire';
    process.on('SIGXFSZ', () => {});
    const device = await open({ capture: process.argv[1] });
    const pd = device.createPd();
    const [qp, memory] = [pd.createQp({ type: 'rc', cq: device.createCq() }), pd.alloc(1 << 20, { access: ['local_write', 'remote_write'] })];
    qp.connect(qp.endpoint);
    await qp.write(memory, memory.remote);`;
  const limited = ['prlimit', '--fsize=10000', process.execPath, '--input-type=module', '-e', script, capture];
  const { code, stderr } = await run(limited, { cwd: inProject('.') });
  assert.deepEqual([code, stderr], [0, 'verbwire: the capture stops after 2 packets: file too large\n']);
  assert.equal(packetsIn(capture).length, 2);
});

async function writeToSelf(device, bytes) {
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'rc', cq: device.createCq() });
  const memory = pd.alloc(bytes, { access: ['local_write', 'remote_write'] });
  qp.connect(qp.endpoint);
  await qp.write(memory, memory.remote);
}

test('a pipe whose reader is late gets the whole capture', async (t) => {
  const [pipe, copy] = ['pipe', 'copy'].map((name) => join(scratchFolder(), name));
  await succeed(['mkfifo', pipe]);
  await assert.rejects(open({ capture: pipe }), /start the reader of a pipe first/);
  const idleReader = openSync(pipe, constants.O_RDONLY | constants.O_NONBLOCK);
  t.after(() => closeSync(idleReader));
  const device = await open({ capture: pipe });
  await writeToSelf(device, 1 << 20);
  const reader = start(['sh', '-c', 'exec < "$0"; echo reading; exec cat > "$1"', pipe, copy]);
  await reader.printed(/reading/);
  await device.closeAll();
  await reader.succeeded();
  assert.ok(packetsIn(copy).length > 256);
});

test('of two captures to one file, the earlier stops and the later is whole', async (t) => {
  const warn = t.mock.method(process.stderr, 'write', () => true);
  const capture = join(scratchFolder(), 'out.pcapng');
  const [earlier, later] = [await open({ capture }), await open({ capture })];
  await writeToSelf(later, 8);
  await writeToSelf(earlier, 10_000);
  for (const device of [earlier, later]) await device.closeAll();
  assert.match(warn.mock.calls[0].arguments[0], /give each run a file of its own/);
  assert.equal(packetsIn(capture).length, 2);
});

test("a listener's refusal of another type of queue pair is part of its run's traffic", async (t) => {
  const capture = join(scratchFolder(), 'out.pcapng');
  const [server, client] = [new EmbeddedNic({ capture }), new EmbeddedNic({})];
  for (const host of [server, client]) t.after(() => host.close());
  const listener = server.nic.cm.createId(server.run, PortSpace.Tcp, 'rc');
  listener.bind({ ip: Gid.parse('0.0.0.0'), port: 7471 });
  listener.listen();
  const id = client.nic.cm.createId(client.run, PortSpace.Tcp, 'uc');
  const events = [];
  id.onEvent = ({ type }) => events.push(type);
  id.resolveAddress(undefined, { ip: server.nic.port.address, port: 7471 });
  id.resolveRoute();
  id.connect(NO_PARAMETERS);
  client.transmit();
  await until('the refusal', () => events.includes(CmEventType.Rejected));
  assert.deepEqual(new Set(packetsIn(capture).map(({ direction }) => direction)), new Set(['in', 'out']));
});

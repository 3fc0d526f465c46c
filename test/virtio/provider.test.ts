import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CompletionBatch, open } from 'verbwire';
import { checkPattern, fillPattern } from 'verbwire/testing';
import { Control } from '../../dist/adapters/virtio/driver/control.js';
import { FrontEnd } from '../../dist/adapters/virtio/vhost-user/front-end.js';
import { succeed, until, VERBWIRE } from '../support/processes.js';
import { inProject, scratchFolder } from '../support/tools.js';
import { connectedPair, startDevice } from './support.js';

test('verbwire check has no failure', async () => {
  const { stdout } = await succeed([...VERBWIRE, 'check', '--provider', 'virtio', '--json']);
  const { passed, failed } = JSON.parse(stdout);
  assert.equal(failed, 0);
  assert.ok(passed >= 300, `only ${passed} cases passed`);
});

test("a region of any alignment and address, in the caller's own memory", async () => {
  await using guest = await open({ provider: 'virtio' });
  await using host = await open();
  const [a, b] = connectedPair(guest, host);
  const bytes = Buffer.alloc(16 << 20).subarray(4093);
  const region = a.pd.register(bytes, { access: ['local_write', 'remote_write'], address: 2n ** 63n + 5n });
  await b.write(fillPattern(b.pd.alloc(bytes.length), 9), region.remote);
  checkPattern(bytes, 9);
});

test('a loop that polls it drives a peer in the same thread', async () => {
  await using guest = await open({ provider: 'virtio' });
  await using host = await open();
  const [a, b] = connectedPair(guest, host);
  b.postReceive({});
  a.postSend({ opcode: 'send' });
  const batch = new CompletionBatch();
  while (a.sendCq.poll(batch) === 0);
  assert.equal(batch.at(0).status, 'success');
});

test('indices wrap, and more completions wait than a ring holds', async () => {
  await using device = await open({ provider: 'virtio' });
  const cq = device.createCq({ size: 3000 });
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'rc', cq, maxSend: 1000 });
  qp.connect(qp.endpoint);
  const { remote } = pd.alloc(8, { access: ['local_write', 'remote_write'] });
  const tryPost = (id) => {
    try {
      qp.postSend({ opcode: 'write', id, remote });
      return true;
    } catch (error) {
      assert.equal(error.code, 'ENOMEM');
      return false;
    }
  };
  for (let first = 0; first < 66_000; first += 3000) {
    for (let id = first; id < first + 3000; id++) if (!tryPost(id)) await until('room', () => tryPost(id));
    for (let id = first; id < first + 3000; id++) assert.equal(Number((await cq.next()).id), id);
  }
});

test('a process with a device ends by itself, once nothing is awaited', async () => {
  const script = `const { open } = await import('verbwire');
    const device = await open({ provider: 'virtio' });
    const qp = device.createPd().createQp({ type: 'rc', cq: device.createCq() });
    qp.connect(qp.endpoint);
    await Promise.all([qp.receive(), qp.send()]);
    console.log('done');`;
  const { stdout } = await succeed([process.execPath, '--input-type=module', '-e', script], { cwd: inProject('') });
  assert.equal(stdout, 'done\n');
});

test('when the device goes, what is awaited is flushed, and closing works', async () => {
  const { socket, program } = await startDevice();
  const device = await open({ provider: 'virtio', device: socket });
  const [a] = connectedPair(device, device);
  const waiting = [a.receive(), a.send()].map((promise) => assert.rejects(promise, /device has gone/));
  program.kill();
  await Promise.all(waiting);
  assert.equal(device.pollEvent().type, 'device_fatal');
  assert.equal(a.state, 'error');
  await assert.rejects(a.send(), /device has gone/);
  assert.throws(() => device.createPd(), { code: 'ENODEV' });
  device.closeAll();
});

test('also a receive that is half filled', async () => {
  const { socket, program } = await startDevice(['--fault', 'drop,opcode=send,nth=2,every=1']);
  await using device = await open({ provider: 'virtio', device: socket });
  const [a, b] = connectedPair(device, device);
  const flushed = assert.rejects(b.receive(b.pd.alloc(10_000)), /device has gone/);
  await assert.rejects(a.send(a.pd.alloc(10_000)), { code: 'retry_exc_err' });
  program.kill();
  await flushed;
});

test('a process that was stopped while it waited for an answer keeps its device', async (t) => {
  await using device = await open({ provider: 'virtio' });
  const { block } = FrontEnd.prototype;
  let now = 0;
  t.mock.method(performance, 'now', () => now);
  t.mock.method(FrontEnd.prototype, 'block', function () {
    const isThere = block.call(this);
    const control = this.queue(0);
    if (control.lastUsed !== control.usedIndex) now += 3_600_000;
    return isThere;
  });
  while (now === 0) assert.equal(device.port.state, 'active');
  assert.equal(device.pollEvent(), undefined);
});

test('a device whose queues are too short for the driver is refused', () => {
  assert.throws(() => new Control({ queue: () => ({ size: 32 }) }), { code: 'ENODEV', message: /queue-size is 32/ });
});

test('closing leaves no descriptor behind, on either side', async () => {
  const { socket, daemonPid } = await startDevice();
  const count = () => ['self', daemonPid].map((pid) => readdirSync(`/proc/${pid}/fd`).length);
  const before = count();
  for (let round = 0; round < 5; round++) {
    await using device = await open({ provider: 'virtio', device: socket });
    connectedPair(device, device);
  }
  await until('the descriptors to be closed', () => count().every((open, side) => open <= before[side]));
});

test("a device's limits are the provider's", async () => {
  const { socket } = await startDevice(['--max-qp', '2', '--max-mr-size', '64k']);
  await using device = await open({ provider: 'virtio', device: socket });
  const [{ pd, sendCq: cq }] = connectedPair(device, device);
  assert.equal(device.limits.maxQp, 2);
  assert.throws(() => pd.createQp({ type: 'ud', cq }), { code: 'ENOMEM', message: /its 2 queue pairs/ });
  assert.throws(() => pd.alloc(65_537), { code: 'EINVAL', message: /65536/ });
});

test('a device that cannot be had is named', async () => {
  const refused = (options, message) => assert.rejects(open({ provider: 'virtio', ...options }), { message });
  await refused({ device: join(scratchFolder(), 'nothing') }, /no `verbwire virtio` listens on .*nothing/);
  await refused({ device: 'ff:1f.7' }, /no virtio-rdma device at the PCI address ff:1f.7/);
  await refused({ device: 7 }, /a socket's path or a PCI address/);
  await refused({ device: 'rdma.sock', strict: true }, /"strict" cannot be set/);
});

test("a run's faults reach its own guest as refusals and events, and no other", async () => {
  await using other = await open({ provider: 'virtio' });
  await using refusing = await open({ provider: 'virtio', faults: ['fail,verb=create_cq,nth=1,errno=EACCES'] });
  assert.throws(() => refusing.createCq(), { code: 'EACCES' });
  refusing.createCq();

  await using unplugged = await open({ provider: 'virtio', faults: ['link-down,after=1s'] });
  if (unplugged.port.state === 'active') assert.equal((await unplugged.nextEvent()).type, 'port_err');
  assert.deepEqual([unplugged.port.state, other.port.state, other.pollEvent()], ['down', 'active', undefined]);
});

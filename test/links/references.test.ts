import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { open } from 'verbwire';
import { RING_BYTES, RingReader, RingWriter } from '../../dist/links/rings.js';
import { Extents } from '../../dist/model/extents.js';
import { Gid } from '../../dist/model/gid.js';
import { addressOf } from '../../dist/os/memory.js';
import { allocateShared, HEAP_BYTES, sharedHeap } from '../../dist/os/shared-heap.js';
import { ALL_RIGHTS, twoSides } from '../faults/support.js';
import { freshAddress, start, until } from '../support/processes.js';
import { inProject } from '../support/tools.js';

const LENGTH = 65_536;

/** Connected, and each has mapped the other's heap. */
async function sidesWithMemory(t) {
  const { a, b, connect } = await twoSides(t);
  connect();
  const [here, there] = [a, b].map(({ pd }) => pd.alloc(LENGTH, { access: ALL_RIGHTS }));
  const readers = () => [a, b].flatMap(({ device }) => device.provider.host.memoryLinks.readers);
  await a.qp.write(here, there.remote);
  await a.qp.read(here, there.remote);
  await until('the heaps to be mapped', () => readers().every(({ references }) => references.heap));
  return { a, b, here, there, readers };
}

test('writes, reads and sends between NICs leave no copy in the rings', async (t) => {
  const { a, b, here, there, readers } = await sidesWithMemory(t);
  const transfers = [
    [here, () => a.qp.write(here, there.remote)],
    [there, () => a.qp.read(here, there.remote)],
    [here, () => Promise.all([b.qp.receive(there), a.qp.send(here)])],
  ];
  for (const [source, transfer] of transfers) {
    const data = Buffer.from(randomFillSync(source.bytes));
    await transfer();
    assert.ok(here.bytes.equals(data) && there.bytes.equals(data));
    assert.ok(readers().every(({ bytes }) => !Buffer.from(bytes.buffer).includes(data.subarray(0, 64))));
  }
});

const ENDINGS = {
  'its queue pair is closed': ({ a }) => a.qp.close(),
  'its queue pair fails': ({ a }) => a.qp.modify({ state: 'error' }),
  'its queue pair is reset': ({ a }) => a.qp.modify({ state: 'reset' }),
  'its region is closed': ({ here }) => here.close(),
  'its device is closed': ({ a }) => a.device.closeAll(),
};

for (const [ending, end] of Object.entries(ENDINGS)) {
  test(`a peer gets what was sent, though the memory changes once ${ending}`, async (t) => {
    const sides = await sidesWithMemory(t);
    const { a, b, here, there } = sides;
    const data = Buffer.from(randomFillSync(here.bytes));
    const received = b.qp.receive(there);
    a.qp.postSend({ opcode: 'send', local: here });
    end(sides);
    here.bytes.fill(0);
    await received;
    assert.ok(there.bytes.equals(data));
  });
}

const SENDER = `
  import { open } from 'verbwire';
  const device = await open({ address: process.argv[1] });
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'rc', cq: device.createCq() });
  const region = pd.alloc(${LENGTH});
  qp.connect(JSON.parse(process.argv[2]));
  const [first, second] = [qp.receive(), qp.receive()];
  console.log(JSON.stringify(qp.endpoint));
  await first;
  await qp.send(region);
  await second;
  region.bytes.fill(7);
  qp.postSend({ opcode: 'send', local: region, signaled: false });`;

test('what a process has sent arrives whole after it has ended', async () => {
  await using device = await open();
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'rc', cq: device.createCq() });
  const region = pd.alloc(LENGTH);
  const command = [process.execPath, '--input-type=module', '-e', SENDER, freshAddress(), JSON.stringify(qp.endpoint)];
  const sender = start(command, { cwd: inProject('.') });
  qp.connect(JSON.parse((await sender.printed(/.*\n/))[0]));
  await Promise.all([qp.receive(region), qp.send()]);
  await until('the heap to be mapped', () => device.provider.host.memoryLinks.readers[0].references.heap);
  const last = qp.receive(region);
  qp.postSend({ opcode: 'send', signaled: false });
  // Nothing runs this NIC while its thread waits here.
  const hasEnded = () => /\) Z /.test(readFileSync(`/proc/${sender.pid}/stat`, 'latin1'));
  for (const end = Date.now() + 30_000; !hasEnded(); ) assert.ok(Date.now() < end, 'the sender does not end');
  await last;
  assert.ok(region.bytes.every((byte) => byte === 7));
});

test('a reference is either taken by the reader or resolved by the writer', () => {
  const source = new Uint8Array(allocateShared(LENGTH)).fill(1);
  const payload = new Extents();
  const buffer = new ArrayBuffer(RING_BYTES);
  const reader = new RingReader(buffer, Gid.ZERO);
  const writer = new RingWriter(buffer, assert.fail, () => reader.references.useHeap(reader));
  payload.setOwn(addressOf(source), LENGTH);
  const add = () => {
    const at = writer.append(LENGTH);
    assert.ok(writer.references.add(sharedHeap, payload, at));
    return at;
  };
  const rooms = [add(), add()];
  assert.equal(reader.references.take(), addressOf(source) - sharedHeap.address);
  reader.references.release();
  writer.references.resolve();
  rooms.push(add());
  assert.deepEqual([reader.references.take(), reader.references.take() >= 0], [-1, true]);
  assert.deepEqual(
    rooms.map((at) => writer.bytes[at + LENGTH - 1]),
    [0, 1, 0],
  );
});

test('the heap hands out zeros, takes back what is collected, and leaves the rest to ordinary memory', async () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  await using device = await open();
  const pd = device.createPd();
  const length = HEAP_BYTES / 2 + 1;
  const useHalf = () => {
    using region = pd.alloc(length);
    const offset = Number(region.address) - sharedHeap.address;
    assert.equal(region.bytes[length - 1]++, 0);
    return offset >= 0 && offset < HEAP_BYTES;
  };
  assert.deepEqual([useHalf(), useHalf()], [true, false]);
  await until('the first half to come back', () => collect() ?? useHalf());
});

test('memory of the heap can be transferred like any other', async () => {
  await using device = await open();
  const { buffer } = device.createPd().alloc(LENGTH).bytes.fill(3);
  const moved = structuredClone(buffer, { transfer: [buffer] });
  assert.deepEqual([buffer.byteLength, new Uint8Array(moved)[LENGTH - 1]], [0, 3]);
});

// Runs in the virtual machine. It tells the host things on standard output, and hears from it through files.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'verbwire';
import { addressOf, SharedMemory } from '../../dist/os/memory.js';
import { lockPages } from '../../dist/os/physical-memory.js';
import { checkPattern, fillPattern } from '../../dist/testing/patterns.js';

const PAGE = 4096;
const BIG = 16 << 20;

const tell = (topic: string, value: unknown = {}) => console.log(`${topic} ${JSON.stringify(value)}`);

async function hear(topic: string) {
  const path = `${process.env.SCRATCH}/${topic}`;
  while (!existsSync(path)) await sleep(20);
  return JSON.parse(readFileSync(path, 'utf8'));
}

/** The kernel hands out pages nearly in order, so they are first touched out of order. */
function scatteredMemory() {
  const bytes = new Uint8Array(SharedMemory.create('scattered', BIG).map(0, BIG));
  for (let page = 0; page < BIG / PAGE; page++) bytes[((page * 1237) % (BIG / PAGE)) * PAGE] = 1;
  const pages = lockPages(addressOf(bytes), BIG);
  return { bytes, runs: pages.filter((page, index) => page !== pages[index - 1] + PAGE).length };
}

// Closing and opening again resets the device.
(await open({ provider: 'virtio' })).closeAll();
const device = await open({ provider: 'virtio' });
await assert.rejects(open({ provider: 'virtio' }), { code: 'EBUSY' });
const pd = device.createPd();
const cq = device.createCq();

// ibv_rc_pingpong sends back the buffer that it received into, and wants its pages to begin with 0.
const pingpong = pd.createQp({ type: 'rc', cq });
tell('pingpong', pingpong.endpoint);
const { endpoint, size, rounds } = await hear('pingpong');
pingpong.connect(endpoint);
const [ping, pong] = [pd.alloc(size), pd.alloc(size)];
for (let round = 0; round < rounds; round++) {
  fillPattern(ping, round);
  for (let at = 0; at < size; at += PAGE) ping.bytes[at] = 0;
  const [{ length }] = await Promise.all([pingpong.receive(pong), pingpong.send(ping)]);
  assert.equal(length, size);
  assert.ok(pong.bytes.equals(ping.bytes), `round ${round} came back changed`);
}
tell('echoed', { rounds });

const { bytes, runs } = scatteredMemory();
const region = pd.register(bytes, { access: ['local_write', 'remote_read', 'remote_write'] });
const qp = pd.createQp({ type: 'rc', cq });
tell('region', { endpoint: qp.endpoint, address: String(region.address), rkey: region.rkey, runs });
const host = await hear('region');
const remote = { address: BigInt(host.address), rkey: host.rkey };
qp.connect(host.endpoint);

await qp.read(region, remote);
checkPattern(region, 1);
// The host now reads the region, and writes another pattern to it.
await Promise.all([qp.receive(), qp.send()]);
checkPattern(region, 2);
await qp.write(region, remote);
await qp.send();

for (;;) await qp.write(region, remote);

/** A vhost-user front end made of plain bytes. Its RAM is an ordinary file, which it is free to shrink. */
import assert from 'node:assert/strict';
import { closeSync, ftruncateSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { awaitReadable, EventFd } from '../../dist/os/event-fd.js';
import { SharedMemory } from '../../dist/os/memory.js';
import { StreamSocket } from '../../dist/os/stream-socket.js';
import { scratchFolder } from '../support/tools.js';
import { EVENT_INDEX, INDIRECT_DESCRIPTORS, quads, RawDriver, soon, VERSION_1, words } from './raw-driver.js';

/** RAM has two regions of this size: one at guest address 0, and one at `HIGH`. */
export const HALF = 16 << 20;
export const HIGH = 2 ** 32;
const FRONT = 0x7f00_0000_0000;
export const LOW_REGION = [0, HALF, FRONT, 0];
export const ALL_FEATURES = VERSION_1 | INDIRECT_DESCRIPTORS | EVENT_INDEX | (1n << 30n);

export const isSignalled = ({ fd }) => awaitReadable([fd], 0)[0];

export class RawFrontEnd {
  rings = new Map();
  isClosed = false;
  isPolled = false;

  constructor(path, features = ALL_FEATURES) {
    this.features = features;
    this.socket = StreamSocket.connect(path);
    this.file = openSync(join(scratchFolder(), 'ram'), 'w+');
    ftruncateSync(this.file, 2 * HALF);
    this.ram = Buffer.from(new SharedMemory(this.file).map(0, 2 * HALF));
  }

  /** False if the back end has hung up. */
  send(code, payload = Buffer.alloc(0), fds = [], flags = 1) {
    return this.socket.send(Buffer.concat([words(code, flags, payload.length), payload]), fds);
  }

  /** The reply's payload, or 'closed'. */
  async reply() {
    const data = Buffer.alloc(4096);
    const length = await soon('a reply', () => this.socket.receive(data, []));
    return length === 'closed' ? length : data.subarray(12, length);
  }

  ask(code, payload, fds) {
    this.send(code, payload, fds, 9);
    return this.reply();
  }

  async confirm(code, payload, fds) {
    assert.deepEqual(await this.ask(code, payload, fds), quads([0]));
  }

  /** Each region is a guest address, a length, an address in the front end and an offset in the file. */
  shareMemory(regions = [LOW_REGION, [HIGH, HALF, FRONT + HALF, HALF]]) {
    return this.ask(
      5,
      Buffer.concat([words(regions.length, 0), ...regions.map(quads)]),
      regions.map(() => this.file),
    );
  }

  async start(queues) {
    this.send(3);
    this.send(2, quads([this.features]));
    assert.deepEqual(await this.shareMemory(), quads([0]));
    for (const queue of queues) await this.startQueue(queue, 0);
  }

  async startQueue({ index, size, descriptors, available, used }, base) {
    const ring = this.rings.get(index) ?? { kick: new EventFd(), call: new EventFd(), error: new EventFd() };
    this.rings.set(index, ring);
    this.send(8, words(index, size));
    this.send(10, words(index, base));
    this.send(9, Buffer.concat([words(index, 0), quads([FRONT + descriptors, FRONT + used, FRONT + available, 0])]));
    this.send(13, quads([index]), [ring.call.fd]);
    this.send(14, quads([index]), [ring.error.fd]);
    await this.confirm(12, quads([this.isPolled ? index | 0x100 : index]), this.isPolled ? [] : [ring.kick.fd]);
    if (this.features & (1n << 30n)) await this.confirm(18, words(index, 1));
  }

  /** Returns each queue's base. */
  async stop() {
    const bases = new Map();
    for (const index of this.rings.keys()) bases.set(index, (await this.ask(11, words(index, 0))).readUInt32LE(4));
    return bases;
  }

  kick(index) {
    this.rings.get(index).kick.signal();
  }

  close() {
    if (this.isClosed) return;
    this.isClosed = true;
    this.socket.close();
    closeSync(this.file);
    for (const ring of this.rings.values()) for (const descriptor of Object.values(ring)) descriptor.close();
  }
}

/** A started driver, whose front end leaves when the test ends. */
export function attach(t, device, { features, size, isPolled = false } = {}) {
  const frontEnd = new RawFrontEnd(device.socket, features);
  frontEnd.isPolled = isPolled;
  t.after(() => frontEnd.close());
  return new RawDriver(frontEnd.ram, frontEnd).start(size);
}

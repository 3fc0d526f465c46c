/** A driver made of plain bytes, written from docs/virtio-abi.md. It shares no layout with the device. */
import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';

export const PAGE = 4096;
export const [NEXT, WRITE, INDIRECT] = [1, 2, 4];
export const [INDIRECT_DESCRIPTORS, EVENT_INDEX, VERSION_1] = [1n << 28n, 1n << 29n, 1n << 32n];
export const [LOCAL_WRITE, ALL_ACCESS] = [1, 15];
export const [SIGNALED, SOLICITED, INLINE] = [2, 4, 8];

/** `size` bytes with these fields, each an offset, a width and a value, or an offset and bytes. */
export function pack(size, ...fields) {
  const data = Buffer.alloc(size);
  for (const [at, width, value] of fields) {
    if (width instanceof Uint8Array) data.set(width, at);
    else if (width === 8) data.writeBigUInt64LE(BigInt(value), at);
    else data.writeUIntLE(value, at, width);
  }
  return data;
}

export const words = (...values) => pack(4 * values.length, ...values.map((value, index) => [4 * index, 4, value]));
export const quads = (values) => Buffer.from(BigUint64Array.from(values, BigInt).buffer);
export const descriptor = (address, length, flags, next = 0) =>
  pack(16, [0, 8, address], [8, 4, length], [12, 2, flags], [14, 2, next]);
export const element = (address, length, key) => pack(16, [0, 8, address], [8, 4, length], [12, 4, key]);

const sleeper = new Int32Array(new SharedArrayBuffer(4));

/** As `until`, for conditions that take microseconds. */
export async function soon(what, check) {
  for (const end = Date.now() + 30_000; Date.now() < end; await nextTurn()) {
    const result = check();
    if (result) return result;
    Atomics.wait(sleeper, 0, 0, 0.1);
  }
  return assert.fail(`waited in vain for ${what}`);
}

export class RawQueue {
  offered = 0;
  reaped = 0;
  #free;
  #chains = new Map();

  constructor(driver, index, size) {
    Object.assign(this, { driver, index, size, ram: driver.ram });
    this.descriptors = driver.allocate(16 * size);
    this.available = driver.allocate(6 + 2 * size);
    this.used = driver.allocate(6 + 8 * size);
    this.#free = [...Array(size).keys()];
  }

  get usedIndex() {
    return new Uint16Array(this.ram.buffer, this.used + 2, 1)[0];
  }

  describe(index, ...fields) {
    this.ram.set(descriptor(...fields), this.descriptors + 16 * index);
  }

  offer(head) {
    this.ram.writeUInt16LE(head, this.available + 4 + 2 * (this.offered++ % this.size));
    this.announce(this.offered);
  }

  announce(index) {
    Atomics.store(new Uint16Array(this.ram.buffer, this.available + 2, 1), 0, index);
    this.driver.transport.kick(this.index);
  }

  /** Each part has a descriptor: bytes to read, or the length of a buffer to write. */
  post(parts, { indirect = false } = {}) {
    const buffers = parts.map((part) =>
      typeof part === 'number'
        ? { address: this.driver.place(Buffer.alloc(part, 0xee)), length: part, flags: WRITE }
        : { address: this.driver.place(part), length: part.length, flags: 0 },
    );
    const indices = this.#free.splice(0, indirect ? 1 : parts.length);
    const table = buffers.map(({ address, length, flags }, at) =>
      descriptor(address, length, flags | (at + 1 < parts.length ? NEXT : 0), indirect ? at + 1 : indices[at + 1]),
    );
    if (indirect) this.describe(indices[0], this.driver.place(Buffer.concat(table)), 16 * table.length, INDIRECT);
    else for (const [at, index] of indices.entries()) this.ram.set(table[at], this.descriptors + 16 * index);
    this.#chains.set(indices[0], { indices, buffers });
    this.offer(indices[0]);
  }

  /** The next chain that comes back: its used length, and its writable bytes. */
  async next() {
    await soon(`a used buffer on virtqueue ${this.index}`, () => this.usedIndex !== this.reaped % 65_536);
    const at = this.used + 4 + 8 * (this.reaped++ % this.size);
    const { indices, buffers } = this.#chains.get(this.ram.readUInt32LE(at));
    this.#free.push(...indices);
    const written = buffers.filter(({ flags }) => flags).map(({ address, length }) => this.driver.at(address, length));
    return { length: this.ram.readUInt32LE(at + 4), data: Buffer.concat(written) };
  }
}

/** `ram` begins at guest address 0. The transport sets up queues, and kicks them. */
export class RawDriver {
  queues = new Map();
  #top = 1 << 20;

  constructor(ram, transport) {
    Object.assign(this, { ram, transport });
  }

  /** By default the control queue, and those of the first two CQs and the first three pairs. */
  async start(size = 64, indices = [0, 1, 2, 65, 66, 67, 68, 69, 70]) {
    this.queues = new Map(indices.map((index) => [index, new RawQueue(this, index, size)]));
    this.control = this.queues.get(0);
    await this.transport.start([...this.queues.values()]);
    return this;
  }

  allocate(length, alignment = 16) {
    const address = Math.ceil(this.#top / alignment) * alignment;
    this.#top = address + length;
    this.ram.fill(0, address, this.#top);
    return address;
  }

  place(bytes) {
    const address = this.allocate(bytes.length);
    this.ram.set(bytes, address);
    return address;
  }

  at(address, length) {
    return this.ram.subarray(address, address + length);
  }

  /** The usual framing: code, request, response and status each have a descriptor. */
  async command(code, request = Buffer.alloc(0), responseBytes = 0) {
    this.control.post([Buffer.of(code), request, responseBytes, 1].filter((part) => (part.length ?? part) > 0));
    const { data, length } = await this.control.next();
    assert.equal(length, responseBytes + 1);
    return { status: data.at(-1), response: data.subarray(0, -1) };
  }

  async lastError() {
    const { response } = await this.command(65, undefined, 516);
    return { errno: response.readUInt32LE(0), text: response.toString('utf8', 4, response.indexOf(0, 4)) };
  }

  async ok(code, request, responseBytes) {
    const { status, response } = await this.command(code, request, responseBytes);
    if (status !== 0) assert.fail(`command ${code} was refused: ${(await this.lastError()).text}`);
    return response;
  }

  async refused(code, request, responseBytes, why) {
    assert.equal((await this.command(code, request, responseBytes)).status, 1);
    assert.match((await this.lastError()).text, why);
  }

  async handle(code, request) {
    return (await this.ok(code, request, 4)).readUInt32LE(0);
  }

  async region(code, request) {
    const response = await this.ok(code, request, 12);
    return { mrn: response.readUInt32LE(0), lkey: response.readUInt32LE(4), rkey: response.readUInt32LE(8) };
  }

  async event() {
    const response = await this.ok(66, undefined, 8);
    return [response.readUInt32LE(0), response.readUInt32LE(4)];
  }

  /** A domain, a DMA region, a CQ with buffers, and an RC queue pair in the reset state. */
  async side({ cqe = 64, buffers = 32, inline } = {}) {
    const pdn = await this.handle(14, words(0));
    const dma = await this.region(16, words(pdn, ALL_ACCESS, 0));
    const cqn = await this.handle(12, words(cqe));
    const request = words(pdn, 2, 16, 32, cqn, 16, 32, cqn, 0, 0);
    const qpn = await (inline ? this.handle(69, Buffer.concat([request, words(inline, 0)])) : this.handle(21, request));
    const side = new RawSide(this, { pdn, dma, cqn, qpn, gid: await this.ok(25, words(1, 1), 16) });
    for (let count = 0; count < buffers; count++) side.completions.post([48]);
    return side;
  }

  async pair(...options) {
    const sides = [await this.side(options[0]), await this.side(options[1])];
    await sides[0].connect(sides[1]);
    await sides[1].connect(sides[0]);
    return sides;
  }
}

export const modifyRequest = (qpn, mask, ...fields) => Buffer.concat([words(qpn, mask), pack(144, ...fields)]);

class RawSide {
  constructor(driver, handles) {
    Object.assign(this, { driver, ...handles });
    this.completions = driver.queues.get(1 + this.cqn);
    this.sends = driver.queues.get(65 + 2 * (this.qpn % 64));
    this.receives = driver.queues.get(66 + 2 * (this.qpn % 64));
  }

  modify(mask, ...fields) {
    return this.driver.ok(22, modifyRequest(this.qpn, mask, ...fields));
  }

  async connect({ gid, qpn, psn = 77 }) {
    await this.modify(0x39, [0, 4, 1], [32, 4, 14], [45, 1, 1]);
    await this.modify(
      0x129181,
      [0, 4, 2],
      [8, 4, 3],
      [20, 4, psn],
      [28, 4, qpn],
      [43, 1, 4],
      [44, 1, 1],
      [80, gid],
      [100, 1, 1],
      [101, 1, 64],
      [109, 1, 1],
    );
    await this.modify(0x12e01, [0, 4, 3], [24, 4, 77], [42, 1, 4], [46, 1, 14], [47, 1, 7], [48, 1, 7]);
  }

  /** An element of the DMA region. */
  local(bytes) {
    return element(this.driver.place(bytes), bytes.length, this.dma.lkey);
  }

  header(id, opcode, count, ...fields) {
    return pack(72, [0, 4, this.qpn], [8, 4, count], [12, 4, SIGNALED], [16, 4, opcode], [24, 8, id], ...fields);
  }

  send(id, opcode, elements, ...fields) {
    this.sends.post([this.header(id, opcode, elements.length, ...fields), Buffer.concat(elements), 4], {
      indirect: true,
    });
  }

  receive(id, elements) {
    this.receives.post([pack(24, [0, 4, this.qpn], [8, 4, elements.length], [16, 8, id]), ...elements, 4], {
      indirect: true,
    });
  }

  async completion() {
    const { data, length } = await this.completions.next();
    assert.equal(length, 48);
    this.completions.post([48]);
    const [status, opcode, , bytes, immediate, qpn, , flags] = Array.from({ length: 8 }, (_, index) =>
      data.readUInt32LE(8 + 4 * index),
    );
    return { id: Number(data.readBigUInt64LE(0)), status, opcode, bytes, immediate, qpn, flags, data };
  }

  /** Posts a request, and returns its completion's status. */
  async perform(opcode, elements, ...fields) {
    this.send(1, opcode, elements, ...fields);
    await this.sends.next();
    return (await this.completion()).status;
  }
}

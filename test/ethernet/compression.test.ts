import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { CompletionEntries } from '../../dist/adapters/mlx5/completion-entries.js';
import { CompletionRing } from '../../dist/adapters/mlx5/completion-ring.js';
import { Compressor } from '../../dist/adapters/mlx5/compression.js';
import { ReceiveDriver } from '../../dist/adapters/mlx5/receive-driver.js';
import { Frame } from '../../dist/model/packet-frame.js';
import { StagedCompletion } from '../../dist/nic/datapath/publisher.js';
import { Arena } from '../../dist/os/memory.js';
import { BufferSpace } from '../../dist/providers/hosted-driver.js';

/** The device's end and the driver's of one completion ring. */
function ends(count) {
  const { bytes, address } = new Arena(64 * count + 8);
  const place = { space: new BufferSpace(bytes), address, count, entryBytes: 64, record: address + 64 * count };
  const ring = new CompletionRing(place, {});
  const sink = new CompletionEntries(ring, { now: 0 }, true, new Compressor(ring.stage.view));
  const rings = { completions: bytes.subarray(0, -8), completionRecord: bytes.subarray(-8) };
  const driver = new ReceiveDriver(
    { ...rings, entries: new Uint8Array(), entryRecord: new Uint8Array(8) },
    { count: 0 },
  );
  const write = (fields) => assert.ok(sink.write(Object.assign(new StagedCompletion(), { frameFlags: 0x100 }, fields)));
  return { memory: Buffer.from(bytes.buffer), write, publish: () => sink.publish(), driver };
}

test('a session is a title with the count, and arrays of hashes and lengths 1, 8 and 16 slots on', () => {
  const { memory, write, publish } = ends(32);
  for (let index = 0; index < 20; index++) write({ hash: 0xa00 + index, length: 60 + index, flowTag: 5 });
  write({ length: 99, flowTag: 6 });
  publish();
  assert.deepEqual([memory[63], memory.readUInt32BE(44), memory.readUInt32BE(56)], [0x2c, 20, 5]);
  for (let index = 0; index < 20; index++) {
    const at = 64 * [1, 8, 16][index >> 3] + 8 * (index % 8);
    assert.deepEqual([memory.readUInt32BE(at), memory.readUInt32BE(at + 4)], [0xa00 + index, 60 + index]);
  }
  assert.deepEqual([memory[64 * 20 + 63], memory.readUInt32BE(64 * 20 + 44)], [0x20, 99]);
});

test('a session stops at 64, and is not extended once the driver can see it', () => {
  const { memory, write, publish } = ends(128);
  for (const burst of [70, 3]) {
    for (let index = 0; index < burst; index++) write({ length: 60 });
    publish();
  }
  assert.deepEqual(
    [0, 64, 70].map((slot) => memory.readUInt32BE(64 * slot + 44)),
    [64, 6, 3],
  );
});

test("the device ends a session at the ring's end", () => {
  const { memory, write, publish, driver } = ends(16);
  for (const burst of [10, 10]) {
    for (let index = 0; index < burst; index++) write({ length: 60 });
    publish();
    driver.read(new Frame());
  }
  assert.deepEqual(
    [10, 0].map((slot) => [memory[64 * slot + 63], memory.readUInt32BE(64 * slot + 44)]),
    [
      [0x2c, 6],
      [0x2d, 4],
    ],
  );
});

test("the driver also reads sessions that cross the ring's end, or are longer than a frame", () => {
  const { memory, driver } = ends(1024);
  const frame = new Frame();
  let index = 0;
  for (const size of [600, 423, 20, 1000, 2, 300]) {
    const slotAt = (offset) => 64 * ((index + offset) % 1024);
    const lengths = Array.from({ length: size }, (_, packet) => 0x20 + (packet & 1) + 256 * packet);
    for (const [packet, length] of lengths.entries()) {
      memory.writeUInt32BE(length, slotAt(packet < 8 ? 1 : packet & ~7) + 8 * (packet % 8) + 4);
    }
    memory.writeUInt32BE(size, slotAt(0) + 44);
    memory[slotAt(0) + 63] = 0x2c | ((index >> 10) & 1);
    const read = [];
    for (driver.read(frame); frame.count > 0; driver.read(frame)) read.push(...frame.lengths.subarray(0, frame.count));
    index += size;
    assert.deepEqual([read, driver.failure, memory.readUInt32BE(64 * 1024)], [lengths, 0, index]);
  }
});

test('the driver reads back any bursts, across frames, lap after lap', () => {
  // Lengths whose last byte could pass for a completion's are the ones that matter.
  const burst = fc.record({
    size: fc.integer({ min: 1, max: 130 }),
    frameFlags: fc.constantFrom(0x100, 0x728),
    length: fc.constantFrom(0x20, 0x21, 0x2c, 0x2d, 1500),
    polls: fc.nat(2),
  });
  const property = fc.property(fc.array(burst, { minLength: 40, maxLength: 60 }), (bursts) => {
    const { write, publish, driver } = ends(1024);
    const [frame, written, read] = [new Frame(), [], []];
    const poll = () => {
      driver.read(frame);
      for (let index = 0; index < frame.count; index++) read.push(`${frame.flags[index]} ${frame.lengths[index]}`);
      return frame.count;
    };
    for (const { size, frameFlags, length, polls } of bursts) {
      for (let index = 0; index < size; index++) {
        write({ frameFlags, length: length + 256 * index });
        written.push(`${frameFlags} ${length + 256 * index}`);
      }
      publish();
      if (polls === 0 || written.length - read.length > 512) poll();
    }
    while (poll() > 0);
    assert.deepEqual([read, driver.failure], [written, 0]);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

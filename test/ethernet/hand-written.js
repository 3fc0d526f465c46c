// usage: hand-written.js LIBRARY. Sends over DC with entries from the builder, on queues that stock libmlx5 made.
import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import koffi from 'koffi';
import { SendEntryBuilder } from 'verbwire/direct';
import { addressOf } from '../../dist/os/memory.js';

const KEY = 0x1122334455667788n;
const REMOTE_ACCESS_ERROR = 10;

const library = koffi.load(process.argv[2]);
const openEnds = library.func('void open_ends(void *, int, uint64_t, void *, void *)');
const postReceive = library.func('void post_receive(void *, int)');
const awaitCompletion = library.func('void await_completion(int, void *)');

const memory = Buffer.alloc(3 * 4096);
const [source, target, copy] = [0, 1, 2].map((index) => memory.subarray(4096 * index, 4096 * (index + 1)));
const [gid, facts] = [Buffer.alloc(16), new BigUint64Array(8)];
openEnds(memory, memory.length, KEY, gid, facts);
const [qpn, , ringBytes, , , targetQpn, lkey, rkey] = Array.from(facts, Number);
const bytesAt = (pointer, length) => new Uint8Array(koffi.view(pointer, length));
const builder = new SendEntryBuilder({
  qpn,
  ring: bytesAt(facts[1], ringBytes),
  record: bytesAt(facts[3], 8),
  register: bytesAt(facts[4], 8),
});
const destination = { gid, sourceGidIndex: 1, qpn: targetQpn, key: KEY };
const pointerTo = (bytes) => ({ address: addressOf(bytes), length: bytes.length, lkey });

function completion(isReceive) {
  const found = new Uint32Array(3);
  awaitCompletion(Number(isReceive), found);
  return [...found];
}

function carryOut(...entries) {
  const counters = entries.map((entry) => builder.add({ destination, ...entry }));
  builder.ring();
  const [status] = completion(false);
  builder.release(counters.at(-1));
  return status;
}

// Entries of every size, so that they wrap around the ring's end at every place.
for (let length = 1; length < 600; length += 13) {
  const message = randomFillSync(source).subarray(0, length);
  for (const data of [message, [pointerTo(message.subarray(0, 1)), pointerTo(message.subarray(1))]]) {
    postReceive(target.fill(0), target.length);
    assert.equal(carryOut({ opcode: 'send', immediate: 0xfeed0000 + length, data }), 0);
    assert.deepEqual(completion(true), [0, length, 0xfeed0000 + length]);
    assert.deepEqual(target.subarray(0, length), message);
  }
}

const remote = { address: addressOf(target), rkey };
const write = { opcode: 'write', remote, data: [pointerTo(source)] };
assert.equal(carryOut({ ...write, signaled: false }, { opcode: 'read', remote, data: [pointerTo(copy)] }), 0);
assert.deepEqual(copy, source);
assert.equal(carryOut({ ...write, destination: { ...destination, key: 1 } }), REMOTE_ACCESS_ERROR);
console.log('all arrived');

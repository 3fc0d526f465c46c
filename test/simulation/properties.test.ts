import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { checkPattern, fillPattern } from 'verbwire/testing';
import { simulatedPair } from './support.js';

const rule = (action, max) => fc.nat({ max }).map((percent) => `${action}=${percent}%`);

const request = fc.record({
  opcode: fc.constantFrom('send', 'write', 'read', 'fetch_and_add'),
  length: fc.oneof(fc.integer({ min: 1, max: 300 }), fc.integer({ min: 1, max: 40_000 })),
});

const world = fc.record({
  seed: fc.nat(),
  mtu: fc.constantFrom(256, 1024, 4096),
  loopback: fc.boolean(),
  faults: fc.tuple(rule('drop', 5), rule('duplicate', 30), rule('reorder', 20)),
  requests: fc.array(request, { minLength: 1, maxLength: 60, size: 'max' }),
});

async function completesOnceInOrder({ seed, mtu, loopback, faults, requests }) {
  using scene = await simulatedPair('rc', { seed, nic: { faults }, loopback, connect: { mtu } });
  const { simulator, a, b } = scene;
  const counter = b.alloc(8);
  const posted = requests.map(({ opcode, length }, id) => {
    const [local, far] = opcode === 'fetch_and_add' ? [a.alloc(8), counter] : [a.alloc(length), b.alloc(length)];
    if (opcode !== 'fetch_and_add') fillPattern(opcode === 'read' ? far : local, id);
    if (opcode === 'send') b.postReceive(far, id);
    a.qp.postSend({ opcode, id, local, remote: far.remote, add: 1n });
    return { opcode, id, local, far };
  });

  let additions = 0n;
  for (const { opcode, id, local, far } of posted) {
    await a.sent({ id, opcode });
    if (opcode === 'send') await b.received({ id, length: far.length });
    if (opcode === 'fetch_and_add') assert.equal(local.bytes.readBigUInt64LE(), additions++);
    else checkPattern(opcode === 'read' ? local : far, id);
  }
  b.postReceive();
  await simulator.sleep(5000);
  a.checkIdle();
  b.checkIdle();
  assert.equal(counter.bytes.readBigUInt64LE(), additions);
}

test('under loss, duplication and reordering every RC request completes once, in order, with the right bytes', () =>
  fc.assert(fc.asyncProperty(world, completesOnceInOrder), { seed: 1, numRuns: 150 }));

test('the loss of any two packets is mended', async () => {
  const requests = ['write', 'read', 'fetch_and_add', 'send', 'read'].map((opcode) => ({ opcode, length: 600 }));
  for (let first = 1; first <= 20; first++) {
    for (let second = first; second <= 26; second++) {
      await completesOnceInOrder({ mtu: 256, requests, faults: [`drop,nth=${first}`, `drop,nth=${second}`] });
    }
  }
});

// The model: a requester's requests take effect on the peer's memory one at a time, each once, in order.
import assert from 'node:assert/strict';

/** Small, so that requests overlap and their order shows. */
export const ZONE_BYTES = 24_000;
const WORDS = 4;

const RC_OPCODES = [
  'send',
  'send',
  'write',
  'write',
  'read',
  'read',
  'fetch_and_add',
  'compare_and_swap',
  'atomic_write',
  'bind',
];

const randomWord = (dice) => (BigInt(dice.below(2 ** 32)) << 32n) | BigInt(dice.below(2 ** 32));

/** What can be wrong with a request that has bytes. Neither it nor any behind it may take effect. */
const MISTAKES = {
  send: ['local key', 'room'],
  write: ['local key', 'remote key', 'range'],
  read: ['local key', 'remote key', 'range'],
  fetch_and_add: ['remote key', 'range'],
};

export function planRequests(dice, mtu, type, mayErr) {
  return planSoundRequests(dice, mtu, type).map((request) => {
    const errs = mayErr && type === 'rc' && request.length > 0 && request.opcode in MISTAKES && dice.chance(0.04);
    return errs ? { ...request, mistake: dice.pick(MISTAKES[request.opcode]) } : request;
  });
}

function planSoundRequests(dice, mtu, type) {
  const count = dice.between(1, 24);
  const lengths = () => [
    0,
    dice.between(1, 64),
    mtu * dice.between(1, 3) + dice.between(-1, 1),
    dice.below(Math.min(40 * mtu, ZONE_BYTES)),
  ];
  return Array.from({ length: count }, (_, id) => {
    const opcode = type === 'rc' ? dice.pick(RC_OPCODES) : 'send';
    const common = { opcode, signaled: id === count - 1 || dice.chance(0.7), fence: dice.chance(0.1) };
    if (!['send', 'write', 'read'].includes(opcode)) {
      return {
        ...common,
        length: 8,
        offset: 8 * dice.below(WORDS),
        swap: randomWord(dice),
        add: randomWord(dice),
        isMatch: dice.chance(0.6),
      };
    }
    const length = dice.pick(lengths());
    const offset = dice.chance(0.3) ? 0 : dice.below(ZONE_BYTES - length + 1);
    const hasImmediate = type === 'uc' || (opcode !== 'read' && dice.chance(0.4));
    return { ...common, length, offset, immediate: hasImmediate ? id : undefined };
  });
}

/** Changes `memory` as the request should, and returns what the request should bring back. */
export function apply(request, memory) {
  const { opcode, offset, length } = request;
  const found = Buffer.from(memory.subarray(offset, offset + length));
  const store = (value) => memory.writeBigUInt64LE(BigInt.asUintN(64, value), offset);
  if (opcode === 'write') request.data.copy(memory, offset);
  if (opcode === 'atomic_write') store(request.swap);
  if (opcode === 'fetch_and_add') store(found.readBigUInt64LE() + request.add);
  if (opcode === 'compare_and_swap') {
    request.compare = found.readBigUInt64LE() ^ (request.isMatch ? 0n : 1n << 40n);
    if (request.isMatch) store(request.swap);
  }
  return ['read', 'fetch_and_add', 'compare_and_swap'].includes(opcode) ? found : undefined;
}

/** The peer has done at least the requests that succeeded. It may have done more, in order, and part of one more. */
export function checkAfterFailure(memory, initial, requests, succeeded) {
  const model = Buffer.from(initial);
  for (const [id, request] of requests.entries()) {
    const before = Buffer.from(model);
    if (!request.mistake) apply(request, model);
    if (id < succeeded) continue;
    const done = memory.findIndex((byte, at) => byte !== model[at]);
    if (done < 0 || memory.subarray(done).equals(before.subarray(done))) return;
    if (request.mistake) break;
  }
  assert.fail(`no prefix of the requests from ${succeeded} on explains the memory`);
}

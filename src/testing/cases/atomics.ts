/** Compare-and-swap, fetch-and-add and atomic write. The remote word is in the host's byte order. */
import assert from 'node:assert/strict';
import type { Slice } from '../../verbs/memory.js';
import type { Fixture } from '../fixture.js';
import type { Pair } from '../pair.js';
import { checkBytes, fillPattern } from '../patterns.js';
import { group, range } from './case.js';
import { ping } from './transfer.js';

const WORD = 0x0123456789abcdefn;
const ALL_ONES = 2n ** 64n - 1n;

export const wordIn = ({ bytes }: Pick<Slice, 'bytes'>): bigint => bytes.readBigUInt64LE();

function withWord(fixture: Fixture, value: bigint): Pick<Pair<'rc'>, 'a' | 'b' | 'sibling'> & { word: Slice } {
  fixture.needs('atomic');
  const pair = fixture.pair('rc');
  const word = fillPattern(pair.b.alloc(24)).slice(8, 16);
  word.bytes.writeBigUInt64LE(value);
  return Object.assign(pair, { word });
}

const ascending = (values: bigint[]): number[] => values.map(Number).sort((one, other) => one - other);

export const atomics = group('atomics', {
  async 'fetch-and-add returns the old value and stores the sum'(fixture) {
    const { a, word } = withWord(fixture, WORD);
    const local = a.alloc(8);
    a.qp.postSend({ opcode: 'fetch_and_add', id: 1, local, remote: word.remote, add: 0x1111n });
    await a.sent({ id: 1, opcode: 'fetch_and_add', length: 8 });
    assert.deepEqual([wordIn(local), wordIn(word)], [WORD, WORD + 0x1111n]);
  },

  async 'fetch-and-add carries from the low half into the high one'(fixture) {
    const { a, word } = withWord(fixture, 0x1_ffff_ffffn);
    await a.qp.fetchAndAdd(word.remote, 0x2_0000_0001n);
    assert.equal(wordIn(word), 0x4_0000_0000n);
  },

  async 'fetch-and-add wraps at 2^64, and leaves the neighbours alone'(fixture) {
    const { a, word } = withWord(fixture, ALL_ONES);
    const expected = Buffer.from(word.region.bytes);
    expected.writeBigUInt64LE(4n, 8);
    assert.equal(await a.qp.fetchAndAdd(word.remote, 5n), ALL_ONES);
    checkBytes(word.region, expected);
  },

  async 'compare-and-swap swaps a value that matches'(fixture) {
    const { a, word } = withWord(fixture, WORD);
    const local = a.alloc(8);
    a.qp.postSend({
      opcode: 'compare_and_swap',
      id: 1,
      local,
      remote: word.remote,
      compare: WORD,
      swap: ALL_ONES - 1n,
    });
    await a.sent({ id: 1, opcode: 'compare_and_swap', length: 8 });
    assert.deepEqual([wordIn(local), wordIn(word)], [WORD, ALL_ONES - 1n]);
  },

  async 'compare-and-swap leaves a value that differs in any one bit'(fixture) {
    const { a, word } = withWord(fixture, WORD);
    for (const bit of [0n, 31n, 32n, 63n]) {
      assert.equal(await a.qp.compareAndSwap(word.remote, WORD ^ (1n << bit), 0n), WORD);
      assert.equal(wordIn(word), WORD);
    }
  },

  async 'atomics of one queue pair take effect in order'(fixture) {
    const { a, word } = withWord(fixture, 0n);
    const found = await Promise.all(range(48).map(() => a.qp.fetchAndAdd(word.remote, 1n)));
    assert.deepEqual(found.map(Number), range(48));
  },

  async 'additions from several queue pairs are all counted'(fixture) {
    const pair = withWord(fixture, 0n);
    const adders = range(4).map(() => pair.sibling().connect().a.qp);
    const found = await Promise.all(range(128).map((index) => adders[index % 4].fetchAndAdd(pair.word.remote, 1n)));
    assert.deepEqual(ascending(found), range(128));
    assert.equal(wordIn(pair.word), 128n);
  },

  async 'of several that race for a lock, one wins'(fixture) {
    const pair = withWord(fixture, 0n);
    const racers = range(4).map(() => pair.sibling().connect().a.qp);
    const found = await Promise.all(
      racers.map((qp, index) => qp.compareAndSwap(pair.word.remote, 0n, BigInt(index + 1))),
    );
    const winner = found.indexOf(0n) + 1;
    assert.deepEqual(ascending([...found, wordIn(pair.word)]), [0, winner, winner, winner, winner]);
  },

  async 'an atomic sees the write before it'(fixture) {
    const { a, word } = withWord(fixture, 0n);
    const local = a.alloc(8);
    local.bytes.writeBigUInt64LE(WORD);
    const [, found] = await Promise.all([a.qp.write(local, word.remote), a.qp.fetchAndAdd(word.remote, 1n)]);
    assert.equal(found, WORD);
  },

  async 'an atomic uses no receive'(fixture) {
    const { a, b, word } = withWord(fixture, 0n);
    b.postReceive(undefined, 7);
    await a.qp.fetchAndAdd(word.remote, 1n);
    await a.qp.send(a.alloc(1).slice(0, 0));
    await b.received({ id: 7, opcode: 'receive', length: 0 });
  },

  async 'atomic write stores eight bytes'(fixture) {
    fixture.needs('atomic_write');
    const pair = fixture.pair('rc');
    const region = fillPattern(pair.b.alloc(24, ['local_write', 'remote_write']));
    const expected = Buffer.from(region.bytes);
    expected.writeBigUInt64LE(WORD, 8);
    pair.a.qp.postSend({ opcode: 'atomic_write', id: 1, remote: region.slice(8, 16).remote, value: WORD });
    await pair.a.sent({ id: 1, opcode: 'atomic_write' });
    await ping(pair);
    checkBytes(region, expected);
  },
});

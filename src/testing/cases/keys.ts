/** ibv_reg_mr(3): what a key opens, and all that it does not. */
import assert from 'node:assert/strict';
import type { RegionAccess } from '../../verbs/arguments.js';
import type { Region } from '../../verbs/memory.js';
import type { Remote } from '../../verbs/remote.js';
import type { Pair } from '../pair.js';
import { checkBytes, checkPattern, fillPattern } from '../patterns.js';
import type { Side } from '../side.js';
import { type Bodies, checkRefused, group, unchecked } from './case.js';
import { ping, post, READ, WRITE } from './transfer.js';

type Use = 'write' | 'read' | 'atomic';

const RIGHTS = { write: 'remote_write', read: 'remote_read', atomic: 'remote_atomic' } as const;
const PAGE = 4096;

/** Side a uses `length` bytes at `remote`. That must fail with `rem_access_err`, and change no memory on either side. */
export async function checkDenied(a: Side<'rc'>, use: Use, remote: Remote, far: Uint8Array, length = 8): Promise<void> {
  const local = fillPattern(a.alloc(length), 1);
  fillPattern(far, 2);
  if (use === 'atomic') a.qp.postSend({ opcode: 'fetch_and_add', local, remote, add: 1n });
  else post(a, use === 'read' ? READ : WRITE, local, { remote });
  await a.sent({ status: 'rem_access_err' });
  checkPattern(local, 1);
  checkPattern(far, 2);
}

/** Side a writes through `remote`, and the bytes must turn up in `far`. */
export async function checkWritable(
  pair: Pick<Pair<'rc' | 'uc'>, 'a' | 'b'>,
  remote: Remote,
  far: Uint8Array,
): Promise<void> {
  const local = fillPattern(pair.a.alloc(far.length), remote.rkey);
  await pair.a.qp.write(local, remote);
  await ping(pair);
  checkBytes(far, local);
}

function denials(use: Use): Bodies {
  const rights: RegionAccess[] = ['local_write', RIGHTS[use]];
  /** The region is the middle of three pages, so that a stray access finds memory and shows. */
  const denial =
    (aim: (region: Region, b: Side) => Remote, length = 8): Bodies[string] =>
    async (fixture) => {
      if (use !== 'write') fixture.needs(use);
      const { a, b } = fixture.pair('rc');
      const memory = new Uint8Array(6 * PAGE);
      using region = b.pd.register(memory.subarray(PAGE, 5 * PAGE), { access: rights });
      await checkDenied(a, use, aim(region, b), memory, length);
    };
  const pastEnd = (length: number): Bodies[string] =>
    denial(({ remote }) => unchecked(remote, remote.length - length + (use === 'atomic' ? 8 : 1)), length);

  return {
    [`${use} with a wrong key`]: denial(({ address, rkey }) => ({ address, rkey: (rkey ^ 0x40_0000) >>> 0 })),
    [`${use} with a key whose low byte is wrong`]: denial(({ address, rkey }) => ({ address, rkey: (rkey ^ 1) >>> 0 })),
    [`${use} with the key of another region`]: denial(({ address }, b) => ({ address, rkey: b.alloc(8).rkey })),
    [`${use} with the key of a closed region`]: denial((region) => {
      region.close();
      return region.remote;
    }),
    [`${use} just before the region`]: denial(({ remote }) => unchecked(remote, use === 'atomic' ? -8 : -1)),
    [`${use} just past the region`]: pastEnd(8),
    ...(use !== 'atomic' && { [`${use} whose last packet runs past the region`]: pastEnd(3 * PAGE) }),
    [`${use} 4 GiB past the region`]: denial(({ remote }) => unchecked(remote, 2 ** 32)),

    async [`${use} in a region with every right but that`](fixture) {
      if (use !== 'write') fixture.needs(use);
      const { a, b } = fixture.pair('rc');
      const others = Object.values(RIGHTS).filter(
        (right) => right !== RIGHTS[use] && (right !== 'remote_atomic' || b.device.features.has('atomic')),
      );
      const { remote, bytes } = b.alloc(8, ['local_write', ...others]);
      await checkDenied(a, use, remote, bytes);
    },

    async [`${use} in a region of another domain`](fixture) {
      if (use !== 'write') fixture.needs(use);
      const { a, b } = fixture.pair('rc');
      using pd = b.device.createPd();
      using region = pd.alloc(8, { access: rights });
      await checkDenied(a, use, region.remote, region.bytes);
    },
  };
}

const WRITABLE = { access: ['local_write', 'remote_write'] } as const;

export const keys = group('keys', denials('write'), denials('read'), denials('atomic'), {
  async 'the first and the last byte of a region can be written'(fixture) {
    const pair = fixture.pair('rc');
    using region = pair.b.pd.register(new Uint8Array(3 * PAGE).subarray(5, 2 * PAGE + 3), WRITABLE);
    for (const { remote, bytes } of [region.slice(0, 1), region.slice(region.length - 1), region]) {
      await checkWritable(pair, remote, bytes);
    }
  },

  async 'a region with no rights can be sent, and one with remote read alone can be read'(fixture) {
    fixture.needs('read');
    const { a, b } = fixture.pair('rc');
    const [room, back] = [b.alloc(5000, ['local_write']), a.alloc(5000, ['local_write'])];
    b.postReceive(room);
    await a.qp.send(fillPattern(a.alloc(5000, []), 1));
    await a.qp.read(back, fillPattern(b.alloc(5000, ['remote_read']), 2).remote);
    await b.received();
    checkPattern(room, 1);
    checkPattern(back, 2);
  },

  async 'remote write access needs local write access'(fixture) {
    const { a } = fixture.pair('rc', { connect: false });
    checkRefused(() => a.alloc(8, ['remote_write']), 'EINVAL');
  },

  async 'remote atomic access needs local write access'(fixture) {
    fixture.needs('atomic');
    const { a } = fixture.pair('rc', { connect: false });
    checkRefused(() => a.alloc(8, ['remote_atomic']), 'EINVAL');
  },

  async 'memory that is registered twice keeps the rights of each key apart'(fixture) {
    const pair = fixture.pair('rc');
    const memory = new Uint8Array(100);
    using open = pair.b.pd.register(memory, WRITABLE);
    using shut = pair.b.pd.register(memory);
    await checkWritable(pair, open.remote, memory);
    await checkDenied(pair.a, 'write', shut.remote, memory);
  },

  async 'closing one of two overlapping regions leaves the other'(fixture) {
    const pair = fixture.pair('rc');
    const memory = new Uint8Array(3 * PAGE);
    using kept = pair.b.pd.register(memory.subarray(PAGE), WRITABLE);
    pair.b.pd.register(memory.subarray(0, 2 * PAGE), WRITABLE).close();
    await checkWritable(pair, kept.remote, kept.bytes);
  },

  async 'a region is known by the address that it was registered with'(fixture) {
    const pair = fixture.pair('rc');
    const { a, b } = pair;
    const real = b.alloc(3 * PAGE);
    // Cards need the two addresses to lie at the same offset in a page.
    const address = 0x7654_3210_0000_0000n - BigInt(2 * PAGE) + (real.address % BigInt(PAGE));
    using region = b.pd.register(real.bytes, { ...WRITABLE, address });
    assert.equal(region.address, address);
    await checkWritable(pair, region.slice(100).remote, real.bytes.subarray(100));
    await checkDenied(a, 'write', { address: real.address, rkey: region.rkey }, real.bytes);
  },

  async 'a zero-based region is known by offsets'(fixture) {
    fixture.needs('zero_based');
    const pair = fixture.pair('rc');
    const { rkey, bytes } = pair.b.alloc(PAGE, [...WRITABLE.access, 'zero_based']);
    await checkWritable(pair, { address: 100n, rkey }, bytes.subarray(100, 200));
  },

  async 'a range that wraps past 2^64 is refused'(fixture) {
    const { a, b } = fixture.pair('rc');
    const { rkey, bytes } = b.alloc(PAGE);
    await checkDenied(a, 'write', { address: 2n ** 64n - 8n, rkey }, bytes, 16);
  },
});

/** Each status of the specification's section 11.6.2 that a program can provoke, as both sides see it. */
import type { QpType } from '../../model/attributes.js';
import type { RemoteAccess } from '../../verbs/arguments.js';
import type { CompletionStatus } from '../../verbs/completion.js';
import type { Region } from '../../verbs/memory.js';
import type { Pair } from '../pair.js';
import { checkPattern, fillPattern } from '../patterns.js';
import type { Side } from '../side.js';
import {
  ANY_ERROR,
  type Bodies,
  checkQuiet,
  checkState,
  group,
  KEYED_BYTES,
  label,
  pause,
  range,
  unchecked,
} from './case.js';
import {
  needsFor,
  type Operation,
  offer,
  ping,
  post,
  READ,
  SEND,
  transfer,
  WRITE,
  WRITE_IMMEDIATE,
} from './transfer.js';

/** Registered on the side's device, but in a domain that its queue pair is not in. */
export function foreignRegion({ device }: Side, length: number): Region {
  using pd = device.createPd();
  return pd.alloc(length, { access: ['local_write', 'remote_write', 'remote_read'] });
}

/** Cards differ in what they call an operation that the queue pair does not allow. */
const NOT_ALLOWED: CompletionStatus[] = ['rem_inv_req_err', 'rem_access_err'];

const IMPATIENT = { timeout: 12, retryCount: 1 };

/** Makes side a fail with `rem_access_err`. */
export const writeAmiss = ({ a, b }: Pair, details = {}): void =>
  post(a, WRITE, a.alloc(8), { remote: b.alloc(8, ['local_write']).remote, ...details });

const foreignSource = (type: QpType, operation: Operation): Bodies => ({
  async [`loc_prot_err: ${label(type)} ${operation.name} with memory of another domain`](fixture) {
    needsFor(fixture, operation);
    const { a, b } = fixture.pair(type);
    const far = fillPattern(b.alloc(KEYED_BYTES), 1);
    using near = fillPattern(foreignRegion(a, KEYED_BYTES), 2);
    offer(b, far);
    post(a, operation, near, { id: 1, remote: far.remote });
    await a.sent({ id: 1, status: 'loc_prot_err' });
    await checkQuiet(b);
    checkPattern(far, 1);
    checkPattern(near, 2);
  },
});

const unusableReceive = (what: string, badRegion: (side: Side) => Region): Bodies => ({
  async [`loc_prot_err and rem_op_err: a receive ${what}`](fixture) {
    const { a, b } = fixture.pair('rc');
    using room = fillPattern(badRegion(b));
    post(a, SEND, a.alloc(KEYED_BYTES), { id: 1 });
    await b.received({ id: 2, status: 'loc_prot_err' });
    await a.sent({ id: 1, status: 'rem_op_err' });
    checkPattern(room);
  },
});

function posted(side: Side, room: Region): Region {
  side.postReceive(room, 2);
  return room;
}

const shortReceive = (what: string, length: number, room: number): Bodies => ({
  async [`loc_len_err and rem_inv_req_err: ${what}`](fixture) {
    const { a, b } = fixture.pair('rc');
    const region = b.alloc(length);
    const beyond = fillPattern(region.slice(room));
    b.postReceive(room > 0 ? region.slice(0, room) : undefined, 2);
    post(a, SEND, a.alloc(length), { id: 1 });
    await a.sent({ id: 1, status: 'rem_inv_req_err' });
    await b.received({ id: 2, status: 'loc_len_err' });
    checkPattern(beyond);
  },
});

const disallowed = (operation: Operation, access: RemoteAccess[]): Bodies => ({
  async [`a ${operation.name} that the peer's queue pair does not allow fails`](fixture) {
    needsFor(fixture, operation);
    const { a, b } = fixture.pair('rc', { connect: { access } });
    const [near, far] = [fillPattern(a.alloc(100), 1), fillPattern(b.alloc(100), 2)];
    post(a, operation, near, { remote: far.remote });
    await a.sent({ status: NOT_ALLOWED });
    checkPattern(near, 1);
    checkPattern(far, 2);
  },
});

const unanswered = (peer: string, silence: (pair: Pair<'rc'>) => void): Bodies => ({
  async [`retry_exc_err: the peer ${peer}`](fixture) {
    const pair = fixture.pair('rc', { connect: IMPATIENT });
    silence(pair);
    for (const id of [1, 2]) post(pair.a, SEND, undefined, { id });
    await pair.a.sent({ id: 1, status: 'retry_exc_err' });
    await pair.a.sent({ id: 2, status: 'wr_flush_err' });
    await checkState(pair.a, 'error');
  },
});

const unready = (operation: Operation, rnrRetry: number): Bodies => ({
  async [`rnr_retry_exc_err: a ${operation.name} finds no receive in ${rnrRetry} retries`](fixture) {
    needsFor(fixture, operation);
    const { a, b } = fixture.pair('rc', { connect: { rnrRetry, minRnrTimer: 1 } });
    post(a, operation, a.alloc(8), { id: 1, remote: b.alloc(8).remote });
    await a.sent({ id: 1, status: 'rnr_retry_exc_err' });
    await checkState(a, 'error');
    await checkState(b, 'rts');
  },
});

export const errors = group(
  'errors',
  ...[SEND, WRITE, READ].map((operation) => foreignSource('rc', operation)),
  foreignSource('uc', SEND),
  foreignSource('ud', SEND),
  unusableReceive('in another domain', (side) => posted(side, foreignRegion(side, KEYED_BYTES))),
  unusableReceive('without local write access', (side) => posted(side, side.alloc(KEYED_BYTES, []))),
  unusableReceive('whose region has been closed', (side) => {
    const room = posted(side, side.alloc(KEYED_BYTES));
    room.close();
    return room;
  }),
  shortReceive('a receive one byte too short', 100, 99),
  shortReceive('a receive that ends in a later packet', 10_000, 9000),
  shortReceive('a receive with no memory', 1, 0),
  disallowed(WRITE, ['remote_read']),
  disallowed(READ, ['remote_write']),
  unanswered('is closed', ({ b }) => b.qp.close()),
  unanswered('has been reset', ({ b }) => b.qp.modify({ state: 'reset' })),
  unanswered('is in the error state', ({ b }) => b.qp.modify({ state: 'error' })),
  unready(SEND, 0),
  unready(SEND, 3),
  unready(WRITE_IMMEDIATE, 0),
  {
    async 'loc_prot_err: a read into memory without local write access'(fixture) {
      fixture.needs('read');
      const { a, b } = fixture.pair('rc');
      const near = fillPattern(a.alloc(100, []));
      post(a, READ, near, { remote: b.alloc(100).remote });
      await a.sent({ status: 'loc_prot_err' });
      checkPattern(near);
    },

    async 'loc_prot_err: an atomic into memory without local write access'(fixture) {
      fixture.needs('atomic');
      const { a, b } = fixture.pair('rc');
      const local = fillPattern(a.alloc(8, []));
      a.qp.postSend({ opcode: 'fetch_and_add', local, remote: b.alloc(8).remote, add: 1n });
      await a.sent({ status: 'loc_prot_err' });
      checkPattern(local);
    },

    async 'loc_prot_err: only the last element of a list is bad'(fixture) {
      const { a, b } = fixture.pair('rc');
      using last = foreignRegion(a, 10);
      b.postReceive(b.alloc(20_000));
      post(a, SEND, [a.alloc(10_000), last]);
      await a.sent({ status: 'loc_prot_err' });
      await checkQuiet(b);
    },

    async 'loc_len_err: a UC receive that is too short'(fixture) {
      const { a, b } = fixture.pair('uc');
      const region = b.alloc(100);
      const beyond = fillPattern(region.slice(99));
      b.postReceive(region.slice(0, 99), 2);
      post(a, SEND, a.alloc(100));
      await a.sent();
      await b.received({ id: 2, status: 'loc_len_err' });
      checkPattern(beyond);
    },

    async 'a datagram longer than the MTU is not sent'(fixture) {
      const { a, b } = fixture.pair('ud');
      const length = a.device.port.mtu + 1;
      offer(b, b.alloc(length));
      post(a, SEND, a.alloc(length));
      // The specification asks for no error here, and cards give one.
      await a.sent({ status: ['loc_len_err', 'success'] });
      await checkQuiet(b);
    },

    async "an atomic that the peer's queue pair does not allow fails"(fixture) {
      fixture.needs('atomic');
      const { a, b } = fixture.pair('rc', { connect: { access: ['remote_read', 'remote_write'] } });
      const far = fillPattern(b.alloc(8));
      a.qp.postSend({ opcode: 'fetch_and_add', local: a.alloc(8), remote: far.remote, add: 1n });
      await a.sent({ status: NOT_ALLOWED });
      checkPattern(far);
    },

    async "rem_inv_req_err: packets longer than the peer's MTU"(fixture) {
      const { a, b } = fixture.pair('rc', { connect: false }).connect({ mtu: 1024 }, { mtu: 256 });
      post(a, WRITE, a.alloc(8192), { remote: b.alloc(8192).remote });
      await a.sent({ status: 'rem_inv_req_err' });
    },

    async 'an unsignalled request that fails has a completion'(fixture) {
      const pair = fixture.pair('rc');
      writeAmiss(pair, { id: 1, signaled: false });
      await pair.a.sent({ id: 1, status: 'rem_access_err' });
    },

    async 'requests before a failure succeed, and those behind it are flushed unexecuted'(fixture) {
      const { a, b } = fixture.pair('rc');
      const [before, behind] = [b.alloc(100), fillPattern(b.alloc(100), 2)];
      const local = fillPattern(a.alloc(100), 1);
      const remotes = [before.remote, unchecked(before.remote, 1), behind.remote, behind.remote];
      a.qp.postSend(remotes.map((remote, id) => ({ opcode: 'write', id, local, remote, signaled: id !== 2 })));
      const statuses = ['success', 'rem_access_err', 'wr_flush_err', 'wr_flush_err'] as const;
      for (const [id, status] of statuses.entries()) await a.sent({ id, status });
      checkPattern(before, 1);
      checkPattern(behind, 2);
    },

    async 'a local failure waits for the requests before it'(fixture) {
      const { a, b } = fixture.pair('rc');
      using bad = foreignRegion(a, KEYED_BYTES);
      const [good, { remote }] = [a.alloc(50_000), b.alloc(50_000)];
      a.qp.postSend([good, bad, good].map((local, id) => ({ opcode: 'write', id, local, remote })));
      const statuses = ['success', ANY_ERROR, 'wr_flush_err'] as const;
      for (const [id, status] of statuses.entries()) await a.sent({ id, status });
    },

    async "a failed request flushes the requester's receives"(fixture) {
      const pair = fixture.pair('rc');
      for (const id of range(3)) pair.a.postReceive(undefined, id);
      writeAmiss(pair);
      for (const id of range(3)) await pair.a.received({ id, status: 'wr_flush_err' });
      await checkState(pair.a, 'error');
    },

    async "a refused request flushes the responder's receives"(fixture) {
      const pair = fixture.pair('rc');
      for (const id of range(3)) pair.b.postReceive(undefined, id);
      writeAmiss(pair);
      for (const id of range(3)) await pair.b.received({ id, status: 'wr_flush_err' });
      await checkState(pair.b, 'error');
    },

    async 'a failure leaves the other queue pairs of the domain alone'(fixture) {
      const pair = fixture.pair('rc');
      const other = pair.sibling().connect();
      writeAmiss(pair);
      await pair.a.sent({ status: 'rem_access_err' });
      await transfer(other, WRITE, { length: 100 });
    },

    async 'a UC write that is refused is dropped, and the connection goes on'(fixture) {
      const pair = fixture.pair('uc');
      const far = fillPattern(pair.b.alloc(100, ['local_write']));
      post(pair.a, WRITE, pair.a.alloc(100), { remote: far.remote });
      await pair.a.sent();
      await ping(pair);
      checkPattern(far);
    },

    async 'a UC send that finds no receive is dropped, and the connection goes on'(fixture) {
      const pair = fixture.pair('uc');
      const witness = pair.sibling().connect();
      post(pair.a, SEND, pair.a.alloc(5000));
      await pair.a.sent();
      await ping(witness);
      await pause();
      await transfer(pair, SEND, { length: 100 });
    },
  },
);

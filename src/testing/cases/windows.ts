/** ibv_alloc_mw(3) and ibv_bind_mw(3). Side b binds, and side a uses the window. */
import assert from 'node:assert/strict';
import type { WindowAccess } from '../../verbs/arguments.js';
import type { MemoryWindow, Region, Slice } from '../../verbs/memory.js';
import type { Fixture } from '../fixture.js';
import type { Pair } from '../pair.js';
import { checkPattern, fillPattern } from '../patterns.js';
import type { Side } from '../side.js';
import { ANY_ERROR, type Bodies, group, unchecked } from './case.js';
import { checkDenied, checkWritable } from './keys.js';

interface WindowSetup<Type extends 'rc' | 'uc'> extends Disposable {
  readonly pair: Pair<Type>;
  readonly a: Side<Type>;
  readonly b: Side<Type>;
  readonly window: MemoryWindow;
  /** It has no remote rights of its own. */
  readonly region: Region;
  readonly part: Slice;
}

function setUpWindow<Type extends 'rc' | 'uc'>(fixture: Fixture, type: 1 | 2, transport: Type): WindowSetup<Type> {
  fixture.needs(`window_type_${type}`);
  const pair = fixture.pair(transport);
  const { a, b } = pair;
  const region = b.alloc(3000, ['local_write', 'bind']);
  const window = b.pd.createWindow({ type });
  return { pair, a, b, window, region, part: region.slice(1000, 2000), [Symbol.dispose]: () => window.close() };
}

const WRITE: WindowAccess[] = ['remote_write'];

function ofType(type: 1 | 2): Bodies {
  const inScene =
    (body: (setup: WindowSetup<'rc'>, fixture: Fixture) => Promise<void>): Bodies[string] =>
    async (fixture) => {
      using setup = setUpWindow(fixture, type, 'rc');
      await body(setup, fixture);
    };
  const badBind = (choose: (side: Side) => Region): Bodies[string] =>
    inScene(async ({ b, window }) => {
      using local = choose(b);
      b.qp.postSend({ opcode: 'bind', id: 1, window, local, access: WRITE });
      await b.sent({ id: 1, status: 'mw_bind_err' });
    });

  const bodies: Bodies = {
    'a bind completes, changes the key and opens the range': inScene(async ({ pair, b, window, part }) => {
      const before = window.remote.rkey;
      b.qp.postSend({ opcode: 'bind', id: 1, window, local: part, access: WRITE });
      await b.sent({ id: 1, opcode: 'bind' });
      assert.notEqual(window.remote.rkey, before);
      await checkWritable(pair, window.remote, part.bytes);
    }),

    'it can be read': inScene(async ({ a, b, window, part }, fixture) => {
      fixture.needs('read');
      const back = a.alloc(part.length);
      await a.qp.read(back, await b.qp.bind(window, fillPattern(part), ['remote_read']));
      checkPattern(back);
    }),

    'it takes atomics': inScene(async ({ a, b, window, part }, fixture) => {
      fixture.needs('atomic');
      await a.qp.fetchAndAdd(await b.qp.bind(window, part, ['remote_atomic']), 7n);
      assert.equal(part.bytes.readBigUInt64LE(), 7n);
    }),

    'it opens nothing before its first bind': inScene(({ a, window, part }) =>
      checkDenied(a, 'write', { address: part.address, rkey: window.remote.rkey }, part.bytes),
    ),

    'it opens nothing before its start': inScene(async ({ a, b, window, region, part }) =>
      checkDenied(a, 'write', unchecked(await b.qp.bind(window, part, WRITE), -1), region.bytes),
    ),

    'it opens nothing past its end': inScene(async ({ a, b, window, region, part }) =>
      checkDenied(a, 'write', unchecked(await b.qp.bind(window, part, WRITE), part.length - 7), region.bytes),
    ),

    'it gives only the rights of its bind': inScene(async ({ a, b, window }) => {
      const open = b.alloc(8, ['local_write', 'remote_write', 'bind']);
      await checkDenied(a, 'write', await b.qp.bind(window, open, ['remote_read']), open.bytes);
    }),

    'it opens nothing once it is closed': inScene(async ({ a, b, window, part }) => {
      const remote = await b.qp.bind(window, part, WRITE);
      window.close();
      await checkDenied(a, 'write', remote, part.bytes);
    }),

    'it keeps its region registered': inScene(async ({ pair, b, window, region, part }) => {
      const remote = await b.qp.bind(window, part, WRITE);
      region.close();
      await checkWritable(pair, remote, part.bytes);
    }),

    'a send behind the bind can announce it': inScene(async ({ pair, a, b, window, part }) => {
      a.postReceive();
      b.qp.postSend([{ opcode: 'bind', window, local: part, access: WRITE, signaled: false }, { opcode: 'send' }]);
      await a.received();
      await checkWritable(pair, window.remote, part.bytes);
    }),

    'mw_bind_err: the region does not allow binds': badBind((b) => b.alloc(8, ['local_write'])),
    'mw_bind_err: remote write on a region without local write': badBind((b) => b.alloc(8, ['bind'])),

    async 'it works on UC'(fixture) {
      using setup = setUpWindow(fixture, type, 'uc');
      const { pair, b, window, part } = setup;
      await checkWritable(pair, await b.qp.bind(window, part, WRITE), part.bytes);
    },
  };

  const ofType1: Bodies = {
    'another bind moves it, and ends the old key': inScene(async ({ pair, a, b, window, region, part }) => {
      const old = await b.qp.bind(window, part, WRITE);
      const wider = region.slice(500);
      await checkWritable(pair, await b.qp.bind(window, wider, WRITE), wider.bytes);
      await checkDenied(a, 'write', old, region.bytes);
    }),

    'a bind of no bytes shuts it': inScene(async ({ a, b, window, part }) => {
      await b.qp.bind(window, part, WRITE);
      await checkDenied(a, 'write', unchecked(await b.qp.bind(window, part.slice(0, 0), WRITE)), part.bytes);
    }),

    'it serves every queue pair of the domain': inScene(async ({ pair, b, window, part }) =>
      checkWritable(pair.sibling().connect(), await b.qp.bind(window, part, WRITE), part.bytes),
    ),

    'it cannot be invalidated': inScene(async ({ b, window, part }, fixture) => {
      fixture.needs('invalidate');
      b.qp.postSend({ opcode: 'invalidate', rkey: (await b.qp.bind(window, part, WRITE)).rkey });
      await b.sent({ status: ['mw_bind_err', 'loc_qp_op_err', 'loc_prot_err'] });
    }),
  };

  const ofType2: Bodies = {
    'it serves only the queue pair that bound it': inScene(async ({ pair, b, window, part }) =>
      checkDenied(pair.sibling().connect().a, 'write', await b.qp.bind(window, part, WRITE), part.bytes),
    ),

    'mw_bind_err: it is bound already': inScene(async ({ b, window, part }) => {
      await b.qp.bind(window, part, WRITE);
      b.qp.postSend({ opcode: 'bind', window, local: part, access: WRITE });
      await b.sent({ status: 'mw_bind_err' });
    }),

    'a zero-based one is known by offsets': inScene(async ({ pair, b, window, part }, fixture) => {
      fixture.needs('zero_based');
      const { rkey } = await b.qp.bind(window, part, [...WRITE, 'zero_based']);
      await checkWritable(pair, { address: 10n, rkey }, part.bytes.subarray(10));
    }),

    'a local invalidation shuts it': inScene(async ({ a, b, window, part }, fixture) => {
      fixture.needs('invalidate');
      const remote = await b.qp.bind(window, part, WRITE);
      b.qp.postSend({ opcode: 'invalidate', id: 1, rkey: remote.rkey });
      await b.sent({ id: 1, opcode: 'invalidate' });
      await checkDenied(a, 'write', remote, part.bytes);
    }),

    'a send with invalidate delivers its message and shuts it': inScene(async ({ a, b, window, part }, fixture) => {
      fixture.needs('invalidate');
      const remote = await b.qp.bind(window, part, WRITE);
      const room = b.alloc(10_000);
      b.postReceive(room);
      await a.qp.send(fillPattern(a.alloc(10_000)), { invalidate: remote.rkey });
      await b.received({ length: 10_000, invalidated: remote.rkey, immediate: undefined });
      checkPattern(room);
      await checkDenied(a, 'write', remote, part.bytes);
    }),

    'it can be bound again after an invalidation': inScene(async ({ pair, b, window, region, part }, fixture) => {
      fixture.needs('invalidate');
      await b.qp.invalidate((await b.qp.bind(window, part, WRITE)).rkey);
      await checkWritable(pair, await b.qp.bind(window, region, WRITE), region.bytes);
    }),

    'a send that invalidates an unknown key fails': inScene(async ({ a, b, window }, fixture) => {
      fixture.needs('invalidate');
      b.postReceive();
      a.qp.postSend({ opcode: 'send', invalidate: (window.remote.rkey ^ 0x40_0000) >>> 0 });
      // The message may be acknowledged before the key is looked at, so only the receiver is sure to hear of it.
      await b.received({ status: ANY_ERROR });
    }),
  };

  const all = Object.entries({ ...bodies, ...(type === 1 ? ofType1 : ofType2) });
  return Object.fromEntries(all.map(([name, body]) => [`type ${type}: ${name}`, body]));
}

export const windows = group('windows', ofType(1), ofType(2));

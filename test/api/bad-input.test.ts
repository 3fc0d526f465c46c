import assert from 'node:assert/strict';
import { createSocket } from 'node:dgram';
import { setMaxListeners } from 'node:events';
import { test } from 'node:test';
import { inspect } from 'node:util';
import fc from 'fast-check';
import { CompletionBatch, open, RemoteRange, VerbsError } from 'verbwire';
import { until } from '../support/processes.js';
import { ALL_RIGHTS, openFor, qpPair } from './support.js';

test('a refused post names the limit and the request, and those before it are posted', async (t) => {
  const [a, b] = await qpPair(t, { maxSend: 7, maxReceive: 7, maxSendSge: 2, maxReceiveSge: 2, maxInline: 16 });
  const { maxSend, maxReceive, maxSendSge, maxReceiveSge, maxInline } = a.capacity;
  const [local, { remote }] = [a.pd.alloc(100), b.pd.alloc(10_000, ALL_RIGHTS)];
  const good = { opcode: 'write', id: 5, local, remote };
  for (const [bad, limit] of [
    [{ local: Buffer.alloc(maxInline + 1) }, `maxInline is ${maxInline}`],
    [{ inline: true }, `maxInline is ${maxInline}`],
    [{ local: Array(maxSendSge + 1).fill(local) }, `maxSendSge is ${maxSendSge}`],
  ]) {
    const message = new RegExp(`^request 1 of the batch: .*${limit}`);
    assert.throws(() => a.postSend([good, { ...good, ...bad }, good]), { code: 'EINVAL', index: 1, message });
    assert.equal((await a.sendCq.next()).check().id, 5n);
  }
  assert.equal(a.sendCq.poll(new CompletionBatch()), 0);
  assert.throws(() => a.postSend(Array(99).fill(good)), { code: 'ENOMEM', index: maxSend, message: /maxSend is/ });
  const tooLong = { local: Array(maxReceiveSge + 1).fill(local) };
  assert.throws(() => a.postReceive(tooLong), { code: 'EINVAL', index: 0, message: /maxReceiveSge is/ });
  assert.throws(() => a.postReceive(Array(99).fill({})), {
    code: 'ENOMEM',
    index: maxReceive,
    message: /maxReceive is/,
  });
});

test('a wrong call says what was wrong and what is allowed', async (t) => {
  const device = await openFor(t);
  const [pd, cq] = [device.createPd(), device.createCq()];
  const [rc, ud] = ['rc', 'ud'].map((type) => pd.createQp({ type, cq }));
  assert.throws(() => rc.postSend({ opcode: 'send' }), /in init cannot send; call connect first/);
  ud.ready();
  for (const [call, message] of [
    [() => pd.createQp({ type: 'xrc', cq }), /type is "xrc"; it must be one of "rc", "uc", "ud"/],
    [() => pd.createQp({ type: 'rc', cq, max_send: 1 }), /no option "max_send"; it takes .*maxSend/],
    [() => pd.createQp({ type: 'rc', cq, maxSend: 1e6 }), /maxSend is 1000000; it must be an integer from 0 to 32767/],
    [() => pd.createQp({ type: 'rc' }), /cq is undefined; it must be a CompletionQueue/],
    [() => pd.alloc(8, { access: ['write'] }), /"write"; it must be one of "local_write"/],
    [() => pd.alloc(8, { access: ['remote_write'] }), /needs local write/],
    [() => pd.alloc(8).slice(4, 9), /end of a slice is 9; it must be an integer from 4 to 8/],
    [() => rc.modify({ state: 'rtr', qkey: 1 }), /also needs path, mtu.*cannot set qkey/],
    [() => rc.connect({ ...rc.endpoint, gid: '\u001b[2J' }), /gid is "\\u001b\[2J"; it must be an IPv4 or IPv6/],
    [() => ud.postSend({ opcode: 'read', remote: { address: 0n, rkey: 0 } }), /type rc, not ud/],
    [() => RemoteRange.from(Buffer.alloc(19)), /takes 20 bytes, not 19/],
    [() => RemoteRange.from(Buffer.alloc(20, 0xff)), /length is/],
  ]) {
    assert.throws(call, { name: 'VerbsError', code: 'EINVAL', message });
  }
  await assert.rejects(open({ address: device.address }), {
    code: 'EADDRINUSE',
    message: /^UDP port 4791 of .* is taken/,
  });
});

test('a device that lacks a feature says so, and its defaults fit it', async (t) => {
  const device = await openFor(t, { provider: 'mana' });
  const pd = device.createPd();
  const qp = pd.createQp({ type: 'rc', cq: device.createCq() });
  qp.connect(qp.endpoint);
  const memory = pd.alloc(8, { access: ['local_write', 'remote_write'] });
  await qp.write(memory, memory.remote);
  for (const [feature, call] of Object.entries({
    srq: () => pd.createSrq(),
    query: () => qp.query(),
    atomic: () => qp.fetchAndAdd(memory.remote, 1n),
    inline: () => qp.send(Buffer.alloc(1)),
    indirect_keys: () => pd.createIndirectKey([memory]),
  })) {
    assert.equal(device.features.has(feature), false);
    await assert.rejects(async () => call(), { code: 'EOPNOTSUPP', message: /^the device \w+ has no / });
  }
});

test('whatever stands in the place of an argument or an option, only a VerbsError comes back', async (t) => {
  const device = await openFor(t);
  const [pd, cq] = [device.createPd(), device.createCq({ size: 100_000 })];
  const local = pd.alloc(8, { access: [...ALL_RIGHTS.access, 'bind'] });
  const { remote } = local;
  const [srq, window, ah] = [pd.createSrq(), pd.createWindow(), pd.createAddressHandle({ gid: device.address })];
  const fresh = (type) => pd.createQp({ type, cq, maxSend: 1, maxReceive: 1 });
  const ready = (type) => {
    const qp = fresh(type);
    if (type === 'ud') qp.ready();
    else qp.connect(qp.endpoint);
    return qp;
  };
  const path = { gid: device.address, sourceGidIndex: 1, hopLimit: 1, trafficClass: 0, flowLabel: 0, serviceLevel: 0 };
  const signal = new AbortController().signal;
  setMaxListeners(0, signal);
  const calls = [
    [() => device, 'createCq', { size: 1 }],
    [() => device, 'indexOfGid', '::1'],
    [() => device, 'nextEvent', { signal }],
    [() => pd, 'alloc', 8, { access: ['local_write'], address: 0n }],
    [() => pd, 'register', Buffer.alloc(8)],
    [() => pd, 'createWindow', { type: 1 }],
    [() => pd, 'createIndirectKey', [local, { local, stride: 0 }], { repeat: 1, access: ['local_write'] }],
    [() => pd, 'createAddressHandle', path],
    [() => pd, 'createReplyHandle', local],
    [() => pd, 'createSrq', { size: 1, maxSge: 1 }],
    [() => pd, 'createQp', { type: 'rc', cq, receiveCq: cq, srq, maxSend: 1, maxSendSge: 1, maxInline: 1 }],
    [() => local, 'slice', 0, 1],
    [() => local, 'covers', local.bytes],
    [() => RemoteRange, 'from', remote.toJSON()],
    [() => device.createCq(), 'poll', new CompletionBatch()],
    [() => device.createCq(), 'resize', 9],
    [() => device.createCq(), 'wait', { solicitedOnly: true, signal }],
    [() => srq, 'setLimit', 1],
    [() => pd.createSrq(), 'resize', 9],
    [() => srq, 'postReceive', [{ id: 1, local: [local] }], 1],
    [
      () => fresh('rc'),
      'connect',
      { gid: device.address, qpn: 1, psn: 1, mtu: 256 },
      { mtu: 256, access: [], timeout: 1 },
    ],
    [() => fresh('uc'), 'modify', { state: 'rtr', path, mtu: 256, remoteQpn: 1, receivePsn: 1, access: [] }],
    [() => fresh('ud'), 'ready', { qkey: 1 }],
    [() => fresh('ud'), 'detach', '::1'],
    [() => fresh('rc'), 'receive', [local]],
    [() => ready('ud'), 'send', local, { ah, qpn: 1, qkey: 1 }, { immediate: 1 }],
    [() => ready('rc'), 'write', [local], { ...remote }, { inline: true }],
    [() => ready('rc'), 'compareAndSwap', remote, 1n, 1n],
    [() => ready('rc'), 'postSend', [{ opcode: 'read', id: 1, local, remote, remoteOffset: 0 }], 1],
    [() => ready('rc'), 'postSend', { opcode: 'bind', window, local, access: ['remote_read'] }],
  ];
  const junk = [
    undefined,
    null,
    true,
    -1,
    0.5,
    Number.NaN,
    2 ** 53,
    -1n,
    2n ** 64n,
    '',
    'x',
    Symbol('s'),
    {},
    [],
    [null],
    test,
    pd,
  ];

  /** The value with one thing in it replaced, in every way. */
  function* spoil(value) {
    const isPlain = Array.isArray(value) || value?.constructor === Object;
    for (const key of isPlain ? Object.keys(value) : []) {
      const replacing = (other) => Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: other });
      for (const other of [...junk, ...spoil(value[key])]) yield replacing(other);
    }
  }

  const strays = new Set();
  const settled = [];
  for (const [target, method, ...args] of calls) {
    for (const spoiled of spoil(args)) {
      const note = (error) => {
        const isTyped = error instanceof VerbsError || error.name === 'CompletionError';
        if (!isTyped) strays.add(`${method}(${inspect(spoiled, { depth: 1, breakLength: 999 })}): ${error.message}`);
      };
      settled.push((async () => target()[method](...spoiled))().catch(note));
    }
  }
  device.closeAll();
  await Promise.all(settled);
  assert.deepEqual([...strays], []);
});

test('packets that are no RoCE are counted and dropped, and the NIC goes on', async (t) => {
  const [a, b] = await qpPair(t);
  const { device } = b.pd;
  const socket = createSocket('udp4');
  t.after(() => socket.close());
  const packets = fc.sample(fc.uint8Array({ minLength: 1, maxLength: 200, size: 'max' }), { seed: 1, numRuns: 100 });
  for (const packet of packets) await new Promise((sent) => socket.send(packet, 4791, device.address, sent));
  await until('all are counted', () => {
    const { malformed_pkts, icrc_err, foreign_pkts, bad_pkey } = device.counters();
    return malformed_pkts + icrc_err + foreign_pkts + bad_pkey === packets.length;
  });
  await Promise.all([b.receive(), a.send()]);
});

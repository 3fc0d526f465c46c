/** ibv_poll_cq(3), ibv_req_notify_cq(3) and ibv_resize_cq(3). */
import assert from 'node:assert/strict';
import type { QpType } from '../../model/attributes.js';
import { CompletionBatch } from '../../verbs/completion.js';
import type { CompletionQueue } from '../../verbs/completion-queue.js';
import { type Bodies, checkRefused, group, label, pause, range } from './case.js';
import { offer, ping, post, SEND, transfer } from './transfer.js';

/** Resolves once `count` sends have completed and been received, with none of their receives polled. */
async function fillReceiveCq({ a, b }: Parameters<typeof ping>[0], count: number): Promise<void> {
  for (const id of range(count)) b.postReceive(undefined, id);
  for (const _ of range(count)) post(a, SEND);
  for (const _ of range(count)) await a.sent();
  await pause();
}

const idsIn = (batch: CompletionBatch): number[] => [...batch].map(({ idNumber }) => idNumber);

export const completions = group('completions', {
  async 'an empty queue gives nothing'({ devices: [device] }) {
    using cq = device.createCq({ size: 1 });
    assert.equal(cq.poll(new CompletionBatch()), 0);
  },

  async 'ids keep all 64 bits'(fixture) {
    const { a, b } = fixture.pair('rc');
    for (const id of [0n, 2n ** 32n, 2n ** 53n + 1n, 2n ** 63n, 2n ** 64n - 1n]) {
      b.postReceive(undefined, id ^ 0xffn);
      a.qp.postSend({ opcode: 'send', id });
      await a.sent({ id });
      await b.received({ id: id ^ 0xffn });
    }
  },

  async 'unsignalled sends arrive, and leave no completion'(fixture) {
    const pair = fixture.pair('rc');
    const { a, b } = pair;
    for (const id of range(9)) b.postReceive(undefined, id);
    a.qp.postSend(range(9).map((id) => ({ opcode: 'send', id, signaled: id % 3 === 2 })));
    for (const id of [2, 5, 8]) await a.sent({ id });
    for (const id of range(9)) await b.received({ id });
    await ping(pair);
  },

  async 'a signalled completion frees the slots of the unsignalled before it'(fixture) {
    const { a, b } = fixture.pair('rc', { maxSend: 8 });
    const [local, { remote }] = [a.alloc(8), b.alloc(8)];
    const { maxSend } = a.qp.capacity;
    for (const _ of range(5)) {
      a.qp.postSend(range(maxSend).map((id) => ({ opcode: 'write', id, local, remote, signaled: id === maxSend - 1 })));
      await a.sent({ id: maxSend - 1 });
    }
  },

  async 'a poll takes no more than it has room for, oldest first'(fixture) {
    const pair = fixture.pair('rc');
    await fillReceiveCq(pair, 8);
    const batch = new CompletionBatch(3);
    const ids: number[] = [];
    while (ids.length < 8) {
      if (pair.b.receiveCq.poll(batch) === 0) await pause();
      ids.push(...idsIn(batch));
    }
    assert.deepEqual(ids, range(8));
  },

  async 'one queue serves the sends and the receives of a queue pair'(fixture) {
    const { a } = fixture.pair('rc', { connect: false });
    using qp = a.pd.createQp({ type: 'rc', cq: a.sendCq });
    qp.connect(qp.endpoint);
    qp.postReceive({ id: 1 });
    qp.postSend({ opcode: 'send', id: 2 });
    const both = [await a.sent({ qpn: qp.qpn }), await a.sent({ qpn: qp.qpn })];
    assert.deepEqual(both.map(({ opcode, id }) => `${opcode} ${id}`).sort(), ['receive 1', 'send 2']);
  },

  async 'a shared queue says which queue pair each completion is for'(fixture) {
    const first = fixture.pair('rc');
    const pairs = [first, first.sibling().connect(), first.sibling().connect()];
    for (const index of [2, 0, 1, 1, 0, 2]) await ping(pairs[index]);
  },

  async 'a queue holds as many completions as its size says'(fixture) {
    const { a, b } = fixture.pair('rc', { connect: false });
    using cq = a.device.createCq({ size: 20 });
    assert.ok(cq.size >= 20, `the size is ${cq.size}`);
    using qp = a.pd.createQp({ type: 'rc', cq, receiveCq: a.receiveCq, maxSend: cq.size });
    qp.connect(b.qp.endpoint);
    b.qp.connect(qp.endpoint);
    const [local, { remote }] = [a.alloc(8), b.alloc(8)];
    b.postReceive();
    qp.postSend(range(cq.size - 1).map((id) => ({ opcode: 'write', id, local, remote })));
    qp.postSend({ opcode: 'send', id: cq.size - 1 });
    await b.received();
    await pause();
    for (const id of range(cq.size)) assert.equal((await cq.next()).check().idNumber, id);
  },

  async 'a queue keeps its completions when it grows and shrinks'(fixture) {
    fixture.needs('cq_resize');
    const pair = fixture.pair('rc');
    const { receiveCq } = pair.b;
    for (const size of [4 * receiveCq.size, 12]) {
      await fillReceiveCq(pair, 10);
      await pair.b.received({ id: 0 });
      receiveCq.resize(size);
      assert.ok(receiveCq.size >= size, `the size is ${receiveCq.size}, not ${size}`);
      for (const id of range(10).slice(1)) await pair.b.received({ id });
      await ping(pair);
    }
  },

  async 'a queue cannot shrink below what it holds'(fixture) {
    fixture.needs('cq_resize');
    const pair = fixture.pair('rc');
    await fillReceiveCq(pair, 40);
    checkRefused(() => pair.b.receiveCq.resize(2), 'EINVAL');
    for (const id of range(40)) await pair.b.received({ id });
  },
});

/** Waits on a queue, and tells whether the wait has ended. */
function watch(cq: CompletionQueue, solicitedOnly: boolean): { woken: Promise<void>; checkAsleep(): Promise<void> } {
  let isAsleep = true;
  const woken = cq.wait({ solicitedOnly });
  const wake = (): void => {
    isAsleep = false;
  };
  woken.then(wake, wake);
  return { woken, checkAsleep: () => pause().then(() => assert.ok(isAsleep, 'the waiter woke too soon')) };
}

const onTransport = (type: QpType): Bodies => ({
  async [`a completion on ${label(type)} wakes a waiter`](fixture) {
    const { a, b } = fixture.pair(type);
    const { woken, checkAsleep } = watch(b.receiveCq, false);
    await checkAsleep();
    offer(b);
    post(a, SEND);
    await woken;
    await b.received();
  },

  async [`only a solicited message on ${label(type)} wakes one who waits for that`](fixture) {
    fixture.needs('solicited');
    const { a, b } = fixture.pair(type);
    const { woken, checkAsleep } = watch(b.receiveCq, true);
    await checkAsleep();
    for (const id of [1, 2]) offer(b, undefined, id);
    post(a, SEND);
    await a.sent();
    await checkAsleep();
    post(a, SEND, undefined, { solicited: true });
    await woken;
    for (const id of [1, 2]) await b.received({ id });
  },
});

export const notification = group('notification', onTransport('rc'), onTransport('uc'), onTransport('ud'), {
  async 'a completion that came before the wait is not stranded'(fixture) {
    const pair = fixture.pair('rc', { wait: 'event' });
    await fillReceiveCq(pair, 1);
    await pair.b.received();
  },

  async 'a queue is armed again for each of many messages'(fixture) {
    const pair = fixture.pair('rc', { wait: 'event' });
    for (const _ of range(200)) await ping(pair);
  },

  async 'of several queues, only the one with a completion wakes'(fixture) {
    const [busy, idle] = range(2).map(() => fixture.pair('rc', { wait: 'event' }));
    const { checkAsleep } = watch(idle.b.receiveCq, false);
    await transfer(busy, SEND, { length: 100 });
    await checkAsleep();
  },

  async 'a solicited write with immediate wakes one who waits for that'(fixture) {
    fixture.needs('solicited', 'immediate');
    const { a, b } = fixture.pair('rc');
    const { woken, checkAsleep } = watch(b.receiveCq, true);
    await checkAsleep();
    b.postReceive();
    await a.qp.write(a.alloc(10_000), b.alloc(10_000).remote, { immediate: 1, solicited: true });
    await woken;
  },

  async 'an error wakes one who waits for solicited messages'(fixture) {
    fixture.needs('solicited');
    const { b } = fixture.pair('rc');
    b.postReceive();
    const { woken, checkAsleep } = watch(b.receiveCq, true);
    await checkAsleep();
    b.qp.modify({ state: 'error' });
    await woken;
  },

  async 'a queue that has raised notices closes at once'(fixture) {
    const pair = fixture.pair('rc', { wait: 'event' });
    const { a, b } = pair;
    await ping(pair);
    const waiting = assert.rejects(a.receiveCq.wait(), { code: 'ECANCELED' });
    for (const resource of [a.qp, a.sendCq, a.receiveCq, b.qp, b.receiveCq]) resource.close();
    await waiting;
  },
});

/** What ibv_query_device(3) and ibv_create_qp(3) promise can be had, and no more. */
import assert from 'node:assert/strict';
import type { QpCapacity } from '../../model/attributes.js';
import type { DeviceLimits } from '../../model/limits.js';
import { Skip } from '../skip.js';
import { type Bodies, checkRefused, group, overfill, range } from './case.js';
import { required, stepTo } from './steps.js';
import { ping, READ, SEND, transfer, WRITE } from './transfer.js';

/** Devices round a limit to their own units, so only a request well past it is sure to be refused. */
const farPast = (limit: number): number => 2 * limit + 1024;

const beyond = (name: keyof QpCapacity, limit: keyof DeviceLimits): Bodies => ({
  async [`a queue pair with ${name} past the limit is refused`](fixture) {
    const { pd, sendCq, device } = fixture.pair('rc', { connect: false }).a;
    const options = { type: 'rc', cq: sendCq, [name]: farPast(device.limits[limit]) } as const;
    checkRefused(() => pd.createQp(options), 'EINVAL', 'ENOMEM');
  },
});

export const limits = group(
  'limits',
  beyond('maxSend', 'maxQueueSize'),
  beyond('maxReceive', 'maxQueueSize'),
  beyond('maxSendSge', 'maxSge'),
  beyond('maxReceiveSge', 'maxSge'),
  {
    async 'a queue pair gets at least what it asks for'(fixture) {
      const maxInline = Math.min(33, fixture.devices[0].limits.maxInline);
      const asked = { maxSend: 37, maxReceive: 21, maxSendSge: 2, maxReceiveSge: 2, maxInline };
      const { capacity } = fixture.pair('rc', { ...asked, connect: false }).a.qp;
      for (const name of Object.keys(asked) as (keyof QpCapacity)[]) {
        assert.ok(capacity[name] >= asked[name], `${name} is ${capacity[name]}, not ${asked[name]}`);
      }
    },

    async 'a completion queue past the limit is refused'({ devices: [device] }) {
      checkRefused(() => device.createCq({ size: farPast(device.limits.maxCqSize) }), 'EINVAL', 'ENOMEM');
    },

    async 'a shared receive queue past the limit is refused'(fixture) {
      fixture.needs('srq');
      const { pd, device } = fixture.pair('rc', { connect: false }).a;
      checkRefused(() => pd.createSrq({ size: farPast(device.limits.maxQueueSize) }), 'EINVAL', 'ENOMEM');
    },

    async 'a read depth past the limit is refused'(fixture) {
      const { a, b } = fixture.pair('rc', { connect: false });
      stepTo('init', a, b);
      const { name, limits } = a.device;
      if (limits.maxReadAtomic >= 255) throw new Skip(`the device ${name} has no read depth that could be refused`);
      const maxDestReadAtomic = Math.min(255, 2 * limits.maxReadAtomic + 1);
      checkRefused(() => a.qp.modify({ ...required('rtr', a, b), state: 'rtr', maxDestReadAtomic }), 'EINVAL');
    },

    async 'a full send queue refuses the next request, and loses none'(fixture) {
      const { a, b } = fixture.pair('rc', { maxSend: 8 });
      const ids = overfill(a.qp.capacity.maxSend, (all) => a.qp.postSend(all.map((id) => ({ opcode: 'send', id }))));
      for (const id of ids) {
        b.postReceive();
        await a.sent({ id });
        await b.received();
      }
      await ping({ a, b });
    },

    async 'a full receive queue refuses the next request, and loses none'(fixture) {
      const { a, b } = fixture.pair('rc', { maxReceive: 8 });
      const ids = overfill(b.qp.capacity.maxReceive, (all) => b.qp.postReceive(all.map((id) => ({ id }))));
      for (const id of ids) {
        await a.qp.send();
        await b.received({ id });
      }
      await ping({ a, b });
    },

    async 'a batch is posted up to the request with too many elements'(fixture) {
      const pair = fixture.pair('rc');
      const { a, b } = pair;
      const [byte, { remote }] = [a.alloc(1), b.alloc(4096)];
      const lists = [[byte], range(a.qp.capacity.maxSendSge + 1).map(() => byte), [byte]];
      const batch = lists.map((local, id) => ({ opcode: 'write', id, local, remote }) as const);
      assert.equal(checkRefused(() => a.qp.postSend(batch), 'EINVAL').index, 1);
      await a.sent({ id: 0 });
      await ping(pair);
    },

    async 'too much inline data is refused'(fixture) {
      fixture.needs('inline');
      const pair = fixture.pair('rc');
      const local = new Uint8Array(pair.a.qp.capacity.maxInline + 1);
      checkRefused(() => pair.a.qp.postSend({ opcode: 'send', local }), 'EINVAL');
      await ping(pair);
    },

    async 'the longest scatter lists work'(fixture) {
      const { maxSge } = fixture.devices[0].limits;
      const pair = fixture.pair('rc', { maxSend: 4, maxReceive: 4, maxSendSge: maxSge, maxReceiveSge: maxSge });
      await transfer(pair, SEND, { length: 20_000, elements: [maxSge, maxSge] });
    },

    async 'queues of one entry work'(fixture) {
      const pair = fixture.pair('rc', { maxSend: 1, maxReceive: 1, maxSendSge: 1, maxReceiveSge: 1, maxInline: 0 });
      for (const _ of range(5)) await transfer(pair, SEND, { length: 100 });
    },

    async 'deep queues can be filled'(fixture) {
      const { maxQueueSize, maxCqSize } = fixture.devices[0].limits;
      const ids = range(Math.min(1000, maxQueueSize, maxCqSize));
      const { a, b } = fixture.pair('rc', { maxSend: ids.length, maxReceive: ids.length });
      b.qp.postReceive(ids.map((id) => ({ id })));
      a.qp.postSend(ids.map((id) => ({ opcode: 'send', id })));
      for (const id of ids) await Promise.all([a.sent({ id }), b.received({ id })]);
    },

    async 'a message of 3 MiB is written and read'(fixture) {
      fixture.needs('read');
      const pair = fixture.pair('rc');
      const length = Math.min(3 << 20, pair.a.device.limits.maxMessageSize);
      for (const operation of [WRITE, READ]) await transfer(pair, operation, { length });
    },
  },
);

/** ibv_query_device(3), ibv_query_port(3), ibv_query_gid(3), and the life of objects. */
import assert from 'node:assert/strict';
import { MTUS } from '../../model/attributes.js';
import { group, range } from './case.js';
import { ping, SEND, transfer } from './transfer.js';

const isUnique = (values: readonly number[]): boolean => new Set(values).size === values.length;

export const device = group('device', {
  async 'the port is active and has an MTU'({ devices: [{ port }] }) {
    assert.equal(port.state, 'active');
    assert.ok(MTUS.includes(port.mtu), `the MTU is ${port.mtu}`);
  },

  async 'the GID table holds the address'({ devices: [device] }) {
    assert.equal(device.gids[device.indexOfGid(device.address)], device.address);
  },

  async 'the limits agree with the features'({ devices: [{ limits, features }] }) {
    const needed = {
      maxPd: true,
      maxRegion: true,
      maxCq: true,
      maxQp: true,
      maxSge: true,
      maxMessageSize: true,
      maxSrq: features.has('srq'),
      maxInline: features.has('inline'),
      maxReadAtomic: features.has('read') || features.has('atomic'),
      maxWindow: features.has('window_type_1') || features.has('window_type_2'),
      maxAddressHandle: features.has('ud'),
      maxMulticastGroup: features.has('multicast'),
    };
    for (const name of Object.keys(needed) as (keyof typeof needed)[]) {
      assert.ok(!needed[name] || limits[name] > 0, `${name} is ${limits[name]}`);
    }
  },

  async 'queue pairs have numbers of their own, above those for management'(fixture) {
    const pair = fixture.pair('rc', { connect: false });
    const numbers = range(8).map(() => pair.sibling().a.qp.qpn);
    assert.ok(isUnique(numbers) && numbers.every((qpn) => qpn > 1 && qpn < 0xffffff), `they are ${numbers}`);
  },

  async 'regions have keys of their own'(fixture) {
    const { a } = fixture.pair('rc', { connect: false });
    const regions = range(32).map(() => a.alloc(64));
    assert.ok(isUnique(regions.map(({ lkey }) => lkey)), 'two regions have the same lkey');
    assert.ok(isUnique(regions.map(({ rkey }) => rkey)), 'two regions have the same rkey');
  },

  async 'objects can be made and closed again and again'(fixture) {
    const pair = fixture.pair('rc');
    for (const _ of range(100)) {
      using pd = pair.a.device.createPd();
      using cq = pair.a.device.createCq({ size: 4 });
      pd.alloc(4096).close();
      pd.createQp({ type: 'rc', cq, maxSend: 2, maxReceive: 2 }).close();
    }
    await ping(pair);
  },

  async 'closing a queue pair leaves the others of its completion queues alone'(fixture) {
    const pair = fixture.pair('rc');
    const { a, b } = pair.sibling().connect();
    await ping({ a, b });
    b.postReceive();
    a.qp.close();
    b.qp.close();
    await transfer(pair, SEND, { length: 100 });
  },

  async 'a queue pair can be closed with requests under way'(fixture) {
    const { a } = fixture.pair('rc');
    const local = a.alloc(10_000);
    for (const id of range(8)) a.qp.postSend({ opcode: 'send', id, local });
    a.qp.close();
    local.close();
    await transfer(fixture.pair('rc'), SEND, { length: 100 });
  },

  async 'the counters grow with the traffic'(fixture) {
    fixture.needs('counters');
    const pair = fixture.pair('rc');
    const read = (): number[] => [pair.a.device.counters().sent_pkts, pair.b.device.counters().rcvd_pkts];
    const before = read();
    await transfer(pair, SEND, { length: 4 * pair.a.device.port.mtu });
    for (const [index, count] of read().entries()) {
      assert.ok(count >= before[index] + 4, `four packets took a counter from ${before[index]} to ${count}`);
    }
  },
});

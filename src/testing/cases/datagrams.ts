/** What only UD has: the routing header, Q_Keys, address handles and multicast. */
import assert from 'node:assert/strict';
import { MULTICAST_QPN } from '../../model/attributes.js';
import { Gid } from '../../model/gid.js';
import { GRH_BYTES, grhSource, IPV4_IN_GRH } from '../../model/grh.js';
import { secureRandom } from '../../os/clock.js';
import type { Fixture } from '../fixture.js';
import { checkBytes, checkPattern, fillPattern } from '../patterns.js';
import type { Side } from '../side.js';
import { ANY_ERROR, checkQuiet, checkRefused, group, pause, range } from './case.js';
import { offer, ping, post, SEND } from './transfer.js';

export const datagrams = group('datagrams', {
  async 'the payload starts at byte 40, and the length counts the header'(fixture) {
    const { a, b } = fixture.pair('ud');
    const room = b.alloc(GRH_BYTES + 100);
    b.postReceive(room);
    post(a, SEND, fillPattern(a.alloc(100)));
    await b.received({ length: GRH_BYTES + 100, sourceQpn: a.qp.qpn });
    checkPattern(room.slice(GRH_BYTES));
  },

  async 'the header names the sender and the receiver'(fixture) {
    const { a, b } = fixture.pair('ud');
    const header = b.alloc(GRH_BYTES);
    b.postReceive(header);
    post(a, SEND);
    await b.received();
    const { ip, isIpv4 } = Gid.parse(b.device.address);
    if (isIpv4) assert.equal(header.bytes[IPV4_IN_GRH], 0x45, 'an IPv4 header fills bytes 20 to 39');
    assert.equal(String(grhSource(header.bytes)), a.device.address);
    checkBytes(header.slice(GRH_BYTES - ip.length), ip);
  },

  async 'a handle made from the header reaches the sender'(fixture) {
    const { a, b } = fixture.pair('ud');
    const header = b.alloc(GRH_BYTES);
    b.postReceive(header);
    offer(a);
    post(a, SEND);
    const { sourceQpn } = await b.received();
    using ah = b.pd.createReplyHandle(header);
    b.qp.postSend({ opcode: 'send', to: { ah, qpn: sourceQpn } });
    await b.sent();
    await a.received({ sourceQpn: b.qp.qpn });
  },

  async 'one queue pair sends to several'(fixture) {
    const pair = fixture.pair('ud');
    for (const { b } of range(3).map(() => pair.sibling().connect())) {
      offer(b);
      pair.a.qp.postSend({ opcode: 'send', to: { ah: pair.a.peer.ah, qpn: b.qp.qpn } });
      await b.received({ sourceQpn: pair.a.qp.qpn });
    }
  },

  async 'one queue pair hears several'(fixture) {
    const pair = fixture.pair('ud');
    for (const { a } of range(3).map(() => pair.sibling().connect())) {
      offer(pair.b);
      a.qp.postSend({ opcode: 'send', to: pair.a.peer });
      await pair.b.received({ sourceQpn: a.qp.qpn });
    }
  },

  async 'a wrong Q_Key is dropped, and the right one is heard'(fixture) {
    const { a, b } = fixture.pair('ud', { connect: false }).connect({ qkey: 1 }, { qkey: 2 });
    const local = a.alloc(8);
    offer(b, b.alloc(8));
    a.qp.postSend({ opcode: 'send', local: local.slice(0, 3), to: { ...a.peer, qkey: 3 } });
    a.qp.postSend({ opcode: 'send', local, to: { ...a.peer, qkey: 2 } });
    await a.sent();
    await b.received({ length: GRH_BYTES + 8 });
  },

  async "a Q_Key with its top bit set stands for the sender's own"(fixture) {
    const { a, b } = fixture.pair('ud', { connect: { qkey: 0x1234 } });
    offer(b);
    a.qp.postSend({ opcode: 'send', to: { ...a.peer, qkey: 0x80005678 } });
    await b.received();
  },

  async 'a datagram that finds no receive is lost without an error'(fixture) {
    const pair = fixture.pair('ud');
    const witness = pair.sibling().connect();
    post(pair.a, SEND, pair.a.alloc(8));
    await pair.a.sent();
    await ping(witness);
    await pause();
    await ping(pair);
  },

  async 'a datagram for a closed queue pair is lost without an error'(fixture) {
    const { a, b } = fixture.pair('ud');
    b.qp.close();
    post(a, SEND);
    await a.sent();
  },

  async 'a datagram never runs past a short receive'(fixture) {
    const { a, b } = fixture.pair('ud');
    const room = b.alloc(GRH_BYTES + 200);
    const beyond = fillPattern(room.slice(GRH_BYTES + 100));
    b.postReceive(room.slice(0, GRH_BYTES + 100));
    post(a, SEND, a.alloc(101));
    post(a, SEND, a.alloc(7));
    // Devices either fail the receive, or keep it for the next datagram.
    const { ok, length } = await b.received({ status: [...ANY_ERROR, 'success'] });
    if (ok) assert.equal(length, GRH_BYTES + 7);
    checkPattern(beyond);
  },
});

/** Members and a sender on one device. The group is of link scope and random, so that it disturbs nobody. */
function gather(fixture: Fixture, count: number): { address: string; members: Side<'ud'>[]; send(): Promise<void> } {
  fixture.needs('multicast');
  const address = `ff12::7677:${(secureRandom() & 0xffff).toString(16)}`;
  const pairs = range(count).map(() => fixture.pair('ud', { loopback: true }));
  const sender = pairs[0].a;
  const send = async (): Promise<void> => {
    using ah = sender.pd.createAddressHandle({ gid: address });
    sender.qp.postSend({ opcode: 'send', local: fillPattern(sender.alloc(100)), to: { ah, qpn: MULTICAST_QPN } });
    await sender.sent();
  };
  return { address, members: pairs.map(({ b }) => b), send };
}

export const multicast = group('multicast', {
  async 'every member gets a copy'(fixture) {
    const { address, members, send } = gather(fixture, 3);
    const rooms = members.map((member) => member.alloc(100));
    for (const [index, member] of members.entries()) {
      member.qp.attach(address);
      offer(member, rooms[index]);
    }
    await send();
    for (const member of members) await member.received({ length: GRH_BYTES + 100 });
    for (const room of rooms) checkPattern(room);
  },

  async 'a queue pair that has left gets none'(fixture) {
    const { address, members, send } = gather(fixture, 2);
    for (const member of members) {
      member.qp.attach(address);
      offer(member, member.alloc(100));
    }
    members[0].qp.detach(address);
    await send();
    await members[1].received();
    await checkQuiet(members[0]);
  },

  async 'attaching twice gives one copy'(fixture) {
    const { address, members, send } = gather(fixture, 1);
    const [member] = members;
    for (const _ of range(2)) {
      member.qp.attach(address);
      offer(member, member.alloc(100));
    }
    await send();
    await member.received();
    await checkQuiet(member);
  },

  async 'only a multicast address can be joined, and only a joined one left'(fixture) {
    const { address, members } = gather(fixture, 1);
    const [{ qp, device }] = members;
    checkRefused(() => qp.attach(device.address), 'EINVAL');
    checkRefused(() => qp.detach(address), 'EINVAL');
  },
});

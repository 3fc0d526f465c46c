/** Each opcode on each transport, as ibv_post_send(3) lists them. */
import assert from 'node:assert/strict';
import { MTUS, type QpType } from '../../model/attributes.js';
import { checkBytes, fillPattern } from '../patterns.js';
import { type Bodies, type Case, group, range } from './case.js';
import {
  headerBytes,
  needsFor,
  type Operation,
  offer,
  ping,
  post,
  READ,
  SEND,
  SEND_IMMEDIATE,
  transfer,
  usesReceive,
  WRITE,
  WRITE_IMMEDIATE,
} from './transfer.js';

const DATAGRAM_OPERATIONS = [SEND, SEND_IMMEDIATE];
const OUTBOUND_OPERATIONS = [...DATAGRAM_OPERATIONS, WRITE, WRITE_IMMEDIATE];

const BURST = 32;
const BURST_BYTES = 200;

/** Around each size at which a device may take another path. Only RC is sure to deliver a flood. */
function sizesFor(type: QpType, mtu: number): number[] {
  const onePacket = [1, 2, 3, 4, 5, 8, 31, 32, 33, 63, 64, 65, 255, 256, mtu - 1, mtu];
  const several = [mtu + 1, 2 * mtu - 1, 2 * mtu, 2 * mtu + 1, 5 * mtu + 3];
  if (type === 'ud') return onePacket;
  return type === 'uc' ? [...onePacket, ...several] : [...onePacket, ...several, 65_537, 2 ** 20 + 5];
}

function casesOf(type: QpType, operation: Operation): Bodies {
  const { name, opcode, immediate } = operation;
  const bodies: Bodies = {
    async [`${name} of every size`](fixture) {
      const pair = fixture.pair(type);
      for (const length of sizesFor(type, pair.a.device.port.mtu)) await transfer(pair, operation, { length });
    },

    async [`${name} of no bytes needs no memory and no key`](fixture) {
      const pair = fixture.pair(type);
      const { a, b } = pair;
      if (usesReceive(operation)) offer(b, undefined, 2);
      post(a, operation, undefined, { id: 1, remote: { address: 0n, rkey: 0 } });
      await a.sent({ id: 1, opcode });
      if (usesReceive(operation)) await b.received({ id: 2, length: headerBytes(b), immediate });
      await ping(pair);
    },

    async [`${name} at unaligned addresses`](fixture) {
      const pair = fixture.pair(type);
      const length = type === 'ud' ? 253 : pair.a.device.port.mtu + 253;
      for (const skew of range(8)) await transfer(pair, operation, { length, skews: [skew, (3 * skew + 1) % 8] });
    },

    async [`${name} with scatter lists`](fixture) {
      const pair = fixture.pair(type);
      const { mtu } = pair.a.device.port;
      const gathered = Math.min(4, pair.a.qp.capacity.maxSendSge);
      const scattered = Math.min(3, pair.b.qp.capacity.maxReceiveSge - Math.sign(headerBytes(pair.b)));
      for (const length of [32, mtu, type === 'ud' ? 255 : 3 * mtu + 1]) {
        await transfer(pair, operation, { length, elements: [gathered, 1] });
        await transfer(pair, operation, { length, elements: [gathered, scattered] });
      }
    },

    async [`${name}, ${BURST} in a row, complete in order`](fixture) {
      const pair = fixture.pair(type);
      const { a, b } = pair;
      const [near, far] = [a, b].map((side) => side.alloc(BURST * BURST_BYTES));
      const slot = (id: number): [number, number] => [id * BURST_BYTES, (id + 1) * BURST_BYTES];
      const receives = usesReceive(operation) ? range(BURST) : [];
      const expected = Buffer.from(fillPattern(opcode === 'read' ? far : near).bytes);
      for (const id of receives) offer(b, opcode === 'send' ? far.slice(...slot(id)) : undefined, id);
      for (const id of range(BURST)) {
        post(a, operation, near.slice(...slot(id)), { id, remote: far.slice(...slot(id)).remote });
      }
      for (const id of range(BURST)) await a.sent({ id, opcode });
      for (const id of receives) await b.received({ id, immediate });
      await ping(pair);
      checkBytes(near, expected);
      checkBytes(far, expected);
    },
  };

  if (opcode !== 'read') {
    bodies[`inline ${name} takes its bytes when it is posted`] = async (fixture) => {
      fixture.needs('inline');
      const pair = fixture.pair(type);
      const most = pair.a.qp.capacity.maxInline;
      for (const length of [1, most >> 1, most - 1, most]) await transfer(pair, operation, { length, inline: true });
      await transfer(pair, operation, { length: most, inline: true, elements: [2, 1] });
    };
  }

  if (type !== 'ud' && immediate === undefined) {
    bodies[`${name} at every path MTU`] = async (fixture) => {
      for (const mtu of MTUS.filter((size) => size <= fixture.devices[0].port.mtu)) {
        const pair = fixture.pair(type, { connect: { mtu } });
        for (const length of [mtu, 3 * mtu + 1]) await transfer(pair, operation, { length });
      }
    };
  }

  if (immediate === undefined) {
    bodies[`${name} between queue pairs of one device`] = async (fixture) => {
      const pair = fixture.pair(type, { loopback: true });
      for (const length of sizesFor(type, pair.a.device.port.mtu).slice(-7))
        await transfer(pair, operation, { length });
    };
  } else {
    bodies[`${name} carries all 32 bits`] = async (fixture) => {
      const pair = fixture.pair(type);
      for (const value of [0, 1, 0x01020304, 0x80000000, 0xffffffff]) {
        await transfer(pair, { ...operation, immediate: value }, { length: 16 });
      }
      await transfer(pair, SEND, { length: 16 });
    };
  }
  return bodies;
}

function transport(type: QpType, operations: readonly Operation[]): Case[] {
  const ofEach = operations.flatMap((operation) =>
    group(type, casesOf(type, operation)).map(
      (each): Case => ({
        ...each,
        async body(fixture) {
          fixture.needs(type);
          needsFor(fixture, operation);
          await each.body(fixture);
        },
      }),
    ),
  );
  const shared = group(type, {
    async 'a short message leaves the rest of its receive alone'(fixture) {
      const { a, b } = fixture.pair(type);
      const message = fillPattern(a.alloc(101), 1);
      const room = fillPattern(b.alloc(4096), 2);
      const expected = Buffer.concat([message.bytes, room.bytes.subarray(message.length)]);
      offer(b, room);
      post(a, SEND, message);
      await b.received({ length: message.length + headerBytes(b) });
      checkBytes(room, expected);
    },

    async 'both sides send at once'(fixture) {
      const { a, b } = fixture.pair(type);
      const ends = [a, b].map((side, seed) => ({ side, out: fillPattern(side.alloc(256), seed), in: side.alloc(256) }));
      for (const end of ends) offer(end.side, end.in);
      for (const end of ends) post(end.side, SEND, end.out);
      for (const { side } of ends) await Promise.all([side.sent(), side.received()]);
      checkBytes(ends[0].in, ends[1].out);
      checkBytes(ends[1].in, ends[0].out);
    },

    async 'the queues wrap around many times'(fixture) {
      const { a, b } = fixture.pair(type, { maxSend: 4, maxReceive: 4 });
      const message = a.alloc(8);
      const room = b.alloc(headerBytes(b) + 8);
      for (const id of range(300)) {
        message.bytes.writeUInt32LE(id);
        b.postReceive(room, id);
        post(a, SEND, message, { id });
        await a.sent({ id });
        await b.received({ id });
        assert.equal(room.bytes.readUInt32LE(headerBytes(b)), id);
      }
    },
  });
  return [...ofEach, ...shared];
}

export const rc = transport('rc', [...OUTBOUND_OPERATIONS, READ]);
export const uc = transport('uc', OUTBOUND_OPERATIONS);
export const ud = transport('ud', DATAGRAM_OPERATIONS);

/** Gives mlx5's firmware valid commands. Mutants go before each, with other values in a few of its fields. */

import * as abi from '../../../dist/adapters/mlx5/devx/abi.js';
import { FIRMWARE_COMMANDS } from '../../../dist/adapters/mlx5/devx/dispatch.js';
import { encode, Mailbox } from '../../../dist/adapters/mlx5/devx/mailbox.js';
import { RecordAt } from '../../../dist/adapters/mlx5/layout.js';
import { ObjectId } from '../../../dist/host/uverbs/ioctl.js';

const [DEVX, OBJECT, UMEM, MATCHER, ANSWERS, CHANNEL, UAR] = [0x1000, 0x1001, 0x1002, 0x1003, 0x1004, 0x1005, 0x1008];
const METHODS = { create: 0x1000, modify: 0x1002, query: 0x1003 };
const NOTHING = Buffer.alloc(0);

export class Firmware {
  /** What it has made, each with its `handle` and its `number`. */
  objects = [];

  constructor(session, tally, rate) {
    const { client, dice } = session;
    Object.assign(this, { session, client, dice, tally, rate });
    this.room = (length) => ({ address: client.output, length });
    this.uar = this.#method(UAR, 0x1000, 0, 0, this.room(8), this.room(4), this.room(4)).handle ?? 0;
    this.umem = this.#method(UMEM, 0x1000, 0, 0, client.memory.length, 1, this.room(4)).handle ?? 0;
  }

  /** Returns its `answer`, and for a new object its `handle` and `number`. */
  command(name, values = {}, { of, tail = NOTHING, layout } = {}) {
    const { dice } = this;
    const command = FIRMWARE_COMMANDS.find((known) => known.name === name);
    const fields = { ...abi.ANSWER, ...abi.COMMAND, ...command.input, ...layout };
    const valid = { ...values, opcode: command.opcode, obj_type: command.objectType };
    const build = (chosen) => {
      const head = encode(fields, chosen);
      return Buffer.concat([head, Buffer.alloc(tail.length > 0 ? abi.KEY_LIST_AT - head.length : 0), tail]);
    };
    for (let left = dice.about(this.rate); left > 0; left--) {
      const mutant = build(this.#mutate(valid, { ...command.input, ...layout }));
      if (tail.length > 0 && dice.chance(0.3)) dice.mutate(mutant.subarray(-tail.length), { bigEndian: true });
      const length = dice.chance(0.1) ? dice.below(mutant.length) : mutant.length;
      const { handle } = (dice.chance(0.1) ? dice.pick(this.objects) : of) ?? {};
      // One that is obeyed may stand in for the real command, so that odd objects get used.
      const standsIn = dice.chance(0.01);
      const result = this.#send(command, mutant.subarray(0, length), handle, standsIn);
      this.tally.add('inputs');
      if (standsIn && result.answer) return result;
    }
    return this.#send(command, build(valid), of?.handle, command.method !== 'modify');
  }

  /** A ring and its record, in the umem that covers all memory. */
  place(length) {
    const [ring, record] = [length, RecordAt.End].map((bytes) => this.client.allocate(bytes));
    const fields = { dbr_umem_id: this.umem, dbr_addr: record.address, uar_page: this.uar, pd: this.session.pd };
    return { ring: ring.bytes, record: record.bytes, address: ring.address, fields };
  }

  /** The methods beside those that carry commands. */
  tryTheRest(cq, qp) {
    const { client, session, room } = this;
    const types = Buffer.from(Uint16Array.of(0, 4).buffer);
    this.#method(CHANNEL, 0x1000, 0, this.dice.below(2));
    const channel = client.installed;
    this.#method(DEVX, 0x1003, channel, cq.handle, types, undefined, 77);
    this.#method(DEVX, 0x1003, channel, cq.handle, types.subarray(2), 0);
    this.#method(DEVX, 0x1002, 0, room(4));
    this.#method(ANSWERS, 0x1000, 0);
    const query = encode({ ...abi.ANSWER, ...abi.COMMAND, ...abi.NAMED_QP }, { opcode: 0x50b, qpn: qp.number });
    this.#method(OBJECT, 0x1004, qp.handle, query, client.installed, 5, 512);

    const match = (value) => Buffer.concat([encode(abi.HEADERS, { ethertype: value, udp_dport: value })], 64);
    const { handle: matcher } = this.#method(MATCHER, 0x1000, 0, match(0xffff), Buffer.alloc(2), Buffer.of(1));
    this.#method(ObjectId.Flow, 0x1000, 0, match(0x800), undefined, undefined, matcher, ...Array(4), 2);
    this.#method(ObjectId.Pd, 0x1000, session.pd, room(4));
    const numbered = (...values) => values.map((value, id) => [id, value]);
    session.method(ObjectId.Region, 3, numbered(session.regionHandle ?? 0, room(4), room(4), room(8), room(8)));
    session.method(ObjectId.Device, 4, [...numbered(room(4), room(8)), [0x1000, room(128)]]);
    // The context now counts as imported, and makes queues by methods.
    const cqFields = numbered(0, session.family.cqSize, session.tag).concat([
      [4, 0],
      [6, room(4)],
    ]);
    session.method(ObjectId.Cq, 0, [...cqFields, [0x1000, session.family.makeCq().part], [0x1001, room(8)]]);
  }

  /** Some in order, some too early, and some not at all. */
  windDown() {
    const { dice, objects } = this;
    for (const { handle } of objects.reverse().filter(() => dice.chance(0.7))) this.#method(OBJECT, 0x1001, handle);
    this.#method(UMEM, 0x1001, this.umem);
    this.#method(UAR, 0x1001, this.uar);
  }

  /** The vendor's attributes, which count from 0x1000. */
  #method(object, method, ...values) {
    const attributes = values.flatMap((value, index) => (value === undefined ? [] : [[0x1000 + index, value]]));
    return this.session.method(object, method, attributes);
  }

  #mutate(values, layout) {
    const { dice, client } = this;
    const mutant = { ...values };
    for (let left = dice.pick([1, 1, 2, 3]); left > 0; left--) {
      const name = dice.pick(Object.keys(layout));
      const [, width] = layout[name];
      const old = values[name] ?? 0;
      if (width > 32 && width !== 64) {
        mutant[name] = dice.mutate(Buffer.concat([old || NOTHING], width / 8));
      } else {
        const bytes = Buffer.from(BigUint64Array.of(BigInt(old)).buffer);
        dice.mutate(bytes.subarray(0, Math.ceil(width / 8)), { known: client.known });
        mutant[name] = bytes.readBigUInt64LE();
      }
    }
    return mutant;
  }

  /** Most commands go in batches, whose answers nobody reads. The first ones show that both outcomes are reached. */
  #send({ name, method }, data, handle = 0, needsAnswer = false) {
    const { client, room, tally } = this;
    const give = () =>
      method === 'general'
        ? this.#method(DEVX, 0x1000, data, room(1024))
        : this.#method(OBJECT, METHODS[method], handle, data, room(1024));
    if (!needsAnswer && tally.of(`${name} obeyed`) > 0 && tally.of(`${name} refused`) > 0) {
      client.batch(give);
      return {};
    }
    const done = give();
    tally.add(`${name} ${done ? 'obeyed' : 'refused'}`);
    if (!done) return {};
    const answer = Buffer.from(client.memory.subarray(client.output, client.output + 1024));
    if (method !== 'create') return { answer };
    const number =
      name === 'CREATE_PSV'
        ? new Mailbox(abi.CREATED_PSV, answer).get('psv0_index')
        : new Mailbox(abi.ANSWER, answer).get('number');
    client.known.push(number);
    this.objects.push({ handle: done.handle, number, answer });
    return this.objects.at(-1);
  }
}

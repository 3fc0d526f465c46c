import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { ReceiveQueue, SendQueue } from '../../dist/adapters/mana/posting.js';
import { ReceiveWork, SendWork, WorkCompletion } from '../../dist/model/work.js';
import { startOn } from '../support/nic.js';
import { scratchFolder } from '../support/tools.js';
import { LIBMANA, manaSide, queuesProgram } from './support.js';

// As in mana-queues.c, where each of the three queues has 128 units.
const [FIRST_PSN, MTU, MAX_BATCH, MAX_SGE, UNITS] = [0xffff00, 1024, 16, 7, 128];
const [WRITE, WRITE_IMMEDIATE, SEND, SEND_IMMEDIATE, READ] = [0, 1, 2, 3, 4];
const OPCODES = [WRITE, WRITE_IMMEDIATE, SEND, SEND_IMMEDIATE, READ];
const SIGNALED = 2;

let state = 20_240_607;
function below(limit) {
  state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
  return Math.floor((state / 2 ** 32) * limit);
}

const listOf = (count, length) => Array.from({ length: count }, () => [below(30_000), length()]);

function randomRequest(opcode = OPCODES[below(5)], count = below(MAX_SGE + 1), receiveCount = 1 + below(MAX_SGE)) {
  const list = listOf(count, () => [0, 1, MTU, below(1100)][below(4)]);
  const receive = opcode === WRITE || opcode === READ ? undefined : listOf(receiveCount, () => 8192);
  return { opcode, flags: below(8), immediate: below(2 ** 32), remote: below(30_000), list, receive };
}

const receiveUnits = (list) => Math.ceil((1 + Math.max(1, list.length)) / 2);

/** How many units a request takes in each queue. */
const UNITS_IN = {
  sends: ({ opcode, list }) =>
    1 + Math.ceil(((opcode === READ ? 1 : Math.max(1, list.length)) + Number(opcode === WRITE_IMMEDIATE)) / 2),
  reads: ({ opcode, list }) => (opcode === READ ? receiveUnits(list) : 0),
  receives: ({ receive }) => (receive ? receiveUnits(receive) : 0),
};

/** Random requests, among which each shape of entry meets the end of its queue after each of its units. */
function makeSeries() {
  const series = [];
  const used = { sends: 0, reads: 0, receives: 0 };
  const add = (request) => {
    series.push(request);
    for (const queue in used) used[queue] += UNITS_IN[queue](request);
  };
  const wrapEverywhere = (queue, makeTarget, makeFiller) => {
    for (let room = 1; room <= UNITS_IN[queue](makeTarget()); room++) {
      const gap = () => (2 * UNITS - room - (used[queue] % UNITS)) % UNITS;
      while (gap() > 0) {
        const filler = makeFiller();
        const left = gap() - UNITS_IN[queue](filler);
        // No send is a single unit, so from a gap of one the way leads once around.
        if (left === 0 || left > 1 || gap() === 1) add(filler);
      }
      add(makeTarget());
    }
  };
  for (let count = 0; count <= MAX_SGE; count++) {
    for (const opcode of OPCODES) wrapEverywhere('sends', () => randomRequest(opcode, count), randomRequest);
    wrapEverywhere(
      'reads',
      () => randomRequest(READ, count),
      () => randomRequest(READ),
    );
    wrapEverywhere(
      'receives',
      () => randomRequest(WRITE_IMMEDIATE, 1, count),
      () => randomRequest(SEND),
    );
  }
  return series;
}

function inBatches(series) {
  const batches = [];
  while (series.length > 0) batches.push(series.splice(0, 1 + below(MAX_BATCH)));
  for (const batch of batches) batch.at(-1).flags |= SIGNALED;
  return batches;
}

function textOf(batch) {
  const counted = (items) => [items.length, items];
  const receives = batch.filter(({ receive }) => receive).map(({ receive }) => counted(receive));
  const sends = batch.map(({ opcode, flags, immediate, remote, list }) => [
    opcode,
    flags,
    immediate,
    remote,
    counted(list),
  ]);
  return [counted(receives), counted(sends)].flat(Number.POSITIVE_INFINITY).join(' ');
}

test('our driver writes the same bytes as libmana, for every opcode at every wrap position', LIBMANA, async () => {
  const batches = inBatches(makeSeries());
  const file = join(scratchFolder(), 'queues');
  const input = batches.map(textOf).join('\n');
  const { stdout } = await startOn(manaSide(), [queuesProgram(), 'series', file], { input }).succeeded();
  const { address, lkey, rkey } = JSON.parse(stdout);
  const filled = (work, list) => {
    for (const [offset, length] of list) work.list.add(length, lkey | 0).address.setNumber(address + offset);
    return work;
  };

  const sends = new SendQueue(MAX_BATCH, MAX_SGE);
  const receives = new ReceiveQueue(MAX_BATCH, MAX_SGE);
  sends.startAt(FIRST_PSN);
  sends.numbers.mtu = MTU;
  let stock = readFileSync(file);
  for (const [index, batch] of batches.entries()) {
    for (const { opcode, flags, immediate, remote, list, receive } of batch) {
      const work = Object.assign(filled(new SendWork(), list), { opcode, flags, immediate: immediate | 0 });
      work.remote.address.setNumber(address + remote);
      work.remote.key = rkey | 0;
      assert.ok(sends.push(work));
      if (receive) assert.ok(receives.push(filled(new ReceiveWork(), receive)));
    }
    for (const [name, { bytes }] of Object.entries({
      sends: sends.queue,
      reads: sends.reads,
      receives: receives.queue,
    })) {
      assert.ok(stock.subarray(0, bytes.length).equals(bytes), `the queue of ${name} differs after batch ${index}`);
      stock = stock.subarray(bytes.length);
    }
    for (const queue of [sends, receives]) while (queue.used > 0) queue.retire(0, new WorkCompletion());
  }
  assert.equal(stock.length, 0);
  assert.ok(batches.length > 500 && sends.numbers.psn < FIRST_PSN, 'the series is long, and its PSNs wrap');
});

// Posts the requests that the model has planned, and holds what the NICs did against it.
import assert from 'node:assert/strict';
import { checkBytes, fillPattern } from 'verbwire/testing';
import { apply, checkAfterFailure, planRequests, ZONE_BYTES } from './model.js';

const GUARD = 16;
const ALL_RIGHTS = ['local_write', 'remote_write', 'remote_read', 'remote_atomic', 'bind'];

/** Memory between guards that nothing may touch. A region cannot be empty, so it has a byte to spare. */
function guarded(pd, length, seed) {
  const size = length + 1 + 2 * GUARD;
  // From the device if it offers any, since that may go another way.
  const memory = pd.device.provider.allocate?.(size);
  const whole = fillPattern(memory ? Buffer.from(memory) : Buffer.alloc(size), seed);
  const before = Buffer.from(whole);
  const slice = pd.register(whole.subarray(GUARD, -GUARD), { access: ALL_RIGHTS }).slice(0, length);
  const checkGuards = () => {
    checkBytes(whole.subarray(0, GUARD), before.subarray(0, GUARD));
    checkBytes(whole.subarray(GUARD + length), before.subarray(GUARD + length));
  };
  return { slice, bytes: slice.bytes, checkGuards };
}

function cutUp(slice, dice) {
  const cuts = Array.from({ length: dice.below(3) }, () => dice.below(slice.length + 1)).sort((a, b) => a - b);
  return [0, ...cuts].map((start, index) => slice.slice(start, cuts[index]));
}

/** The requests that one end makes of the other. */
export class Flow {
  constructor(from, to, mtu, dice, mayErr) {
    Object.assign(this, { from, to, dice });
    this.zone = guarded(to.pd, ZONE_BYTES, dice.below(2 ** 32));
    this.initial = Buffer.from(this.zone.bytes);
    this.requests = planRequests(dice, mtu, from.qp.type, mayErr);
    const model = Buffer.from(this.initial);
    for (const request of this.requests) {
      const pd = request.mistake === 'local key' ? from.device.createPd() : from.pd;
      request.local = guarded(pd, request.length, dice.below(2 ** 32));
      request.data = Buffer.from(request.local.bytes);
      request.result = apply(request, model) ?? request.data;
    }
    this.final = model;
    this.messages = this.requests.filter(({ opcode, immediate }) => opcode === 'send' || immediate !== undefined);
    const longest = Math.max(0, ...this.messages.map(({ length }) => length));
    const roomFor = ({ length, mistake }) => (from.qp.type === 'uc' ? longest : length - Number(mistake === 'room'));
    this.rooms = this.messages.map((message) => guarded(to.pd, roomFor(message), 1));
    this.window = from.pd.createWindow({ type: 1 });
    this.sent = [];
  }

  post(id, { opcode, immediate, offset, length, local, compare, swap, add, signaled, fence, mistake }) {
    const { from, dice } = this;
    if (opcode === 'bind') {
      from.qp.postSend({ opcode, id, signaled, window: this.window, local: local.slice, access: ['remote_read'] });
      return;
    }
    const { address, rkey } = this.zone.slice.remote;
    const remote = { address, rkey: mistake === 'remote key' ? (rkey ^ 1) >>> 0 : rkey };
    const remoteOffset = mistake === 'range' ? ZONE_BYTES + 8 - length : offset;
    const operands = { immediate, compare, swap, add, value: swap };
    const flags = { signaled, fence, inline: dice.pick([false, undefined]) };
    from.qp.postSend({ opcode, id, local: cutUp(local.slice, dice), remote, remoteOffset, ...operands, ...flags });
  }

  async request(simulator) {
    const { from, dice } = this;
    for (const [id, request] of this.requests.entries()) {
      if (dice.chance(0.15)) await simulator.sleep(dice.random() / 10);
      if (from.qp.state === 'rts' && dice.chance(0.03)) from.qp.modify({ state: 'sqd' });
      else if (from.qp.state === 'sqd' && dice.chance(0.3)) from.qp.modify({ state: 'rts' });
      this.post(id, request);
    }
    if (from.qp.state === 'sqd') await simulator.sleep(dice.random() * 40);
    if (from.qp.state === 'sqd') from.qp.modify({ state: 'rts' });
    while (this.sent.at(-1)?.idNumber !== this.requests.length - 1) {
      const completion = await from.cq.next();
      this.sent.push(completion);
      // The result must be there by now, and nothing may touch the memory afterwards.
      const { local, result } = this.requests[completion.idNumber];
      if (completion.ok) checkBytes(local.bytes, result);
      this.requests[completion.idNumber].result = Buffer.from(local.bytes.fill(0));
    }
  }

  async offer(simulator) {
    for (const [id, { slice }] of this.rooms.entries()) {
      if (this.dice.chance(0.2)) await simulator.sleep(this.dice.random());
      this.to.receives.postReceive({ id, local: cutUp(slice, this.dice) });
    }
  }

  /** Returns whether the connection has failed. */
  check(received, late) {
    assert.deepEqual(late, [], 'a request completed twice');
    for (const memory of [this.zone, ...this.rooms, ...this.requests.map(({ local }) => local)]) memory.checkGuards();
    const failure = this.sent.find(({ ok }) => !ok);
    const succeeded = failure?.idNumber ?? this.requests.length;
    const due = this.requests.flatMap(({ signaled }, id) =>
      id >= succeeded ? `${id} false` : signaled ? `${id} true` : [],
    );
    assert.deepEqual(
      this.sent.map(({ id, ok }) => `${id} ${ok}`),
      due,
    );
    for (const { status } of this.sent.filter(({ id }) => id > succeeded)) assert.equal(status, 'wr_flush_err');
    for (const { local, result } of this.requests.filter((each, id) => id < succeeded || each.signaled)) {
      checkBytes(local.bytes, result);
    }

    const arrived = received.filter(({ ok }) => ok);
    const firstMistake = this.requests.findIndex(({ mistake }) => mistake);
    const messagesBefore = (id) => this.messages.filter((message) => this.requests.indexOf(message) < id).length;
    if (firstMistake >= 0) {
      assert.ok(succeeded <= firstMistake && arrived.length <= messagesBefore(firstMistake), 'a mistake went through');
    }
    assert.deepEqual(
      received.map(({ idNumber }) => idNumber),
      [...received.keys()],
    );
    for (const [index, completion] of arrived.entries()) this.checkMessage(completion, index);
    if (this.from.qp.type === 'uc') return failure;
    const owed = messagesBefore(succeeded);
    assert.ok(arrived.length >= owed, `${owed} messages were acknowledged, and ${arrived.length} received`);
    if (failure) checkAfterFailure(this.zone.bytes, this.initial, this.requests, succeeded);
    else checkBytes(this.zone.bytes, this.final);
    return failure;
  }

  /** UC may lose a message or repeat it, so there each one says which it is. */
  checkMessage({ idNumber, length, immediate, opcode }, index) {
    const message = this.messages[this.from.qp.type === 'rc' ? index : immediate];
    const isSend = message.opcode === 'send';
    assert.deepEqual(
      { idNumber, length, immediate, opcode },
      {
        idNumber: index,
        length: message.length,
        immediate: message.immediate,
        opcode: isSend ? 'receive' : 'receive_write',
      },
    );
    if (isSend) checkBytes(this.rooms[index].bytes.subarray(0, length), message.data);
  }
}

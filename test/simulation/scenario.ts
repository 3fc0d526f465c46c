// One seed's run: random NICs, faults and requests, checked against the model of memory in model.ts.
import assert from 'node:assert/strict';
import { CompletionBatch } from 'verbwire';
import { checkBytes, fillPattern, Simulator } from 'verbwire/testing';
import { apply, checkAfterFailure, planRequests, ZONE_BYTES } from './model.js';

const MTUS = [256, 512, 1024, 2048, 4096];
const GUARD = 16;
const ALL_RIGHTS = ['local_write', 'remote_write', 'remote_read', 'remote_atomic'];
const QUEUE_SIZE = 32;
const LONGEST_RUN_MS = 600_000;

export class Dice {
  constructor(simulator) {
    this.random = () => simulator.random();
  }
  below = (limit) => Math.floor(this.random() * limit);
  between = (least, most) => least + this.below(most - least + 1);
  chance = (fraction) => this.random() < fraction;
  pick = (choices) => choices[this.below(choices.length)];
}

/** RC must get through these with no error. */
const mildFaults = (dice) =>
  [
    `drop=${dice.between(1, 4)}%`,
    `duplicate=${dice.between(1, 20)}%`,
    `reorder=${dice.between(1, 10)}%`,
    `corrupt=${dice.between(1, 10) / 10}%`,
    `delay=${dice.between(1, 30_000)}us,chance=${dice.between(1, 5)}%`,
    `drop,opcode=ack,nth=${dice.between(1, 10)}`,
    `link-down,after=${dice.below(300)}us,for=${dice.between(1, 30)}ms`,
  ].filter(() => dice.chance(0.4));

/** These may end a connection. */
const harshFault = (dice) =>
  dice.pick([
    `drop=${dice.between(30, 70)}%`,
    `link-down,after=${dice.below(300)}us`,
    `complete,status=rem_access_err,nth=${dice.between(1, 20)}`,
    `device-fatal,after=${dice.between(1, 300)}us`,
  ]);

/** Memory between guards. The region has no guards, so the NIC would be wrong to touch them. */
function guarded(pd, length, seed) {
  const whole = fillPattern(Buffer.alloc(length + 1 + 2 * GUARD), seed);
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

function createEnd(device, type, dice) {
  const pd = device.createPd();
  const [cq, receiveCq] = [device.createCq({ size: 64 }), device.createCq({ size: 64 })];
  const srq = dice.chance(0.2) ? pd.createSrq({ size: QUEUE_SIZE, maxSge: 3 }) : undefined;
  const qp = pd.createQp({ type, cq, receiveCq, srq, maxSend: QUEUE_SIZE, maxReceive: QUEUE_SIZE });
  const psn = dice.chance(0.5) ? 2 ** 24 - dice.between(1, 100) : dice.below(2 ** 24);
  return { device, pd, cq, receiveCq, qp, receives: srq ?? qp, psn };
}

function connect(ends, dice) {
  const mtu = dice.pick(MTUS);
  const depth = dice.pick([1, 2, 16]);
  const isReliable = ends[0].qp.type === 'rc';
  for (const [{ qp, psn }, peer] of [ends, ends.toReversed()]) {
    const forReceiving = isReliable ? { maxDestReadAtomic: depth, minRnrTimer: dice.between(1, 16) } : {};
    const forSending = isReliable ? { timeout: 13, retryCount: 7, rnrRetry: 7, maxReadAtomic: depth } : {};
    const path = { gid: peer.device.address };
    qp.modify({ state: 'rtr', path, mtu, remoteQpn: peer.qp.qpn, receivePsn: peer.psn, ...forReceiving });
    qp.modify({ state: 'rts', sendPsn: psn, ...forSending });
  }
  return mtu;
}

/** The requests that one end makes of the other. */
class Flow {
  constructor(from, to, mtu, dice) {
    Object.assign(this, { from, to, dice });
    this.zone = guarded(to.pd, ZONE_BYTES, dice.below(2 ** 32));
    this.initial = Buffer.from(this.zone.bytes);
    this.requests = planRequests(dice, mtu, from.qp.type);
    const model = Buffer.from(this.initial);
    for (const request of this.requests) {
      request.local = guarded(from.pd, request.length, dice.below(2 ** 32));
      request.data = Buffer.from(request.local.bytes);
      request.result = apply(request, model) ?? request.data;
    }
    this.final = model;
    this.messages = this.requests.filter(({ opcode, immediate }) => opcode === 'send' || immediate !== undefined);
    const longest = Math.max(0, ...this.messages.map(({ length }) => length));
    this.rooms = this.messages.map(({ length }) => guarded(to.pd, from.qp.type === 'rc' ? length : longest, 1));
    this.sent = [];
  }

  async request(simulator) {
    const { from, dice } = this;
    for (const [id, { opcode, immediate, offset, local, ...request }] of this.requests.entries()) {
      if (dice.chance(0.15)) await simulator.sleep(dice.random() / 10);
      const { compare, swap, add, signaled, fence } = request;
      const details = {
        id,
        immediate,
        compare,
        swap,
        add,
        value: swap,
        signaled,
        fence,
        inline: dice.pick([false, undefined]),
      };
      from.qp.postSend({
        opcode,
        local: cutUp(local.slice, dice),
        remote: this.zone.slice.remote,
        remoteOffset: offset,
        ...details,
      });
    }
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
    assert.deepEqual(
      received.map(({ idNumber }) => idNumber),
      [...received.keys()],
    );
    for (const [index, completion] of arrived.entries()) this.checkMessage(completion, index);
    if (this.from.qp.type === 'uc') return failure;
    const owed = this.messages.filter((message) => this.requests.indexOf(message) < succeeded).length;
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

async function cutOffForAWhile(simulator, device, dice, longest) {
  await simulator.sleep(dice.random() / 5);
  simulator.partition([device]);
  await simulator.sleep(dice.random() * longest);
  simulator.heal();
}

function drain(cq) {
  const batch = new CompletionBatch(2 * QUEUE_SIZE);
  cq.poll(batch);
  return [...batch];
}

export async function runScenario(seed) {
  using simulator = new Simulator({ seed });
  const dice = new Dice(simulator);
  const isHarsh = dice.chance(0.2);
  // One NIC has the faults, for both directions. Two with faults between them would lose too much to be mild.
  const devices = [simulator.open(), simulator.open()];
  const faults = [...mildFaults(dice), ...(isHarsh ? [harshFault(dice)] : [])];
  devices.push(simulator.open({ faults, strict: dice.chance(0.3) }));
  const flows = Array.from({ length: dice.between(1, 3) }, () => {
    const type = dice.chance(0.15) ? 'uc' : 'rc';
    const ends = [devices[2], dice.pick(devices)].map((device) => createEnd(device, type, dice));
    const mtu = connect(ends, dice);
    return [new Flow(ends[0], ends[1], mtu, dice), new Flow(ends[1], ends[0], mtu, dice)];
  }).flat();

  const work = flows.flatMap((flow) => [flow.request(simulator), flow.offer(simulator)]);
  if (dice.chance(0.2)) work.push(cutOffForAWhile(simulator, dice.pick(devices), dice, isHarsh ? 1000 : 30));
  const giveUp = () => assert.fail('it never ends');
  await Promise.race([Promise.all(work), simulator.sleep(LONGEST_RUN_MS).then(giveUp)]);
  // Long enough for every packet that is held somewhere to do its harm.
  await simulator.sleep(1000);

  const failures = flows.flatMap((flow) => flow.check(drain(flow.to.receiveCq), drain(flow.from.cq)) ?? []);
  if (!isHarsh) assert.deepEqual(failures, [], `a connection failed under ${faults.join(' ')}`);
  const requests = flows.reduce((sum, flow) => sum + flow.requests.length, 0);
  return { digest: simulator.digest, requests, failures: failures.length, counters: devices[2].counters() };
}

/** Runs seeds one after the other, and sums up what they did. An error names its seed. */
export async function runSeeds(first, count) {
  const total = {
    requests: 0,
    failures: 0,
    duplicate_request: 0,
    out_of_seq_request: 0,
    completer_retry_err: 0,
    rcvd_rnr_err: 0,
  };
  for (let seed = first; seed < first + count; seed++) {
    const { counters, ...result } = await runScenario(seed).catch((cause) => {
      throw new Error(`seed ${seed}: ${cause.message}`, { cause });
    });
    for (const name of Object.keys(total)) total[name] += result[name] ?? counters[name];
  }
  return total;
}

// One seed's run: random NICs, faults and requests, checked against the model of memory in model.ts.
import assert from 'node:assert/strict';
import { CompletionBatch } from 'verbwire';
import { Simulator } from 'verbwire/testing';
import { Flow } from './flow.js';

const MTUS = [256, 512, 1024, 2048, 4096];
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

export function createEnd(device, type, dice) {
  const pd = device.createPd();
  const [cq, receiveCq] = [device.createCq({ size: 64 }), device.createCq({ size: 64 })];
  const srq = dice.chance(0.2) ? pd.createSrq({ size: QUEUE_SIZE, maxSge: 3 }) : undefined;
  const qp = pd.createQp({ type, cq, receiveCq, srq, maxSend: QUEUE_SIZE, maxReceive: QUEUE_SIZE });
  const psn = dice.chance(0.5) ? 2 ** 24 - dice.between(1, 100) : dice.below(2 ** 24);
  return { device, pd, cq, receiveCq, qp, receives: srq ?? qp, psn };
}

export function connect(ends, dice) {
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

async function cutOffForAWhile(simulator, device, dice, longest) {
  await simulator.sleep(dice.random() / 5);
  simulator.partition([device]);
  await simulator.sleep(dice.random() * longest);
  simulator.heal();
}

export function drain(cq) {
  const batch = new CompletionBatch(2 * QUEUE_SIZE);
  cq.poll(batch);
  return [...batch];
}

export async function runScenario(seed) {
  using simulator = new Simulator({ seed });
  const dice = new Dice(simulator);
  const isHarsh = dice.chance(0.3);
  // One NIC has the faults, for both directions. Two with faults between them would lose too much to be mild.
  const devices = [simulator.open(), simulator.open()];
  const faults = [...mildFaults(dice), ...(isHarsh && dice.chance(0.6) ? [harshFault(dice)] : [])];
  devices.push(simulator.open({ faults, strict: dice.chance(0.3) }));
  const flows = Array.from({ length: dice.between(1, 3) }, () => {
    const type = dice.chance(0.15) ? 'uc' : 'rc';
    const ends = [devices[2], dice.pick(devices)].map((device) => createEnd(device, type, dice));
    const mtu = connect(ends, dice);
    return [new Flow(ends[0], ends[1], mtu, dice, isHarsh), new Flow(ends[1], ends[0], mtu, dice, isHarsh)];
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

// One seed's run of SRD: random NICs, faults and requests, good and bad. Each has memory of its own, so any order is right.
import assert from 'node:assert/strict';
import { Opcode } from '../../dist/model/codes.js';
import { Dice } from '../fuzz/dice.js';
import { randomPsn } from '../fuzz/packets.js';
import { Network } from '../fuzz/station.js';
import { QKEY, stepsFor } from '../fuzz/work.js';

const REGION_BYTES = 1 << 20;
/** The start of each region is random and never changes. All data comes from there. */
const SOURCE_BYTES = 1 << 17;
/** What a program puts into memory that a completion has given back to it. */
const REUSED = 0xee;

const mildFaults = (dice) =>
  [
    `drop=${1 + dice.below(8)}%`,
    `duplicate=${1 + dice.below(20)}%`,
    `reorder=${1 + dice.below(20)}%`,
    'corrupt=1%',
    `delay=${1 + dice.below(100_000)}us,chance=${1 + dice.below(10)}%`,
    `link-down,after=${dice.below(300)}us,for=${1 + dice.below(500)}ms`,
  ].filter(() => dice.chance(0.5));

const harshFault = (dice) => dice.pick([`drop=${70 + dice.below(25)}%`, `link-down,after=${dice.below(3000)}us`]);

const isSend = ({ opcode }) => opcode === Opcode.Send || opcode === Opcode.SendWithImmediate;
const takesReceive = ({ opcode }) => opcode !== Opcode.Write && opcode !== Opcode.Read;

/** Each spoils a request, and returns the status that it must then get. */
const MISTAKES = [
  (request) => Object.assign(request.to, { qpn: 0x4000 }) && 'rem_inv_rd_req_err',
  (request) => Object.assign(request.to, { qkey: QKEY + 1 }) && 'rem_inv_rd_req_err',
  (request) => request.length > 0 && Object.assign(request.elements[0], { key: 1 }) && 'loc_prot_err',
  (request) => request.length > 0 && !isSend(request) && Object.assign(request.to, { key: 1 }) && 'rem_access_err',
  (request, mtu) => isSend(request) && Object.assign(request.elements[0], { length: mtu + 1 }) && 'loc_len_err',
];

class Host {
  used = SOURCE_BYTES;
  seen = 0;

  constructor(station, dice) {
    Object.assign(this, { station, bytes: station.bytes, region: station.region });
    const words = new Uint32Array(this.bytes.buffer, this.bytes.byteOffset, 257).map(dice.word);
    this.bytes.fill(new Uint8Array(words.buffer), 0, SOURCE_BYTES);
    /** What memory must hold in the end, but for the places in `unknown`. */
    this.model = Buffer.from(this.bytes);
    this.unknown = [];
  }

  take(length) {
    this.used += length + 1;
    return this.used - length;
  }

  elementAt = (at, length) => ({ address: this.region.address + at, length, key: this.region.lkey });

  /** The data must be there now. Nothing may write to its place after this. */
  accept(at, data, what) {
    assert.ok(this.bytes.subarray(at, at + data.length).equals(data), `the data of ${what} is wrong`);
    for (const bytes of [this.bytes, this.model]) bytes.fill(REUSED, at, at + data.length);
  }
}

class Scenario {
  requests = [];
  receives = [];
  open = 0;
  overtakings = 0;

  constructor(seed) {
    const dice = new Dice(seed);
    const isHarsh = dice.chance(0.2);
    Object.assign(this, { dice, isHarsh, network: new Network(dice), mtu: dice.pick([256, 1024, 4096]) });
    const rules = [...mildFaults(dice), ...(isHarsh ? [harshFault(dice)] : [])];
    this.hosts = [rules, [], []].map((faults) => {
      const settings = { faults, strict: dice.chance(0.3), mtu: this.mtu, regionBytes: REGION_BYTES };
      return new Host(this.network.add(settings), dice);
    });
    this.ends = [0, 0, 1, 1, 2].map((index) => {
      const end = { ...this.hosts[index].station.createEnd('srd'), host: this.hosts[index], latest: -1 };
      end.rnrRetry = dice.pick([0, 2, 7, 7]);
      const steps = stepsFor('srd', undefined, 0, randomPsn(dice));
      for (const step of steps) end.qp.modify(step.state === 'rts' ? { ...step, rnrRetry: end.rnrRetry } : step);
      return end;
    });
  }

  post(from, peer) {
    const { dice, mtu } = this;
    const opcode = dice.pick([Opcode.SendWithImmediate, Opcode.Write, Opcode.WriteWithImmediate, Opcode.Read]);
    const lengths = [0, 1, mtu - 1, mtu, ...(isSend({ opcode }) ? [] : [mtu + 1, dice.below(5 * mtu)])];
    const length = !isSend({ opcode }) && dice.chance(0.03) ? dice.below(SOURCE_BYTES) : dice.pick(lengths);
    const [source, target] = opcode === Opcode.Read ? [peer.host, from.host] : [from.host, peer.host];
    if (target.used + length > REGION_BYTES / 2) return;
    const [start, at] = [dice.below(SOURCE_BYTES - length), isSend({ opcode }) ? 0 : target.take(length)];
    const id = this.requests.length;
    const request = {
      ...{ id, immediate: id, opcode, length, from, peer, target, at, deliveries: 0, to: { ...peer.remote } },
      data: source.model.subarray(start, start + length),
      elements: [from.host.elementAt(opcode === Opcode.Read ? at : start, length)],
      offset: opcode === Opcode.Read ? start : at,
    };
    request.expected = (dice.chance(0.1) && dice.pick(MISTAKES)(request, mtu)) || 'success';
    this.requests.push(request);
    this.open++;
    from.post(request);
  }

  offerReceives(count) {
    for (const { host, receives } of this.ends)
      while (receives.unread < count && host.used + this.mtu < REGION_BYTES) {
        const at = host.take(this.mtu);
        receives.waiting.push({ id: this.receives.push(at) - 1, elements: [host.elementAt(at, this.mtu)] });
      }
  }

  /** A send's receive has completed by the time that the send does, so receives come first. */
  observe() {
    const news = this.hosts.flatMap((host) => {
      const { completions } = host.station;
      return completions.slice(host.seen, Object.assign(host, { seen: completions.length }).seen);
    });
    for (const completion of news) if (!completion.isSend) this.onReceive(completion);
    for (const completion of news) if (completion.isSend) this.onSend(completion);
  }

  onReceive({ id, status, length, immediate, qpn }) {
    const request = this.requests[immediate];
    const what = `request ${immediate}`;
    assert.deepEqual([status, length, qpn], ['success', request.length, request.peer.qp.number], what);
    assert.equal(++request.deliveries, 1, `${what} is delivered twice`);
    assert.ok([undefined, 'resp_timeout_err'].includes(request.status), `${what} is delivered after ${request.status}`);
    request.target.accept(isSend(request) ? this.receives[id] : request.at, request.data, what);
  }

  onSend({ id, status }) {
    const request = this.requests[id];
    const { from, target, at, length, expected, opcode } = request;
    const what = `request ${id}`;
    assert.equal(request.status, undefined, `${what} completes twice`);
    request.status = status;
    this.open--;
    if (status === 'success' && id < from.latest) this.overtakings++;
    if (status === 'success') from.latest = Math.max(from.latest, id);
    const isTimeout = status === 'resp_timeout_err' && this.isHarsh;
    const isRnr = status === 'rnr_retry_exc_err' && takesReceive(request) && from.rnrRetry !== 7;
    if (!isTimeout && !isRnr) assert.equal(status, expected, what);
    if (!isTimeout) assert.equal(request.deliveries, Number(status === 'success' && takesReceive(request)), what);
    if (status === 'success' && !takesReceive(request)) target.accept(at, request.data, what);
    else if (opcode === Opcode.Read && isTimeout) target.accept(at, target.bytes.subarray(at, at + length), what);
    else if (!isSend(request) && (isTimeout || isRnr)) target.unknown.push([at, at + length]);
  }

  pass(milliseconds, isDone = () => false) {
    return this.network.pass(milliseconds, () => this.observe() ?? isDone());
  }

  run() {
    const { dice, hosts } = this;
    for (let round = 0; round < 8; round++) {
      this.offerReceives(dice.pick([0, 1, 8]));
      for (let left = dice.below(20); left > 0; left--) this.post(dice.pick(this.ends), dice.pick(this.ends));
      this.pass(dice.pick([0.005, 0.05, 2]));
    }
    const isDone = () => this.offerReceives(2) ?? this.open === 0;
    assert.ok(this.pass(600_000, isDone), 'it never ends');
    // Long enough for every packet that is held somewhere to do its harm.
    this.offerReceives(4);
    this.pass(1000);
    for (const { bytes, model, unknown } of hosts) {
      for (const range of unknown) for (const each of [bytes, model]) each.fill(0, ...range);
      assert.ok(bytes.equals(model), 'memory has changed that no open request named');
    }
    for (const { qp } of this.ends) assert.equal(qp.attributes.state, 'rts');
    const { duplicate_request, completer_retry_err, rcvd_rnr_err } = hosts[0].station.nic.totals();
    for (const { station } of hosts) station.close();
    const total = { duplicate_request, completer_retry_err, rcvd_rnr_err, overtakings: this.overtakings };
    for (const { status } of this.requests) total[status] = (total[status] ?? 0) + 1;
    return total;
  }
}

/** Runs seeds one after the other, and sums up what they did. An error names its seed. */
export function runSrdSeeds(first, count) {
  const total = {};
  for (let seed = first; seed < first + count; seed++) {
    try {
      for (const [name, sum] of Object.entries(new Scenario(seed).run())) total[name] = (total[name] ?? 0) + sum;
    } catch (cause) {
      throw new Error(`SRD seed ${seed}: ${cause.message}`, { cause });
    }
  }
  return total;
}

/** The order in which 64 sends from one queue pair to another are delivered, and complete. */
export function orderOfSends(seed, settings) {
  const network = new Network(new Dice(1));
  const stations = [network.add({ seed, ...settings }), network.add()];
  const [from, to] = stations.map((station) => station.createEnd('srd'));
  for (const { qp } of [from, to]) for (const step of stepsFor('srd', undefined, 0, 0)) qp.modify(step);
  for (let id = 0; id < 64; id++) {
    to.receives.waiting.push({ id });
    from.post({ id, immediate: id, opcode: Opcode.SendWithImmediate, to: to.remote });
  }
  network.pass(1000, () => stations[0].completions.length === 64);
  const [completed, delivered] = stations.map(({ completions }) =>
    completions.map((c) => (c.isSend ? c.id : c.immediate)),
  );
  return { completed, delivered };
}

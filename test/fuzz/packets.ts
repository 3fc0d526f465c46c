/** Real traffic of every service, with mutated copies of its frames mixed in. */
import assert from 'node:assert/strict';
import { Frames } from '../../dist/links/frames.js';
import { VerbsError } from '../../dist/model/errors.js';
import { CmEventType, NO_PARAMETERS, PortSpace } from '../../dist/nic/cm/types.js';
import { GSI_QPN } from '../../dist/wire/cm.js';
import { MAX_FRAME_BYTES, MIN_FRAME_BYTES } from '../../dist/wire/codec.js';
import { Network } from './station.js';
import { COUNTERPARTS, stepsFor } from './work.js';

const BATCH = 64;
const [QPN_AT, HEADER_BYTES, CM_HEADER_BYTES] = [5, 64, 230];
export const CM_PORT = 7471;

/** Sends `rate` mutants for each frame. The link below seals them, so their ICRC is right. */
export class MutatingLink {
  rate = 0;
  /** Queue pairs that mutants are aimed at, and keys that they try. */
  qpns = [];
  keys = [];
  /** Called after each batch, for a receiver that needs time. */
  pace = () => {};
  #out = new Frames(BATCH * (MAX_FRAME_BYTES + 8), BATCH);
  #earlier = [];

  constructor(link, dice, tally) {
    Object.assign(this, { link, dice, tally, address: link.address, mtu: link.mtu, bufferBytes: link.bufferBytes });
  }

  receive(counters) {
    return this.link.receive(counters);
  }

  send(frames, counters) {
    const { dice } = this;
    for (const { offset, length, destination } of frames.items.slice(0, frames.count)) {
      if (length === 0) continue;
      const frame = Buffer.from(frames.arena.bytes.subarray(offset, offset + length));
      this.#earlier[dice.below(Math.min(this.#earlier.length + 1, 64))] = frame;
      const batch = Array.from({ length: dice.about(this.rate) }, () =>
        this.#mutant(dice.chance(0.2) ? dice.pick(this.#earlier) : frame),
      );
      this.tally.add('packets', batch.length);
      // Only a mutant that comes before the real frame finds its PSN expected.
      batch.splice(dice.below(batch.length + 1), 0, frame);
      for (const bytes of batch) {
        this.#out.arena.bytes.set(bytes, this.#out.append(bytes.length, this.address, destination).offset);
        if (this.#out.count === BATCH) this.#flush(counters);
      }
    }
    this.#flush(counters);
  }

  #flush(counters) {
    if (this.#out.count > 0) this.link.send(this.#out, counters);
    this.pace(this.#out.count);
    this.#out.clear();
  }

  #mutant(frame) {
    const { dice } = this;
    const way = dice.below(10);
    const near = Math.max(MIN_FRAME_BYTES, frame.length + 4 * dice.pick([-8, -4, -1, 1, 4, 64]));
    const extreme = dice.pick([MIN_FRAME_BYTES, 33, MAX_FRAME_BYTES, MAX_FRAME_BYTES + 4]);
    const bytes = Buffer.concat([frame], way > 0 ? frame.length : dice.chance(0.9) ? near : extreme);
    const isCm = frame.readUIntBE(QPN_AT, 3) === GSI_QPN;
    if (way === 1) bytes[0] ^= 1 + dice.below(31);
    else if (way === 2) bytes.writeUIntBE(dice.pick(this.qpns), QPN_AT, 3);
    else if (way === 3 && isCm) bytes[37] = 0x10 + dice.below(9);
    else if (way > 0) {
      const headers = bytes.subarray(
        way < 6 ? 0 : 8,
        Math.min(isCm ? CM_HEADER_BYTES : HEADER_BYTES, bytes.length - 4),
      );
      dice.mutate(headers, { bigEndian: true, known: this.keys });
    }
    return bytes;
  }
}

function refusable(action) {
  try {
    action();
  } catch (error) {
    if (!(error instanceof VerbsError)) throw error;
  }
}

/** A user of the connection manager who listens, connects, and answers each event in some way. */
export class Talker {
  #ids = new Set();
  #events = [];

  constructor(station, dice, tally) {
    Object.assign(this, { station, dice, tally });
    for (const type of ['rc', 'ud']) {
      const listener = this.#create(type);
      listener.bind({ ip: station.gid, port: CM_PORT });
      listener.listen();
    }
  }

  talkTo(ip) {
    const { dice } = this;
    const offer = { ...NO_PARAMETERS, qpn: 0x33, privateData: dice.bytes(dice.below(56)), initiatorDepth: 1 };
    const id = this.#create(dice.pick(['rc', 'rc', 'ud']));
    id.resolveAddress(undefined, { ip, port: CM_PORT });
    id.resolveRoute();
    id.connect(offer);
    for (const [each, type] of this.#events.splice(0)) {
      this.tally.add(`cm event ${CmEventType[type]}`);
      if (type === CmEventType.AddressResolved || type === CmEventType.RouteResolved || !this.#ids.has(each)) continue;
      refusable(() => each.qpChanges(dice.pick(['init', 'rtr', 'rts'])));
      if (dice.chance(0.1) && this.#ids.delete(each)) each.destroy();
      else if (dice.chance(0.1)) refusable(() => each.reject(offer.privateData, 28));
      else if (type === CmEventType.ConnectRequest) refusable(() => each.accept(offer));
      else refusable(() => (type === CmEventType.ConnectResponse ? each.accept(undefined) : each.disconnect()));
    }
  }

  close() {
    for (const id of this.#ids) id.destroy();
  }

  #create(type) {
    const { nic, run } = this.station;
    return this.#adopt(nic.cm.createId(run, type === 'ud' ? PortSpace.Udp : PortSpace.Tcp, type));
  }

  #adopt(id) {
    this.#ids.add(id);
    id.onEvent = ({ type, child }) => this.#events.push([child ? this.#adopt(child) : id, type]);
    return id;
  }
}

/** Connects an end, though now and then not all the way, or beyond. */
function moveOn(dice, { kind, qp }, peer, psn) {
  const steps = stepsFor(kind, peer.gid, peer.qpn, psn);
  for (const step of dice.chance(0.1) ? steps.slice(0, 1 + dice.below(3)) : steps) qp.modify(step);
}

export const randomPsn = (dice) => dice.pick([0, 0x7ffffc, 0xfffffc, dice.below(2 ** 24)]);

/** Two simulated NICs, each of which mutates what it sends. */
export function packetEpisode(dice, tally) {
  const network = new Network(dice);
  const links = [];
  const wrap = (link) => links[links.push(new MutatingLink(link, dice, tally)) - 1];
  const settings = () => ({
    strict: dice.chance(0.3),
    explain: dice.chance(0.3) ? (line) => assert.doesNotMatch(line, /undefined|NaN|\[object/) : undefined,
    mtu: 512,
    faults: dice.chance(0.2) ? ['reorder=5%', 'drop=2%'] : [],
  });
  const stations = [network.add(settings(), wrap), network.add(settings(), wrap)];
  const talkers = stations.map((station) => new Talker(station, dice, tally));
  const pairs = Object.entries(COUNTERPARTS).map((kinds) => kinds.map((kind, side) => stations[side].createEnd(kind)));
  const rate = dice.pick([0.05, 0.2, 0.5, 2]);
  for (const [side, link] of links.entries()) {
    Object.assign(link, { rate, keys: stations[1 - side].keys, qpns: pairs.map((pair) => pair[1 - side].qp.number) });
  }
  for (let round = 0; round < 20; round++) {
    for (const pair of pairs) {
      const psn = randomPsn(dice);
      const isBroken = pair.some(({ qp }) => qp.attributes.state !== 'rts' && (qp.request.sends || dice.chance(0.3)));
      for (const [side, end] of pair.entries()) {
        if (isBroken || round === 0) moveOn(dice, end, pair[1 - side].remote, psn);
        stations[side].feed(dice, end, pair[1 - side].remote, 6);
      }
    }
    for (const [side, talker] of talkers.entries()) talker.talkTo(stations[1 - side].gid);
    network.pass(0.015);
    const { qp } = dice.pick(dice.pick(pairs));
    if (qp.attributes.state === 'rts') qp.modify({ state: dice.pick(['sqd', 'sqd', 'error']) });
    for (const end of pairs.flat()) tally.add(`state ${end.qp.attributes.state}`);
    network.pass(dice.pick([0.1, 3]));
  }
  for (const link of links) link.rate = 0;
  for (const talker of talkers) talker.close();
  for (const station of stations) {
    for (const { status } of station.completions) tally.add(`status ${status}`);
    for (const [name, count] of Object.entries(station.nic.totals())) if (count > 0) tally.add(name, count);
    station.close();
  }
  // A mutant can ask for the longest time-out that there is, of hours, and for it to be repeated.
  network.pass(1e10);
  for (const { nic } of stations) {
    assert.deepEqual([...nic.queuePairs.values()], [], 'queue pairs linger for ever');
    assert.equal(nic.engine.timers.nextCheck, Number.POSITIVE_INFINITY, 'a timer runs for ever');
    assert.equal(nic.cm.exchanges.size + nic.cm.requests.size, 0, 'the connection manager keeps exchanges');
  }
}

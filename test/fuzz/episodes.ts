/** A client of the daemon and a peer NIC exchange valid traffic. One of their three inputs to the daemon is mutated. */
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { FAMILIES as MANIFESTS } from '../../dist/adapters/index.js';
import { adapterNames } from '../../dist/host/manifest.js';
import { RING_BYTES, RingWriter } from '../../dist/links/rings.js';
import { nameFor } from '../../dist/links/shared-memory.js';
import { UdpLink } from '../../dist/links/udp.js';
import { Opcode } from '../../dist/model/codes.js';
import { Gid } from '../../dist/model/gid.js';
import { Nic } from '../../dist/nic/nic.js';
import { LocalSocket } from '../../dist/os/local-socket.js';
import { SharedMemory, unmap } from '../../dist/os/memory.js';
import { Client } from './client.js';
import { CmSession } from './connections.js';
import { MutatingLink, randomPsn, Talker } from './packets.js';
import { LiveRules } from './rules.js';
import { Session } from './session.js';
import { Station } from './station.js';
import { COUNTERPARTS, randomReceive, randomSend, stepsFor } from './work.js';

export const [FUZZED, PEER] = ['127.0.0.2', '127.0.0.3'].map((text) => Gid.parse(text));
/** What a socket charges for one of ours, roughly. */
const BYTES_PER_DATAGRAM = 1024;
const ATOMICS = [Opcode.CompareAndSwap, Opcode.FetchAndAdd];

export const connectAsNic = () => LocalSocket.connect(nameFor(FUZZED));

/** How many bytes wait in the daemon's socket, and how many datagrams it has had no room for. */
export function socketOfDaemon() {
  const fields = readFileSync('/proc/net/udp', 'latin1')
    .match(/0200007F:12B7.*/)?.[0]
    .trim()
    .split(/\s+/);
  assert.ok(fields, 'the daemon has died');
  return { waiting: Number.parseInt(fields[3].split(':')[1], 16), drops: Number(fields.at(-1)) };
}

/** Sends through a shared-memory ring. It can damage the words that frame its batches, which may stop the ring for good. */
class RingLink {
  damage = 0;
  #socket = connectAsNic();

  constructor(link, dice, tally) {
    Object.assign(this, { dice, tally, address: link.address, mtu: link.mtu, bufferBytes: link.bufferBytes });
    this.receive = (counters) => link.receive(counters);
    const memory = SharedMemory.create('ring', RING_BYTES);
    this.ring = new RingWriter(memory.map(0, RING_BYTES), () => this.#socket.send(Uint8Array.of(0)));
    this.#socket.send(link.address.bytes, [memory.fd]);
    memory.close();
  }

  send(frames) {
    const { ring, dice } = this;
    const bytes = Buffer.from(ring.bytes.buffer);
    for (const { offset, length } of frames.items.slice(0, frames.count)) {
      const at = length % 4 === 0 ? ring.append(length) : -1;
      if (at < 0) this.tally.add('packets', -1);
      if (at < 0) continue;
      bytes.set(frames.arena.bytes.subarray(offset, offset + length), at);
      if (dice.chance(this.damage / 10)) dice.mutate(bytes.subarray(at - 4, at));
    }
    const { batchAt, isEmptyBatch } = ring;
    if (!isEmptyBatch) ring.commit();
    if (dice.chance(this.damage)) dice.mutate(bytes.subarray(dice.pick([0, 128, batchAt])).subarray(0, 4));
  }

  close() {
    this.#socket.close();
    unmap(this.ring.bytes.buffer);
  }
}

class Episode {
  unpaced = 0;

  /** Rounds take turns with the rates of `entries` and `packets`, so that some connections live long enough to work. */
  constructor(run, dice, tally, { commands = 0, entries = [0], packets = [0], hasLiveRules }) {
    Object.assign(this, { dice, tally, rates: { entries, packets }, isMutatingCommands: commands > 0 });
    this.udp = new UdpLink(PEER);
    this.ringLink = packets[0] > 0 && dice.chance(0.4) ? new RingLink(this.udp, dice, tally) : undefined;
    this.link = new MutatingLink(this.ringLink ?? this.udp, dice, tally);
    this.clock = { now: 0, refresh() {} };
    this.station = new Station(new Nic(this.link, this.clock, dice.word));
    this.client = Object.assign(new Client(FUZZED, run, dice, tally), { rate: commands });
    this.rules = hasLiveRules && new LiveRules(FUZZED, run, dice, tally);
  }

  play(rounds) {
    const { dice, tally, client, station, link } = this;
    const adapters = adapterNames(MANIFESTS);
    const adapter = adapters[dice.seed % adapters.length];
    const session = new Session(client, adapter, PEER);
    const pairs = session.family.kinds.map((kind) => ({
      end: session.createEnd(kind),
      other: station.createEnd(COUNTERPARTS[kind] ?? 'ud'),
    }));
    const [cm, talker] = [new CmSession(client, FUZZED), new Talker(station, dice, tally)];
    Object.assign(link, { keys: session.keys, qpns: pairs.map(({ end }) => end.remote.qpn) });
    link.pace = (frames) => this.#pace(session, pairs[0].end, frames);
    for (let round = 0; round < rounds; round++) {
      [this.entries, link.rate] = Object.values(this.rates).map((rates) => rates[round % rates.length]);
      if (this.ringLink && round === rounds - 1) this.ringLink.damage = 0.2;
      this.#mend(
        session,
        round === 0 ? pairs : pairs.filter(({ other }) => other.qp.attributes.state === 'error' || dice.chance(0.7)),
      );
      if (session.workQueue) this.#post(session, session.workQueue.receives, () => randomReceive(dice, session.region));
      for (const pair of pairs) {
        this.#exchange(session, pair);
        this.rules?.change(pair.end.remote.qpn);
      }
      for (let left = 2; left > 0; left--) {
        station.settle();
        session.query(dice.pick(pairs).end);
      }
      if (this.isMutatingCommands || (this.entries === 0 && round % 4 === 0)) {
        talker.talkTo(FUZZED);
        station.settle();
        cm.talkTo(dice.pick([PEER, PEER, FUZZED]));
      }
      session.cq?.drain?.();
      this.#scribble(session.cq?.indices ?? []);
      this.clock.now += 0.5;
    }
    if (!this.isMutatingCommands) client.checkGuards();
    session.tryTheRest(pairs.map(({ end }) => end));
    session.windDown();
    for (const { qpn, isSend, status } of station.completions) {
      const { end } = pairs.find(({ other }) => other.qp.number === qpn);
      if (status === 'success') tally.add(`${adapter} ${end.kind} ${isSend ? 'served' : 'sent'}`);
    }
    talker.close();
    station.close();
  }

  close() {
    this.client.close();
    this.rules?.close();
    this.ringLink?.close();
    this.udp.close();
  }

  #mend(session, pairs) {
    const wanted = pairs.map(({ end, other }) => ({ end, other, to: other.remote, psn: randomPsn(this.dice) }));
    session.connect(wanted);
    this.station.settle();
    for (const { end, other, psn } of wanted) {
      for (const step of stepsFor(other.kind, FUZZED, end.remote.qpn, psn)) other.qp.modify(step);
    }
  }

  /** So that mutants are not lost in a full socket. */
  #pace(session, end, frames) {
    this.unpaced += frames;
    if (this.unpaced < this.udp.bufferBytes / BYTES_PER_DATAGRAM) return;
    this.unpaced = 0;
    do session.query(end);
    while (socketOfDaemon().waiting > this.udp.bufferBytes / 2);
  }

  #exchange(session, { end, other }) {
    const { dice, station, client } = this;
    const { region, family, addressHandle, keys } = session;
    const rare = ['rc', 'dc_initiator'].includes(end.kind) ? family.rare : [];
    const local = () => (session.indirectKey && dice.chance(0.02) ? { ...region, lkey: keys.at(-1) } : region);
    this.#post(session, end.receives, () => randomReceive(dice, local()));
    this.#post(session, end.sends, () => {
      const request = randomSend(dice, end.kind, local(), { ...other.remote, addressHandle }, rare);
      return family.lacksAtomics && ATOMICS.includes(request.opcode) ? { ...request, opcode: Opcode.Write } : request;
    });
    client.ring(end.handle);
    station.feed(dice, other, { ...end.remote, gid: FUZZED }, end.kind === 'raw' ? 0 : 12);
  }

  #post({ adapter, keys }, queue, makeRequest) {
    const { dice, tally } = this;
    if (!queue) return;
    for (let left = this.entries > 0 ? 1 + dice.below(60) : 8; left > 0; left--) {
      const entry = queue.post(makeRequest());
      if (!entry || !dice.chance(this.entries)) continue;
      dice.mutate(entry, { bigEndian: adapter === 'mlx5', known: keys });
      tally.add('ring entries');
    }
    queue.ring();
    this.#scribble(queue.indices);
  }

  #scribble(indices) {
    if (this.entries === 0 || indices.length === 0 || !this.dice.chance(0.03)) return;
    this.dice.mutate(this.dice.pick(indices), { bigEndian: this.dice.chance(0.5) });
    this.tally.add('ring indices');
  }
}

const episodeOf = (rounds, chooseRates) => (dice, tally, run) => {
  const episode = new Episode(run, dice, tally, chooseRates(dice));
  try {
    episode.play(rounds);
  } finally {
    episode.close();
  }
};

export const commandEpisode = episodeOf(3, (dice) => ({ commands: dice.pick([0.2, 2, 20, 60]) }));
export const entryEpisode = episodeOf(60, () => ({ entries: [0.03, 0.3, 1, 1] }));
export const liveRuleEpisode = episodeOf(12, () => ({ hasLiveRules: true }));
export const datagramEpisode = episodeOf(30, () => ({ packets: [0.1, 4, 16, 48] }));

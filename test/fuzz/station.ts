/** A NIC that is driven at its seam, with lists for rings, so that it has every kind of queue pair. */
import assert from 'node:assert/strict';
import { SimulatedNetwork } from '../../dist/links/simulated.js';
import { Access, Opcode, STATUS_NAMES } from '../../dist/model/codes.js';
import { Gid } from '../../dist/model/gid.js';
import { parseFaults } from '../../dist/nic/faults/rules.js';
import { Nic } from '../../dist/nic/nic.js';
import { Run } from '../../dist/nic/run.js';
import { addressOf } from '../../dist/os/memory.js';
import { BufferSpace } from '../../dist/providers/hosted-driver.js';
import { ALL_ACCESS, DC_KEY, fillWork, isTarget, POISON, REGION_BYTES, randomReceive, randomSend } from './work.js';

const GUARD_BYTES = 8192;
const IOVA = 2 ** 40;
const ignore = () => {};

class Requests {
  waiting = [];
  retire = ignore;
  publish = ignore;

  get unread() {
    return this.waiting.length;
  }

  fetch = (into) => this.waiting.length > 0 && Boolean(fillWork(into, this.waiting.shift()));
  take = this.fetch;
  clear = () => this.waiting.splice(0);
}

export class Station {
  /** `{ id, qpn, isSend, status, length, immediate }`, with the status by its name. */
  completions = [];
  #objects = [];
  #memory;

  constructor(nic, { faults = [], regionBytes = REGION_BYTES, ...settings } = {}) {
    this.#memory = Buffer.alloc(regionBytes + 2 * GUARD_BYTES, POISON);
    this.bytes = this.#memory.subarray(GUARD_BYTES, -GUARD_BYTES).fill(0);
    this.nic = nic;
    this.gid = nic.port.address;
    this.run = Run.begin(nic, { ...settings, faults: parseFaults(faults) });
    this.pd = this.#keep(nic.createPd(this.run));
    this.xrcDomain = this.#keep(nic.createPd(this.run));
    const write = ({ id, qpn, isSend, status, length, immediate }) =>
      this.completions.push({ id: id.toNumber(), qpn, isSend, status: STATUS_NAMES[status], length, immediate }) > 0;
    this.cq = this.#keep(
      nic.createCq({ run: this.run, sink: { write, publish: ignore }, onNotify: ignore, onEvent: ignore }),
    );
    this.region = this.#register(this.pd, this.bytes, ALL_ACCESS);
    // Two more keys lead to the guards, so that a missed check of rights or of domains shows as well.
    const readOnly = this.#register(this.pd, this.#memory, Access.RemoteRead);
    const foreign = this.#register(this.xrcDomain, this.#memory, ALL_ACCESS);
    this.keys = [this.region.key, readOnly.key, foreign.key];
  }

  createSrq(isXrc) {
    const xrc = isXrc ? { domain: this.xrcDomain, cq: this.cq } : undefined;
    return this.#keep(this.nic.createSrq(this.pd, new Requests(), ignore, xrc));
  }

  /** `remote` is what a peer needs to know of it. */
  createEnd(kind) {
    const { nic, cq, gid } = this;
    const isOneSided = kind.includes('_');
    const srq = isTarget(kind) ? this.createSrq(kind === 'xrc_target') : undefined;
    const sends = srq ? undefined : new Requests();
    const receives = srq?.source ?? (isOneSided ? undefined : new Requests());
    const common = { type: kind, accessKey: DC_KEY, signalAll: false, onEvent: ignore };
    const queues = { pd: this.pd, sendCq: cq, receiveCq: cq, sends, receives: srq ?? receives };
    const qp = this.#keep(nic.createQp({ ...common, ...(kind === 'xrc_target' ? { pd: this.xrcDomain } : queues) }));
    const post = (request) => {
      sends.waiting.push(request);
      qp.wake();
    };
    return { kind, qp, srq, sends, receives, post, remote: { ...this.region, gid, qpn: qp.number, srq: srq?.number } };
  }

  /** Gives an end receives, and valid requests for the peer. */
  feed(dice, { kind, sends, receives, post }, to, count) {
    while (receives && receives.unread < 4 * count) receives.waiting.push(randomReceive(dice, this.region));
    const rare = kind === 'rc' ? [Opcode.Flush, Opcode.AtomicWrite, Opcode.SendWithInvalidate] : [];
    while (sends && sends.unread < count) post(randomSend(dice, kind, this.region, to, rare));
  }

  /** Until it has nothing to do but wait. */
  settle() {
    const { engine } = this.nic;
    for (let steps = 0; engine.step() || engine.hasWork; steps++) assert.ok(steps < 100_000, 'the engine never rests');
  }

  destroy(object) {
    object.destroy();
    this.#objects.splice(this.#objects.indexOf(object), 1);
  }

  /** Destroys its objects, and checks the guards and the quotas. */
  close() {
    for (const object of this.#objects.splice(0).reverse()) object.destroy();
    this.run.end();
    this.bytes.fill(POISON);
    assert.ok(this.#memory.equals(Buffer.alloc(this.#memory.length, POISON)), 'a write has left its region');
    const quotas = Object.entries({ ...this.nic.quotas, connectionId: this.nic.cm.quota });
    for (const [name, { used }] of quotas) assert.equal(used, 0, `the quota ${name}`);
  }

  #keep(object) {
    this.#objects.push(object);
    return object;
  }

  #register(pd, bytes, access) {
    const segments = [{ address: addressOf(bytes), length: bytes.length }];
    const mapping = { space: new BufferSpace(bytes), segments, iova: BigInt(IOVA), access };
    const { key, lkey } = this.#keep(this.nic.createRegion(pd, mapping));
    return { address: IOVA, key, lkey };
  }
}

/** Stations on virtual time. */
export class Network extends SimulatedNetwork {
  stations = [];

  constructor(dice) {
    super(ignore);
    this.dice = dice;
  }

  add({ mtu = 4096, ...settings } = {}, wrap = (link) => link) {
    const link = this.attach(Gid.ofIpv4([10, 0, 0, this.stations.length + 1]), mtu, ignore);
    this.stations.push(new Station(new Nic(wrap(link), this, this.dice.word), { seed: this.dice.word(), ...settings }));
    return this.stations.at(-1);
  }

  /** Lets so many milliseconds pass, or fewer if `isDone`. Returns whether it is. */
  pass(milliseconds, isDone = () => false) {
    const end = this.now + milliseconds;
    for (let events = 0; ; events++) {
      for (const station of this.stations) station.settle();
      if (isDone() || this.now >= end) return isDone();
      assert.ok(events < 1_000_000, 'time stands still');
      this.advanceTo(Math.min(end, this.nextArrival, ...this.stations.map(({ nic }) => nic.engine.timers.nextCheck)));
    }
  }
}

import * as rxeEntries from '../../../dist/adapters/rxe/entries.js';
import { Ring, RingAt, SendAt } from '../../../dist/adapters/rxe/layout.js';
import { RXE_CREATED_QP, RXE_MAPPING } from '../../../dist/adapters/rxe/uverbs/abi.js';
import { Opcode, SendFlag } from '../../../dist/model/codes.js';
import { fillWork } from '../work.js';
import { receive, send, viewOf } from './drafts.js';

export class Rxe {
  static node = 'uverbs0';
  kinds = ['rc', 'rc', 'uc', 'ud'];
  rare = [Opcode.Flush, Opcode.AtomicWrite, Opcode.BindWindow, Opcode.LocalInvalidate, Opcode.SendWithInvalidate];

  constructor(session) {
    this.session = session;
  }

  makeCq() {
    const open = ({ rest }) => {
      const ring = this.#map(RXE_MAPPING.read(rest));
      return ring && { indices: this.#indices(ring), drain: () => Object.assign(ring, { consumer: ring.producer }) };
    };
    return { open };
  }

  makeSrq() {
    return { open: ({ rest }) => this.#receives(RXE_MAPPING.read(rest)) };
  }

  makeQp(kind) {
    const { dice, window, region } = this.session;
    const write = (ring, at, request) => {
      fillWork(send, request);
      Object.assign(send.binding, { windowKey: window, newKey: window, access: 6 }).length.set(0, 64);
      if (send.opcode === Opcode.BindWindow) send.remote.key = region.lkey;
      if (send.opcode === Opcode.BindWindow) send.remote.address.setNumber(region.address);
      if (send.opcode === Opcode.LocalInvalidate) send.immediate = window;
      if (send.length <= 8 && send.opcode <= Opcode.SendWithImmediate) send.flags |= SendFlag.Inline;
      rxeEntries.writeSend(ring, at, kind === 'ud', send, [Buffer.alloc(8)]);
      return dice.chance(0.5) ? viewOf(ring.bytes, at + 8, 48) : viewOf(ring.bytes, at + SendAt.Data, 56);
    };
    const open = ({ rest }) => {
      const { rq_mi, sq_mi } = RXE_CREATED_QP.read(rest);
      return { sends: this.#queue(sq_mi, 8, write), receives: this.#receives(rq_mi) };
    };
    return { open };
  }

  #receives(mapping) {
    return this.#queue(mapping, 6, (ring, at, request) => {
      rxeEntries.writeReceive(ring.view, at, fillWork(receive, request));
      return viewOf(ring.bytes, at, 56);
    });
  }

  #indices = (ring) => [0, RingAt.Producer, RingAt.Consumer].map((at) => viewOf(ring.bytes, at, 8));

  #queue(mapping, leastLog2, write) {
    const ring = this.#map(mapping);
    if (!ring || ring.log2EntryBytes < leastLog2) return undefined;
    let next = 0;
    const post = (request) => {
      if (ring.after(next) === ring.consumer) return undefined;
      const entry = write(ring, ring.at(next), request);
      next = ring.after(next);
      return entry;
    };
    const reset = () => {
      next = ring.consumer;
    };
    return { post, reset, ring: () => Object.assign(ring, { producer: next }), indices: this.#indices(ring) };
  }

  /** A mutated command may have had its response cut short. */
  #map({ offset, size }) {
    const { client, file } = this.session;
    const buffer = size > 0 && size % 4096 === 0 && offset % 4096n === 0n && client.map(file, Number(offset), size);
    const [log2EntryBytes, mask] = buffer ? new Uint32Array(buffer, 0, 2) : [];
    return mask > 0 && (mask + 1) * 2 ** log2EntryBytes < size ? new Ring(buffer, { log2EntryBytes, mask }) : undefined;
  }
}

import * as manaEntries from '../../../dist/adapters/mana/entries.js';
import { DoorbellWord, RollbackAt, receiveBytes } from '../../../dist/adapters/mana/layout.js';
import { MANA_CREATE_CQ, MANA_CREATE_RC_QP, MANA_CREATE_UC_QP } from '../../../dist/adapters/mana/uverbs/abi.js';
import { LATCH_SLOT_BYTES, LatchAt } from '../../../dist/host/shim-protocol.js';
import { Access, Opcode } from '../../../dist/model/codes.js';
import { fillWork, MTU } from '../work.js';
import { receive, send, viewOf } from './drafts.js';

const QUEUE_BYTES = 8192;

export class Mana {
  static node = 'uverbs2';
  kinds = ['rc', 'rc', 'rc', 'uc'];
  rare = [];
  lacksAtomics = true;
  access = Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead;
  cqSize = 1024;

  constructor(session) {
    this.session = session;
    this.latch = session.client.map(session.file, 0, LatchAt.End) ?? new ArrayBuffer(LatchAt.End);
  }

  makeCq() {
    const { address } = this.session.client.allocate(this.cqSize * 64);
    return { part: MANA_CREATE_CQ.encode({ buf_addr: address, flags: 1 }), open: () => ({ drain() {}, indices: [] }) };
  }

  makeQp(kind) {
    const [sends, reads, receives] = [0, 1, 2].map(() => {
      const { address, bytes } = this.session.client.allocate(QUEUE_BYTES + RollbackAt.End);
      return { address, bytes, view: new DataView(bytes.buffer, bytes.byteOffset), mask: QUEUE_BYTES - 1, position: 0 };
    });
    const queues = kind === 'rc' ? [sends, sends, reads, receives] : [sends, receives];
    const fields = queues.flatMap(({ address }, index) => [
      [`queue_buf[${index}]`, address],
      [`queue_size[${index}]`, QUEUE_BYTES + (kind === 'rc' && index === 0 ? RollbackAt.End : 0)],
    ]);
    const part = (kind === 'rc' ? MANA_CREATE_RC_QP : MANA_CREATE_UC_QP).encode(Object.fromEntries(fields));
    return { part, open: ({ qp_handle }) => this.#open(qp_handle & 0x7fff, sends, reads, receives) };
  }

  #open(slot, sends, reads, receives) {
    const words = new Int32Array(this.latch, LatchAt.Words + slot * LATCH_SLOT_BYTES, DoorbellWord.End);
    const numbers = { mtu: MTU };
    const pass = (queue, bytes) => {
      queue.position += bytes;
      return queue.bytes
        .subarray(0, QUEUE_BYTES)
        .subarray((queue.position - bytes) & queue.mask)
        .subarray(0, bytes);
    };
    const postList = (queue, list, psn) => {
      manaEntries.writeReceive(queue, queue.position, list, psn);
      return pass(queue, receiveBytes(list.count));
    };
    const postSend = (request) => {
      fillWork(send, request);
      const list = send.opcode === Opcode.Read && postList(reads, send.list, numbers.psn);
      manaEntries.writeSend(sends, sends.position, send, numbers);
      numbers.psn = (numbers.psn + Math.max(1, Math.ceil(send.length / MTU))) & 0xffffff;
      numbers.ssn++;
      const entry = pass(sends, manaEntries.bytesOfSend(send));
      return list && this.session.dice.chance(0.5) ? list : entry;
    };
    const queue = (post, rung) => ({
      post,
      indices: Object.keys(rung).map((word) => viewOf(words, 4 * word, 4)),
      ring() {
        for (const [word, { position }] of Object.entries(rung)) words[word] = position;
      },
      reset(psn) {
        for (const each of Object.values(rung)) each.position = 0;
        Object.assign(numbers, { psn, ssn: 1 });
      },
    });
    return {
      sends: queue(postSend, { [DoorbellWord.Reads]: reads, [DoorbellWord.Sends]: sends }),
      receives: queue((request) => postList(receives, fillWork(receive, request).list), {
        [DoorbellWord.Receives]: receives,
      }),
    };
  }
}

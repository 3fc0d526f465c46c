import * as layout from '../../../dist/adapters/efa/layout.js';
import * as abi from '../../../dist/adapters/efa/uverbs/abi.js';
import { ObjectId } from '../../../dist/host/uverbs/ioctl.js';
import { Access, Opcode } from '../../../dist/model/codes.js';
import { QKEY } from '../work.js';
import { viewOf } from './drafts.js';

const { BufferAt, Control, Operation, PageWord, ReceiveAt, SendAt } = layout;
const ENTRIES = 64;

const CONTROLS = {
  [Opcode.Send]: Operation.Send,
  [Opcode.SendWithImmediate]: Operation.Send | Control.Immediate,
  [Opcode.Write]: Operation.Write,
  [Opcode.WriteWithImmediate]: Operation.Write | Control.Immediate,
  [Opcode.Read]: Operation.Read,
};

function writeBuffer(entry, at, { address, length, key }) {
  entry.writeUInt32LE(length, at + BufferAt.Length);
  entry.writeInt32LE(key | 0, at + BufferAt.Key);
  entry.writeBigUInt64LE(BigInt(address), at + BufferAt.Address);
}

function writeSend(entry, { opcode, elements, to, offset, immediate }) {
  const isSend = (CONTROLS[opcode] & Control.Operation) === Operation.Send;
  const buffers = elements.slice(0, isSend ? 2 : 1);
  const length = buffers.reduce((sum, buffer) => sum + buffer.length, 0);
  const isInline = isSend && length <= 1;
  entry.fill(0);
  entry.writeUInt8(Control.Meta | CONTROLS[opcode] | (isInline ? Control.Inline : 0), SendAt.Control);
  entry.writeUInt16LE(to.qpn & 0xffff, SendAt.Qpn);
  entry.writeUInt16LE(isInline ? length : buffers.length, SendAt.Length);
  entry.writeInt32LE(immediate, SendAt.Immediate);
  entry.writeUInt16LE(to.addressHandle & 0xffff, SendAt.AddressHandle);
  entry.writeUInt32LE(QKEY, SendAt.Qkey);
  const remote = isSend ? [] : [{ address: to.address + offset, length, key: to.key }];
  for (const [index, buffer] of [...remote, ...buffers].entries())
    writeBuffer(entry, SendAt.Data + index * BufferAt.End, buffer);
}

function writeReceive(entry, { elements: [{ address, length, key }] }) {
  entry.writeBigUInt64LE(BigInt(address), ReceiveAt.Address);
  entry.writeUInt16LE(length, ReceiveAt.Length);
  entry.writeInt32LE((key & layout.LKEY_MASK) | layout.FIRST_BUFFER | layout.LAST_BUFFER, ReceiveAt.Key);
}

export class Efa {
  static node = 'uverbs3';
  kinds = ['srd', 'srd', 'srd', 'ud'];
  rare = [];
  cqSize = 1024;
  maxSend = ENTRIES;
  access = Access.LocalWrite | Access.RemoteWrite | Access.RemoteRead;
  gidIndex = 0;
  addressHandleAt = abi.EFA_ADDRESS_HANDLE.offsets.efa_address_handle;

  constructor(session) {
    this.session = session;
  }

  makeCq() {
    const part = abi.EFA_CREATE_CQ.encode({ cq_entry_size: this.session.dice.pick([16, 32]), num_sub_cqs: 1 });
    const open = ({ rest }) => {
      const words = this.#map(abi.EFA_CREATED_CQ.read(rest).db_mmap_key, { entries: 1, entryBytes: 16 })?.words;
      const drain = () => {
        words[PageWord.Doorbell] = (words[PageWord.Progress] & layout.COUNT_MASK) | layout.ARM;
      };
      return words && { drain, indices: [viewOf(words, 0, 4)] };
    };
    return { part, open };
  }

  makeQp() {
    const { dice } = this.session;
    const sends = { entries: ENTRIES, entryBytes: dice.pick([SendAt.End, SendAt.WideEnd]) };
    const receives = { entries: ENTRIES, entryBytes: ReceiveAt.End };
    const sizes = { sq_ring_size: ENTRIES * sends.entryBytes, rq_ring_size: ENTRIES * receives.entryBytes };
    const open = ({ rest }) => {
      const { sq_db_mmap_key, rq_db_mmap_key } = abi.EFA_CREATED_QP.read(rest);
      return {
        sends: this.#queue(sq_db_mmap_key, sends, writeSend),
        receives: this.#queue(rq_db_mmap_key, receives, writeReceive),
      };
    };
    return { part: abi.EFA_CREATE_QP.encode({ ...sizes, flags: Number(dice.chance(0.2)) }), open };
  }

  tryOwnCommands() {
    const { method, client, regionHandle = 0 } = this.session;
    const outputs = [1, 2, 3, 4].map((index) => [0x1000 + index, { address: client.output, length: 2 }]);
    method(ObjectId.Region, abi.QUERY_REGION, [[0x1000, regionHandle], ...outputs]);
  }

  #queue(offset, shape, write) {
    const queue = this.#map(offset, shape);
    if (!queue) return undefined;
    let next = 0;
    const post = (request) => {
      if (((next - queue.words[PageWord.Progress]) & layout.COUNT_MASK) >= ENTRIES) return undefined;
      const entry = viewOf(queue.bytes, queue.offsetOf(next++), Math.min(shape.entryBytes, SendAt.End));
      write(entry, request);
      return entry;
    };
    return {
      post,
      indices: [PageWord.Doorbell, PageWord.Progress].map((word) => viewOf(queue.words, 4 * word, 4)),
      ring: () => Object.assign(queue.words, { [PageWord.Doorbell]: next & layout.COUNT_MASK }),
      reset() {
        next = 0;
      },
    };
  }

  /** A mutated command may have had its response cut short. */
  #map(offset, shape) {
    const { client, file } = this.session;
    const isPlace = offset > 0n && offset < 2n ** 40n && offset % 4096n === 0n;
    const buffer = isPlace && client.map(file, Number(offset), layout.queueBytes(shape, false));
    return buffer ? new layout.Queue(buffer, shape) : undefined;
  }
}

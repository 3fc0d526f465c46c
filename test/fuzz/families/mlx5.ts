import * as mlx5 from '../../../dist/adapters/mlx5/layout.js';
import { SendDriver } from '../../../dist/adapters/mlx5/send-driver.js';
import * as mlx5Abi from '../../../dist/adapters/mlx5/uverbs/abi.js';
import { Opcode } from '../../../dist/model/codes.js';
import { Word64 } from '../../../dist/model/work.js';
import { DC_KEY, fillWork, QKEY } from '../work.js';
import { send, viewOf } from './drafts.js';

const isAtomic = (opcode) => opcode === Opcode.FetchAndAdd || opcode === Opcode.CompareAndSwap;

const MLX5_OPCODES = {
  [Opcode.Send]: mlx5.SendOpcode.Send,
  [Opcode.SendWithImmediate]: mlx5.SendOpcode.SendWithImmediate,
  [Opcode.SendWithInvalidate]: mlx5.SendOpcode.SendWithInvalidate,
  [Opcode.Write]: mlx5.SendOpcode.Write,
  [Opcode.WriteWithImmediate]: mlx5.SendOpcode.WriteWithImmediate,
  [Opcode.Read]: mlx5.SendOpcode.Read,
  [Opcode.CompareAndSwap]: mlx5.SendOpcode.CompareAndSwap,
  [Opcode.FetchAndAdd]: mlx5.SendOpcode.FetchAndAdd,
  [Opcode.MapRegion]: mlx5.SendOpcode.Umr,
  [Opcode.BindWindow]: mlx5.SendOpcode.Umr,
  [Opcode.Nop]: mlx5.SendOpcode.Nop,
};
const [BLOCKS, RECEIVES, RECEIVE_BYTES, COMPLETIONS] = [64, 64, 32, 1024];

export class Mlx5 {
  static node = 'uverbs1';
  static greeting = mlx5Abi.MLX5_GET_CONTEXT.encode({ max_cqe_version: 1 });
  kinds = ['rc', 'uc', 'ud', 'xrc_initiator', 'xrc_target', 'dc_initiator', 'dc_target', 'raw'];
  rare = [Opcode.MapRegion, Opcode.MapRegion, Opcode.BindWindow, Opcode.Nop, Opcode.SendWithInvalidate];
  cqSize = COMPLETIONS - 1;

  constructor(session) {
    this.session = session;
    const page = session.client.map(session.file, 0, 4096) ?? new ArrayBuffer(4096);
    this.register = new Uint8Array(page, mlx5.UarAt.Send, 8);
  }

  makeCq() {
    const { ring, record, place } = this.place(COMPLETIONS * mlx5.CqeAt.End);
    let next = 0;
    const drain = () => {
      const ownership = () => ring[(next % COMPLETIONS) * mlx5.CqeAt.End + mlx5.CqeAt.Ownership];
      for (let left = COMPLETIONS; left > 0 && mlx5.isCompleted(ownership(), next, COMPLETIONS); left--) next++;
      record.writeUInt32BE(next, mlx5.RecordAt.Consumed);
    };
    ring.fill(0xf0);
    const part = mlx5Abi.MLX5_CREATE_CQ.encode({ ...place, cqe_size: mlx5.CqeAt.End });
    return { part, open: () => ({ drain, indices: [record] }) };
  }

  makeSrq() {
    const { ring, record, place } = this.place(RECEIVES * RECEIVE_BYTES);
    return { part: mlx5Abi.MLX5_CREATE_SRQ.encode(place), open: () => this.receives(ring, record, true) };
  }

  makeQp(kind, isShared) {
    const rq_wqe_count = isShared || kind.includes('_') ? 0 : RECEIVES;
    const sq_wqe_count = kind.endsWith('_target') ? 0 : BLOCKS;
    const { ring, record, place } = this.place(rq_wqe_count * RECEIVE_BYTES + BLOCKS * mlx5.BLOCK_BYTES);
    const sendsAt = rq_wqe_count * RECEIVE_BYTES;
    const flags = { dc_initiator: mlx5Abi.QpFlag.DcInitiator, dc_target: mlx5Abi.QpFlag.DcTarget }[kind];
    const access_key = kind === 'raw' ? place.buf_addr + sendsAt : DC_KEY;
    const open = ({ qpn }) => ({
      sends: sq_wqe_count > 0 ? this.#sends(kind, qpn, ring.subarray(sendsAt), record) : undefined,
      receives: rq_wqe_count > 0 ? this.receives(ring, record, false) : undefined,
    });
    const fields = { ...place, sq_wqe_count, rq_wqe_count, rq_wqe_shift: 5, flags, access_key };
    return { part: mlx5Abi.MLX5_CREATE_QP.encode(fields), open };
  }

  place(length) {
    const [ring, record] = [length, mlx5.RecordAt.End].map((bytes) => this.session.client.allocate(bytes));
    return { ring: ring.bytes, record: record.bytes, place: { buf_addr: ring.address, db_addr: record.address } };
  }

  /** It cannot tell what the device has taken, so it may overfill the ring, as a careless driver would. */
  receives(ring, record, isLinked) {
    let posted = 0;
    const post = ({ elements: [{ address, length, key }] }) => {
      const entry = viewOf(ring, (posted++ % RECEIVES) * RECEIVE_BYTES, RECEIVE_BYTES).fill(0);
      const at = isLinked ? mlx5.LinkAt.End : 0;
      if (isLinked) entry.writeUInt16BE(posted % RECEIVES, mlx5.LinkAt.Next);
      else entry.writeUInt32BE(mlx5.END_OF_LIST, mlx5.DataAt.End + mlx5.DataAt.Key);
      entry.writeUInt32BE(length, at + mlx5.DataAt.Length);
      entry.writeInt32BE(key | 0, at + mlx5.DataAt.Key);
      entry.writeUInt32BE(address, at + mlx5.DataAt.Address + 4);
      return entry;
    };
    const show = () => record.writeUInt32BE(posted & mlx5.COUNTER_MASK, mlx5.RecordAt.Receives);
    const reset = () => {
      posted = 0;
      show();
    };
    return { post, reset, ring: show, indices: [record] };
  }

  #sends(kind, qpn, ring, record) {
    let driver = null;
    const reset = () => {
      record.writeUInt32BE(0, mlx5.RecordAt.Sends);
      driver = new SendDriver(qpn, ring, record, this.register);
    };
    const post = (request) => {
      this.#draft(driver, kind, fillWork(send, request));
      const at = (driver.finish() % BLOCKS) * mlx5.BLOCK_BYTES;
      return at < 0 ? undefined : ring.subarray(at, at + driver.length);
    };
    reset();
    return { post, reset, ring: () => Object.assign(driver, { freed: driver.posted }).ring(), indices: [record] };
  }

  #draft(driver, kind, work) {
    const { opcode, list, remote } = work;
    const { view } = driver;
    const { dice, window, indirectKey } = this.session;
    const immediate = { [Opcode.MapRegion]: indirectKey, [Opcode.BindWindow]: window }[opcode] ?? work.immediate;
    driver.begin(MLX5_OPCODES[opcode], dice.pick([0, mlx5.ControlFlag.Signaled]), immediate);
    if (MLX5_OPCODES[opcode] === mlx5.SendOpcode.Umr) return this.#draftKeyChange(driver, work);
    if (kind === 'ud' || kind === 'dc_initiator') {
      const key = kind === 'ud' ? Object.assign(new Word64(), { high: QKEY }) : work.accessKey;
      driver.addAddress(key, work.remoteQpn, work.destination.bytes, 1, undefined);
    }
    if (kind === 'xrc_initiator') view.setInt32(driver.claim(mlx5.XrcAt.End), work.remoteSrq);
    if (kind === 'raw') return this.#draftFrame(driver);
    if (isAtomic(opcode) || opcode === Opcode.Read || opcode <= Opcode.WriteWithImmediate)
      driver.addRemote(remote.address, remote.key);
    if (isAtomic(opcode)) driver.claim(mlx5.AtomicAt.End);
    if (work.length <= 64 && opcode <= Opcode.SendWithImmediate) return driver.addInline(Buffer.alloc(work.length));
    for (const { address, length, key } of list.elements.slice(0, list.count)) driver.addPointer(address, length, key);
  }

  #draftKeyChange(driver, { opcode }) {
    const { view } = driver;
    const { dice, region } = this.session;
    const [at, context] = [driver.claim(mlx5.UmrAt.End), driver.claim(mlx5.KeyContextAt.End)];
    const address = Object.assign(new Word64(), { low: region.address });
    const { Length, Start, Access, Free } = mlx5.UmrChange;
    view.setUint8(at + mlx5.UmrAt.Flags, mlx5.UmrFlag.Inline);
    view.setUint16(at + mlx5.UmrAt.LayoutSegments, 2);
    view.setInt32(at + mlx5.UmrAt.Changes, Length | Start | Access | Free);
    view.setUint8(context + mlx5.KeyContextAt.Access, 0x78);
    view.setUint8(context + mlx5.KeyContextAt.Tag, this.session.window);
    address.write(view, context + mlx5.KeyContextAt.Start, false);
    view.setInt32(context + mlx5.KeyContextAt.Length + 4, 64);
    if (opcode === Opcode.MapRegion && dice.chance(0.5)) {
      const header = driver.claim(mlx5.RepeatAt.End);
      view.setInt32(header + mlx5.RepeatAt.Marker, mlx5.REPEAT_MARKER);
      view.setInt32(header + mlx5.RepeatAt.Count, 2048);
      view.setUint16(header + mlx5.RepeatAt.Strides, 1);
      driver.addPointer(address, 0x0010_0010, region.lkey);
    } else {
      driver.addPointer(address, 1 << 14, region.lkey);
      driver.addPointer(address, 1 << 14, region.lkey);
    }
  }

  #draftFrame(driver) {
    driver.view.setUint8(
      driver.claim(mlx5.EthernetAt.End) + mlx5.EthernetAt.Checksums,
      this.session.dice.word() & 0xc0,
    );
    driver.addInline(this.session.dice.pick(FRAMES));
  }
}

const ethernet = (type) => `020000000001 020000000002 ${type}`;
const ipv4 = (length, protocol) => `4500 ${length} 0000 4000 40 ${protocol} 0000 0a000001 0a000002`;
const TCP = '1000 2000 00000000 00000000 5010 ffff 0000 0000';
const FRAMES = [
  `${ethernet('0800')} ${ipv4('0030', '06')} ${TCP} 0102030405060708`,
  `${ethernet('8100 0005 86dd')} 60000000 0014 06 40 ${'fd'.repeat(32)} ${TCP}`,
  `${ethernet('0800')} ${ipv4('005a', '11')} 1000 12b5 0046 0000 08000000 00000100 ${ethernet('0800')} ${ipv4('0028', '06')} ${TCP}`,
].map((digits) => Buffer.from(digits.replaceAll(' ', ''), 'hex'));

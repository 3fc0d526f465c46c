/** A program's whole life on one family's device, in valid commands, which its client may mutate. */

import { COMMAND, CREATE_KEY } from '../../dist/adapters/mlx5/devx/abi.js';
import { encode } from '../../dist/adapters/mlx5/devx/mailbox.js';
import { MLX5_RESIZE_CQ } from '../../dist/adapters/mlx5/uverbs/abi.js';
import * as ethernet from '../../dist/adapters/mlx5/uverbs/ethernet/abi.js';
import { RXE_MODIFY_SRQ } from '../../dist/adapters/rxe/uverbs/abi.js';
import * as abi from '../../dist/host/uverbs/abi.js';
import { encodeAddress, encodeDestination } from '../../dist/host/uverbs/attributes.js';
import { CommandCode as Code } from '../../dist/host/uverbs/command.js';
import { ObjectId } from '../../dist/host/uverbs/ioctl.js';
import { encodeChanges } from '../../dist/model/attribute-mask.js';
import { Access } from '../../dist/model/codes.js';
import { Gid } from '../../dist/model/gid.js';
import { FAMILIES } from './families/index.js';
import { tryNetlink } from './netlink.js';
import { ALL_ACCESS, pathTo, REGION_BYTES, stepsFor } from './work.js';

const QP_TYPES = {
  rc: 2,
  uc: 3,
  ud: 4,
  raw: 8,
  xrc_initiator: 9,
  xrc_target: 10,
  dc_initiator: 255,
  dc_target: 255,
  srd: 255,
};
const [CREATE_FLOW, DESTROY_FLOW, CREATE_WQ, MODIFY_WQ, DESTROY_WQ, CREATE_TABLE, DESTROY_TABLE] = [
  50, 51, 52, 53, 54, 55, 56,
].map((code) => Code.Extended + code);
const FIRMWARE_OBJECT = 0x1001;

const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);

export class Session {
  /** Commands that undo others, in the order of those. */
  #undoing = [];

  constructor(client, adapter, peer) {
    const Family = FAMILIES[adapter];
    Object.assign(this, { client, adapter, dice: client.dice, file: client.open(Family.node) });
    this.verb = (...parameters) => client.verb(this.file, ...parameters);
    this.method = (...parameters) => client.method(this.file, ...parameters);
    this.verb(Code.GetContext, abi.RESPONSE_ONLY, {}, abi.GET_CONTEXT_RESPONSE, Family.greeting);
    this.family = new Family(this);
    // The daemon follows a queue's tag to the library's context.
    const library = client.allocate(1024);
    this.tag = library.address;
    library.bytes.writeUInt32LE(library.address);
    this.#makeMemory(peer);
    this.#makeCq();
    if (adapter === 'mlx5') this.#makeKeysOfMlx5();
  }

  /** An end has no `sends` or no `receives` if its kind has none, or if a mutant was in the way. */
  createEnd(kind) {
    const isXrc = kind === 'xrc_target';
    const mayShare = this.family.makeSrq && kind === 'rc' && this.dice.chance(0.3);
    const srq = kind.endsWith('_target') || mayShare ? this.#makeSrq(isXrc) : undefined;
    const { part, open } = this.family.makeQp(kind, srq !== undefined);
    const fields = {
      ...{ user_handle: this.tag, qp_type: QP_TYPES[kind], pd_handle: isXrc ? this.xrcDomain : this.pd },
      ...{ send_cq_handle: this.cqHandle, recv_cq_handle: this.cqHandle, srq_handle: srq?.handle, is_srq: srq && 1 },
      ...{
        max_send_wr: this.family.maxSend ?? 63,
        max_recv_wr: 63,
        max_send_sge: 2,
        max_recv_sge: 2,
        max_inline_data: this.adapter === 'mana' ? 0 : 32,
      },
    };
    const extended = this.dice.chance(0.5);
    const answer = extended
      ? this.verb(Code.Extended + Code.CreateQp, abi.CREATE_EXTENDED_QP, fields, abi.CREATED_EXTENDED_QP, part)
      : this.verb(Code.CreateQp, abi.CREATE_QP, fields, abi.CREATED_QP, part);
    const { qp_handle: handle = 0, qpn = 0 } = answer.base ?? answer;
    const queues = answer ? open({ ...answer, qp_handle: handle, qpn }) : {};
    this.#undoLater(Code.DestroyQp, abi.RESPONSE_AND_HANDLE, { handle }, abi.EVENTS_REPORTED);
    if (kind === 'raw') this.#steerTo(handle);
    if (isXrc)
      this.verb(Code.OpenQp, abi.OPEN_QP, { user_handle: this.tag, pd_handle: this.xrcDomain, qpn }, abi.CREATED_QP);
    const receives = srq ? srq.queue && { ...srq.queue, reset() {} } : queues.receives;
    return {
      kind,
      handle,
      sends: queues.sends,
      receives,
      remote: { ...this.region, qpn: qpn & 0xffffff, srq: srq?.number },
    };
  }

  /** Takes ends from any state to one in which they work. Each is `{ end, to, psn }`. */
  connect(wanted) {
    const { client } = this;
    client.batch(() => {
      for (const { end } of wanted) this.modify(end.handle, { state: 'reset' });
    });
    client.sync();
    client.batch(() => {
      for (const { end, to, psn } of wanted) {
        for (const queue of [end.sends, end.receives]) queue?.reset(psn);
        for (const changes of stepsFor(end.kind, to.gid, to.qpn, psn).slice(1)) this.modify(end.handle, changes);
      }
    });
    client.sync();
  }

  modify(qp_handle, changes) {
    const { mask, ...values } = encodeChanges(changes);
    const fields = { ...values, qp_handle, attr_mask: mask, dest: encodeDestination(changes.path) };
    return this.verb(Code.ModifyQp, abi.MODIFY_QP, fields);
  }

  query({ handle }) {
    this.verb(Code.QueryQp, abi.RESPONSE_AND_HANDLE, { handle }, abi.QUERIED_QP);
  }

  /** The commands that traffic does not need. A family may lack any of them. */
  tryTheRest(ends) {
    const srq = this.family.makeSrq && this.#makeSrq(false);
    this.client.batch(() => this.#tryTheRest(ends, srq));
    tryNetlink(this.client);
  }

  #tryTheRest(ends, srq) {
    const { client, verb, method, region, pd: pd_handle, cqHandle: cq_handle } = this;
    const room = (length) => ({ address: client.output, length });
    verb(Code.QueryDevice, abi.RESPONSE_ONLY, {}, abi.DEVICE);
    verb(Code.Extended + Code.QueryDevice, abi.RESPONSE_ONLY, { response: 0 }, abi.EXTENDED_DEVICE);
    verb(Code.QueryPort, abi.QUERY_PORT, { port_num: 1 }, abi.PORT);
    method(
      ObjectId.Device,
      5,
      [abi.GID_ENTRY.size, 0, room(256), room(8)].map((value, id) => [id, value]),
    );
    method(
      ObjectId.Device,
      6,
      [1, 1, 0, room(abi.GID_ENTRY.size)].map((value, id) => [id, value]),
    );
    const element = abi.SCATTER_ELEMENT.encode({ addr: region.address, length: 64, lkey: region.lkey });
    method(
      ObjectId.Region,
      2,
      [pd_handle, 1, 0, element].map((value, id) => [id, value]),
    );
    const again = { mr_handle: this.regionHandle, flags: 7, ...this.registration };
    verb(Code.ReregisterRegion, abi.REREGISTER_REGION, again, abi.REREGISTERED_REGION);
    const larger = MLX5_RESIZE_CQ.encode({ buf_addr: client.allocate(2048 * 64).address, cqe_size: 64 });
    verb(Code.ResizeCq, abi.RESIZE_CQ, { cq_handle, cqe: 2047 }, abi.RESIZED_CQ, larger);
    const where = RXE_MODIFY_SRQ.encode({ mmap_info_addr: client.output });
    verb(
      Code.ModifySrq,
      abi.MODIFY_SRQ,
      { srq_handle: srq?.handle, attr_mask: 3, max_wr: 99, srq_limit: 5 },
      undefined,
      where,
    );
    verb(Code.QuerySrq, abi.RESPONSE_AND_HANDLE, { handle: srq?.handle }, abi.QUERIED_SRQ);
    for (const { handle: qp_handle } of ends) {
      const group = { qp_handle, gid: Gid.parse('239.1.2.3').bytes };
      verb(Code.PostSend, abi.POST_SEND, { qp_handle }, abi.HANDLE);
      verb(Code.AttachMulticast, abi.MULTICAST, group);
      this.#undoLater(Code.DetachMulticast, abi.MULTICAST, group);
    }
    this.family.tryOwnCommands?.();
    client.map(this.file, 4096 * this.dice.pick([this.dice.below(0x1000), this.dice.word()]), 4096);
  }

  /** Undoes some or all, and leaves the rest to the daemon. */
  windDown() {
    const undoing = this.#undoing.reverse();
    const chosen = this.dice.chance(0.5) ? undoing : undoing.filter(() => this.dice.chance(0.5));
    this.client.batch(() => {
      for (const undo of chosen) undo();
    });
    this.client.sync();
  }

  #undoLater(...parameters) {
    this.#undoing.push(() => this.verb(...parameters));
  }

  #makeMemory(peer) {
    const { client, verb } = this;
    this.pd = verb(Code.AllocatePd, abi.RESPONSE_ONLY, {}, abi.HANDLE).handle ?? 0;
    const pd_handle = this.pd;
    this.#undoLater(Code.DeallocatePd, abi.HANDLE, { handle: pd_handle });
    const { address } = client.allocate(REGION_BYTES);
    // Only rxe can flush.
    const rights = this.adapter === 'rxe' ? ALL_ACCESS : ALL_ACCESS & ~Access.FlushGlobal;
    const access_flags = this.family.access ?? rights | this.dice.pick([0, Access.OnDemand]);
    this.registration = { start: address, hca_va: address, length: REGION_BYTES, pd_handle, access_flags };
    const {
      mr_handle,
      lkey = 0,
      rkey = 0,
    } = verb(Code.RegisterRegion, abi.REGISTER_REGION, this.registration, abi.REGISTERED_REGION);
    Object.assign(this, { regionHandle: mr_handle, region: { address, key: rkey, lkey } });
    this.#undoLater(Code.DeregisterRegion, abi.HANDLE, { handle: mr_handle });
    // All of memory is readable through a second key, and must stay unwritten.
    const all = { start: 0, hca_va: 0, length: client.memory.length, pd_handle, access_flags: Access.RemoteRead };
    const readOnly = verb(Code.RegisterRegion, abi.REGISTER_REGION, all, abi.REGISTERED_REGION);
    const window = verb(Code.AllocateWindow, abi.ALLOCATE_WINDOW, { pd_handle, mw_type: 2 }, abi.ALLOCATED_WINDOW);
    this.window = window.rkey ?? 0;
    this.#undoLater(Code.DeallocateWindow, abi.HANDLE, { handle: window.mw_handle });
    this.keys = [rkey, readOnly.rkey ?? 0, this.window];
    const route = { pd_handle, attr: encodeAddress({ ...pathTo(peer), sourceGidIndex: this.family.gidIndex ?? 1 }) };
    const { handle, rest } = verb(Code.CreateAddressHandle, abi.CREATE_ADDRESS_HANDLE, route, abi.HANDLE);
    this.addressHandle = rest?.readUInt32LE(this.family.addressHandleAt) ?? 0;
    this.#undoLater(Code.DestroyAddressHandle, abi.HANDLE, { handle });
  }

  #makeCq() {
    const hasChannel =
      this.dice.chance(0.5) && this.verb(Code.CreateChannel, abi.RESPONSE_ONLY, {}, abi.CREATED_CHANNEL);
    const { part, open } = this.family.makeCq();
    const fields = {
      user_handle: this.tag,
      cqe: this.family.cqSize ?? 1023,
      comp_channel: hasChannel ? this.client.installed : -1,
    };
    const answer = this.verb(Code.CreateCq, abi.CREATE_CQ, fields, abi.CREATED_CQ, part);
    this.cq = answer && open(answer);
    this.cqHandle = answer.cq_handle;
    this.verb(Code.ArmCq, abi.ARM_CQ, { cq_handle: this.cqHandle });
    this.#undoLater(Code.DestroyCq, abi.RESPONSE_AND_HANDLE, { handle: this.cqHandle }, abi.DESTROYED_CQ);
  }

  #makeSrq(isXrc) {
    const { part, open } = this.family.makeSrq();
    const fields = { user_handle: this.tag, pd_handle: this.pd, max_wr: 63, max_sge: 1 };
    const ofXrc = { ...fields, srq_type: 1, xrcd_handle: this.xrcDomain, cq_handle: this.cqHandle };
    const answer = isXrc
      ? this.verb(Code.CreateTypedSrq, abi.CREATE_TYPED_SRQ, ofXrc, abi.CREATED_SRQ, part)
      : this.verb(Code.CreateSrq, abi.CREATE_SRQ, fields, abi.CREATED_SRQ, part);
    this.#undoLater(Code.DestroySrq, abi.RESPONSE_AND_HANDLE, { handle: answer.srq_handle }, abi.EVENTS_REPORTED);
    return { handle: answer.srq_handle, number: answer.srqn ?? 0, queue: answer ? open(answer) : undefined };
  }

  /** An XRC domain, device memory with a region, and an indirect key. */
  #makeKeysOfMlx5() {
    const { client, method } = this;
    const room = (offset, length) => ({ address: client.output + offset, length });
    this.xrcDomain = this.verb(
      Code.OpenXrcDomain,
      abi.OPEN_XRC_DOMAIN,
      { fd: this.file.fd, oflags: 0o100 },
      abi.HANDLE,
    ).handle;
    this.#undoLater(Code.CloseXrcDomain, abi.HANDLE, { handle: this.xrcDomain });
    const memory =
      method(ObjectId.DeviceMemory, 0, [
        [0, 0],
        [1, 4096],
        [2, 0],
      ]).handle ?? 0;
    this.#undoing.push(() => method(ObjectId.DeviceMemory, 1, [[0, memory]]));
    const region = [
      0,
      0,
      4096,
      this.pd,
      (ALL_ACCESS & ~Access.FlushGlobal) | Access.ZeroBased,
      memory,
      room(0, 4),
      room(4, 4),
    ];
    const { handle } = method(
      ObjectId.Region,
      0,
      region.map((value, id) => [id, value]),
    );
    this.keys.push(client.memory.readUInt32LE(client.output));
    this.#undoLater(Code.DeregisterRegion, abi.HANDLE, { handle });
    const free = { opcode: 0x200, free: 1, umr_en: 1, access_mode_1_0: 2, qpn: 0xffffff, pd: this.pd };
    const order = encode({ ...COMMAND, ...CREATE_KEY }, free);
    const key =
      method(FIRMWARE_OBJECT, 0x1000, [
        [0x1000, 0],
        [0x1001, order],
        [0x1002, room(0, 16)],
      ]).handle ?? 0;
    this.indirectKey = client.memory.readUInt32BE(client.output + 8) << 8;
    this.keys.push(this.indirectKey);
    this.#undoing.push(() => method(FIRMWARE_OBJECT, 0x1001, [[0x1000, key]]));
  }

  /** A sniffer on a raw queue pair, and a flow that hashes onto a work queue. */
  #steerTo(sniffer) {
    const { verb, tag: user_handle, pd: pd_handle } = this;
    const { ring, record, place } = this.family.place(2048);
    const part = ethernet.MLX5_CREATE_WQ.encode({ ...place, rq_wqe_count: 64, rq_wqe_shift: 5 });
    const { wq_handle = 0 } = verb(
      CREATE_WQ,
      ethernet.CREATE_WQ,
      { user_handle, pd_handle, cq_handle: this.cqHandle },
      ethernet.CREATED_WQ,
      part,
    );
    this.#undoLater(DESTROY_WQ, ethernet.DESTROY_WQ, { wq_handle }, ethernet.DESTROYED_WQ);
    verb(MODIFY_WQ, ethernet.MODIFY_WQ, { attr_mask: 1, wq_handle, wq_state: 1 });
    this.workQueue = { receives: this.family.receives(ring, record, false) };
    const table = [{ log_ind_tbl_size: 1 }, ethernet.CREATED_TABLE, undefined, words(wq_handle, wq_handle)];
    const { ind_tbl_handle } = verb(CREATE_TABLE, ethernet.CREATE_TABLE, ...table);
    this.#undoLater(DESTROY_TABLE, ethernet.DESTROY_TABLE, { ind_tbl_handle });
    const hash = ethernet.MLX5_CREATE_RSS_QP.encode({ rx_hash_fields_mask: 0x33, rx_hash_function: 1, rx_key_len: 40 });
    const fields = { user_handle, pd_handle, qp_type: QP_TYPES.raw, comp_mask: 1, rwq_ind_tbl_handle: ind_tbl_handle };
    this.spreader = verb(
      Code.Extended + Code.CreateQp,
      abi.CREATE_EXTENDED_QP,
      fields,
      abi.CREATED_EXTENDED_QP,
      hash,
    ).base?.qp_handle;
    this.#undoLater(Code.DestroyQp, abi.RESPONSE_AND_HANDLE, { handle: this.spreader }, abi.EVENTS_REPORTED);
    const specs = words(0x20, 40, ...Array(8).fill(0), 0x30, 32, ...Array(6).fill(0), 0x1000, 16, 7, 0);
    for (const [qp_handle, flow, tail] of [
      [sniffer, { type: 3 }, words()],
      [this.spreader, { num_of_specs: 3 }, specs],
    ]) {
      const order = { qp_handle, flow_attr: { ...flow, port: 1, size: tail.length } };
      const { flow_handle } = verb(CREATE_FLOW, ethernet.CREATE_FLOW, order, ethernet.CREATED_FLOW, undefined, tail);
      this.#undoLater(DESTROY_FLOW, ethernet.DESTROY_FLOW, { flow_handle });
    }
  }
}

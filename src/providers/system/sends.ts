/** Our send requests, as `ibv_send_wr` and the two verbs that bypass it. */
import type { QpCapacity } from '../../model/attributes.js';
import { Opcode, SendFlag } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import { invalid } from '../../model/errors.js';
import { isAtomic } from '../../model/operations.js';
import type { SendWork, Word64 } from '../../model/work.js';
import { ATOMIC_SEND, DATAGRAM_SEND, EXTENDED_QP, SEND, TYPE_1_BIND, WINDOW } from './abi.js';
import { Chain, LITTLE } from './chain.js';
import { bindTable, type Calls, memoryAt, type Pointer, structAt } from './foreign.js';
import type { SystemProvider } from './provider.js';

/** The low byte of a window's key changes with each bind. */
export const windowIndex = (key: number): number => key >>> 8;

const { opcode: OPCODE_AT, send_flags: FLAGS_AT, imm_data: IMMEDIATE_AT } = SEND.offsets;
const { 'wr.rdma.remote_addr': ADDRESS_AT, 'wr.rdma.rkey': KEY_AT } = SEND.offsets;
const { 'wr.atomic.compare_add': COMPARE_OR_ADD_AT, 'wr.atomic.swap': SWAP_AT } = ATOMIC_SEND.offsets;
const { 'wr.atomic.rkey': ATOMIC_KEY_AT } = ATOMIC_SEND.offsets;
const { 'wr.ud.ah': HANDLE_AT, 'wr.ud.remote_qpn': QPN_AT, 'wr.ud.remote_qkey': QKEY_AT } = DATAGRAM_SEND.offsets;

const BUILDERS = {
  wr_start: ['void', 'pointer'],
  wr_atomic_write: ['void', 'pointer', 'uint32', 'uint64', 'pointer'],
  wr_complete: ['int', 'pointer'],
} as const;

export class SendChain extends Chain {
  /** For each signaled request that is outstanding, how many requests its completion stands for. */
  private signaledRuns = new Fifo<number>();
  private run = 0;
  /** A bit for each opcode that the driver has taken before. */
  private provenOpcodes = 0;
  private extended: { memory: Buffer; builders: Calls<typeof BUILDERS> } | undefined = undefined;

  constructor(
    private readonly device: SystemProvider,
    private readonly qp: Pointer,
    private readonly isDatagram: boolean,
    { maxSend, maxSendSge, maxInline }: QpCapacity,
  ) {
    const post = device.context.operations.post_send;
    super({ verb: 'ibv_post_send', post, queue: qp, requestBytes: SEND.size, maxSge: maxSendSge, maxInline }, maxSend);
  }

  push(work: SendWork, inline: readonly Uint8Array[]): boolean {
    if (!this.tryPush(work, inline)) return false;
    this.run++;
    if (work.flags & SendFlag.Signaled) {
      this.signaledRuns.push(this.run);
      this.run = 0;
    }
    return true;
  }

  noteCompletion(): void {
    this.retire(this.signaledRuns.shift() ?? 0);
  }

  reset(): void {
    this.signaledRuns = new Fifo();
    this.run = 0;
    this.outstanding = 0;
  }

  private tryPush(work: SendWork, inline: readonly Uint8Array[]): boolean {
    const { opcode } = work;
    if (opcode === Opcode.BindWindow) return this.bind(work);
    if (opcode === Opcode.AtomicWrite) return this.writeAtomically(work, inline[0]);
    const isProven = (this.provenOpcodes & (1 << opcode)) !== 0;
    const at = this.beginSend(work, isProven);
    if (this.isDatagram) this.setDestination(at, work);
    else this.setRemote(at, work);
    if (work.flags & SendFlag.Inline) this.setInline(at, inline, work.length);
    else this.setList(at, work.list);
    if (!this.add(isProven)) return false;
    this.provenOpcodes |= 1 << opcode;
    return true;
  }

  private beginSend({ id, opcode, flags, immediate }: SendWork, isSure: boolean): number {
    const at = this.begin(id, isSure);
    const isKey = opcode === Opcode.SendWithInvalidate || opcode === Opcode.LocalInvalidate;
    this.view.setInt32(at + OPCODE_AT, opcode, LITTLE);
    this.view.setInt32(at + FLAGS_AT, flags, LITTLE);
    this.view.setInt32(at + IMMEDIATE_AT, immediate, isKey);
    return at;
  }

  private setDestination(at: number, work: SendWork): void {
    (this.device.addressHandles.get(work.addressHandle) as Word64).write(this.view, at + HANDLE_AT, LITTLE);
    this.view.setInt32(at + QPN_AT, work.remoteQpn, LITTLE);
    this.view.setInt32(at + QKEY_AT, work.remoteQkey, LITTLE);
  }

  private setRemote(at: number, work: SendWork): void {
    const { view } = this;
    const { opcode, remote } = work;
    remote.address.write(view, at + ADDRESS_AT, LITTLE);
    view.setInt32(at + (isAtomic(opcode) ? ATOMIC_KEY_AT : KEY_AT), remote.key, LITTLE);
    if (!isAtomic(opcode)) return;
    (opcode === Opcode.FetchAndAdd ? work.swapOrAdd : work.compare).write(view, at + COMPARE_OR_ADD_AT, LITTLE);
    work.swapOrAdd.write(view, at + SWAP_AT, LITTLE);
  }

  /** Posted at once, since the driver reads the window and the region while it posts. */
  private bind(work: SendWork): boolean {
    const { binding, remote } = work;
    const window = this.device.windows.get(windowIndex(binding.windowKey));
    const region = this.device.regions.get(remote.key);
    if (!window || !region) throw invalid('the window and the region must belong to this device');
    const range = {
      mr: region.pointer,
      addr: remote.address.toBigInt(),
      length: binding.length.toBigInt(),
      mw_access_flags: binding.access,
    };
    // Keeping the key of a window up to date is the caller's job.
    WINDOW.write(memoryAt(window.pointer, WINDOW.size), 0, { rkey: binding.windowKey });
    if (window.type === 1) {
      const bind = TYPE_1_BIND.encode({ wr_id: work.id.toBigInt(), send_flags: work.flags, bind_info: range });
      this.post();
      return this.count('ibv_bind_mw', this.device.context.operations.bind_mw(this.qp, window.pointer, bind));
    }
    const at = this.beginSend(work, false);
    const fields = { 'bind_mw.mw': window.pointer, 'bind_mw.rkey': binding.newKey, 'bind_mw.bind_info': range };
    SEND.write(Buffer.from(this.bytes.buffer), at, { num_sge: 0, ...fields });
    return this.add(false);
  }

  /** Only the `ibv_wr_*` verbs can express it. */
  private writeAtomically({ id, flags, remote }: SendWork, value: Uint8Array): boolean {
    const { qp } = this;
    this.extended ??= {
      memory: memoryAt(qp, EXTENDED_QP.size),
      builders: bindTable(structAt(EXTENDED_QP, qp), BUILDERS),
    };
    const { memory, builders } = this.extended;
    this.post();
    builders.wr_start(qp);
    EXTENDED_QP.write(memory, 0, { wr_id: id.toBigInt(), wr_flags: flags & ~SendFlag.Inline });
    builders.wr_atomic_write(qp, remote.key >>> 0, remote.address.toBigInt(), value);
    return this.count('ibv_wr_complete', builders.wr_complete(qp));
  }
}

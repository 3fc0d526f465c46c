import { Opcode, SendFlag, Status, StatusDetail } from '../../model/codes.js';
import { copyMarking, UNMARKED } from '../../model/marking.js';
import type { RingDump } from '../../model/ring-dump.js';
import { type SendWork, Word64 } from '../../model/work.js';
import type { SendSource } from '../../nic/seam.js';
import { Arena } from '../../os/memory.js';
import type { AddressHandleNumbers } from './address-handles.js';
import { dumpSends } from './dump.js';
import {
  BufferAt,
  COUNT_MASK,
  Control,
  INLINE_BYTES,
  LKEY_MASK,
  Operation,
  PageWord,
  type Queue,
  RDMA_BUFFERS,
  RING_AT,
  ringBytes,
  SEND_BUFFERS,
  SendAt,
  WIDE_INLINE_BYTES,
} from './layout.js';

/** In a word of `openRequestsOf`, above the request's id. */
export const OPEN = 0x10000;

export const openRequestsOf = (queue: Queue): Int32Array =>
  new Int32Array(queue.bytes.buffer, RING_AT + ringBytes(queue), queue.entries);

function opcodeOf(control: number): Opcode | undefined {
  const hasImmediate = (control & Control.Immediate) !== 0;
  const operation = control & Control.Operation;
  if ((control & (Control.Meta | Control.Extension)) !== Control.Meta) return undefined;
  if (operation === Operation.Send) return hasImmediate ? Opcode.SendWithImmediate : Opcode.Send;
  if (operation === Operation.Write) return hasImmediate ? Opcode.WriteWithImmediate : Opcode.Write;
  return operation === Operation.Read && !hasImmediate ? Opcode.Read : undefined;
}

/**
 * Requests complete in any order, and the driver counts only how many have. So it may overwrite an entry whose request is
 * still under way, and each is copied to a slot of the device's own. The high half of a request's id is its slot.
 */
export class SendRing implements SendSource {
  private fetched = 0;
  private announced = 0;
  private readonly slots: Arena;
  private readonly slotWords: Int32Array;
  private readonly slotsAddress: Word64;
  private readonly open: Int32Array;
  /** Two stacks of slots. A retired one is free only once its batch's copies are done. */
  private readonly free: Uint16Array;
  private readonly retired: Uint16Array;
  private freeCount = 0;
  private retiredCount = 0;

  constructor(
    readonly queue: Queue,
    private readonly handles: AddressHandleNumbers,
  ) {
    this.slots = new Arena(queue.entries * queue.entryBytes);
    this.slotWords = new Int32Array(this.slots.bytes.buffer);
    this.slotsAddress = new Word64();
    this.slotsAddress.setNumber(this.slots.address);
    this.open = openRequestsOf(queue);
    this.free = new Uint16Array(queue.entries);
    this.retired = new Uint16Array(queue.entries);
    this.clear();
  }

  /** Whether the doorbell has changed since the last time that this was asked. */
  takeNews(): boolean {
    const doorbell = this.queue.words[PageWord.Doorbell];
    const isNews = doorbell !== this.announced;
    this.announced = doorbell;
    return isNews;
  }

  fetch(into: SendWork): boolean {
    const { queue, slotWords } = this;
    if (this.freeCount === 0 || queue.postedAfter(this.fetched) === 0) return false;
    const slot = this.free[--this.freeCount];
    const at = slot * queue.entryBytes;
    const from = queue.offsetOf(this.fetched) >> 2;
    for (let word = 0; word < queue.entryBytes >> 2; word++) slotWords[(at >> 2) + word] = queue.words[from + word];
    into.id.set(slot, this.slots.view.getUint16(at + SendAt.Id, true));
    this.open[slot] = OPEN | into.id.low;
    this.fetched = (this.fetched + 1) & COUNT_MASK;
    queue.words[PageWord.Progress] = this.fetched;
    this.decode(into, at);
    return true;
  }

  retire(id: Word64): void {
    this.retired[this.retiredCount++] = id.high;
  }

  publish(): void {
    while (this.retiredCount > 0) {
      const slot = this.retired[--this.retiredCount];
      this.open[slot] = 0;
      this.free[this.freeCount++] = slot;
    }
  }

  /** The driver counts from 0 again, and leaves the doorbell as it was. */
  clear(): void {
    const { queue, free } = this;
    queue.words[PageWord.Doorbell] = queue.words[PageWord.Progress] = this.fetched = this.announced = 0;
    this.open.fill(0);
    for (let slot = 0; slot < free.length; slot++) free[slot] = free.length - 1 - slot;
    this.freeCount = free.length;
    this.retiredCount = 0;
  }

  dump(): RingDump {
    return dumpSends(this.queue, this.fetched);
  }

  private decode(into: SendWork, at: number): void {
    const { view } = this.slots;
    const control = view.getUint8(at + SendAt.Control);
    const opcode = opcodeOf(control);
    const isSend = (control & Control.Operation) === Operation.Send;
    into.opcode = opcode ?? Opcode.Send;
    into.flags = SendFlag.Signaled | (control & Control.Inline ? SendFlag.Inline : 0);
    into.immediate = view.getInt32(at + SendAt.Immediate, true);
    into.remoteQpn = view.getUint16(at + SendAt.Qpn, true);
    into.remoteQkey = view.getInt32(at + SendAt.Qkey, true);
    into.destination = this.handles.addressOf(view.getUint16(at + SendAt.AddressHandle, true));
    into.addressHandle = 0;
    copyMarking(UNMARKED, into.marking);
    into.status = Status.Success;
    into.detail = StatusDetail.None;
    into.length = 0;
    if (opcode === undefined || !this.decodeData(into, at, isSend)) {
      into.status = Status.LocalQpOperation;
    } else if (into.destination === undefined) {
      into.status = Status.LocalQpOperation;
      into.detail = StatusDetail.BadAddress;
      into.cause = 'its address handle has been destroyed, or is not one of this protection domain';
    } else if (!isSend) {
      this.decodeRemote(into, at + SendAt.Data);
    }
  }

  /** False if there is more than the entry has room for. */
  private decodeData(into: SendWork, at: number, isSend: boolean): boolean {
    const { view } = this.slots;
    const length = view.getUint16(at + SendAt.Length, true);
    const dataAt = at + SendAt.Data + (isSend ? 0 : BufferAt.End);
    into.list.clear();
    if (into.flags & SendFlag.Inline) {
      const room = this.queue.entryBytes === SendAt.WideEnd ? WIDE_INLINE_BYTES : isSend ? INLINE_BYTES : 0;
      into.inlineAddress.setSum(this.slotsAddress, 0, dataAt);
      into.length = Math.min(length, room);
      return length <= room;
    }
    if (length > (isSend ? SEND_BUFFERS : RDMA_BUFFERS)) return false;
    for (let place = dataAt; place < dataAt + length * BufferAt.End; place += BufferAt.End) {
      const key = view.getInt32(place + BufferAt.Key, true) & LKEY_MASK;
      into.list
        .add(view.getUint32(place + BufferAt.Length, true), key)
        .address.read(view, place + BufferAt.Address, true);
    }
    into.length = into.list.length;
    return true;
  }

  private decodeRemote(into: SendWork, at: number): void {
    const { view } = this.slots;
    into.remote.key = view.getInt32(at + BufferAt.Key, true);
    into.remote.address.read(view, at + BufferAt.Address, true);
    const length = view.getUint32(at + BufferAt.Length, true);
    if (length === into.length) return;
    into.status = Status.LocalLength;
    into.cause = `its remote buffer has ${length} bytes, which is too many or not as many as its own`;
  }
}

/** Queue entries to and from the shared records. The device reads requests and writes completions; a driver, the reverse. */
import { CompletionFlag, Opcode, SendFlag } from '../../model/codes.js';
import { isAtomic } from '../../model/operations.js';
import type { ReceiveWork, ScatterList, SendWork, WorkCompletion } from '../../model/work.js';
import { CompletionAt, ElementAt, ReceiveAt, SendAt } from './layout.js';

export const LITTLE = true;

/** Immediate data lies in network order, and a key to invalidate in the guest's. */
const isKey = (opcode: Opcode): boolean => opcode === Opcode.SendWithInvalidate || opcode === Opcode.LocalInvalidate;

export function readElements(view: DataView, start: number, count: number, list: ScatterList): void {
  for (let at = start; at < start + count * ElementAt.End; at += ElementAt.End) {
    const length = view.getUint32(at + ElementAt.Length, LITTLE);
    list.add(length, view.getInt32(at + ElementAt.Key, LITTLE)).address.read(view, at + ElementAt.Address, LITTLE);
  }
}

/** Returns where they end. */
function writeElements(view: DataView, start: number, { count, elements }: ScatterList): number {
  for (let index = 0; index < count; index++) {
    const at = start + index * ElementAt.End;
    elements[index].address.write(view, at + ElementAt.Address, LITTLE);
    view.setInt32(at + ElementAt.Length, elements[index].length, LITTLE);
    view.setInt32(at + ElementAt.Key, elements[index].key, LITTLE);
  }
  return start + count * ElementAt.End;
}

/** Returns the entry's length. */
export function writeReceive(view: DataView, at: number, number: number, work: ReceiveWork): number {
  view.setInt32(at + ReceiveAt.Qpn, number, LITTLE);
  view.setInt32(at + ReceiveAt.Count, work.list.count, LITTLE);
  work.id.write(view, at + ReceiveAt.Id, LITTLE);
  return writeElements(view, at + ReceiveAt.End, work.list) - at;
}

/** The fields before the elements. Fields of other opcodes are read too, and are meaningless. */
export function readSendHeader(view: DataView, work: SendWork): void {
  const opcode = view.getInt32(SendAt.Opcode, LITTLE);
  const { remote, binding } = work;
  work.id.read(view, SendAt.Id, LITTLE);
  work.opcode = opcode;
  work.flags = view.getInt32(SendAt.Flags, LITTLE);
  work.immediate = view.getInt32(SendAt.Immediate, isKey(opcode));
  work.remoteQpn = view.getInt32(SendAt.DatagramQpn, LITTLE) & 0xffffff;
  work.remoteQkey = view.getInt32(SendAt.DatagramQkey, LITTLE);
  work.addressHandle = view.getInt32(SendAt.DatagramAddressHandle, LITTLE);
  remote.address.read(view, SendAt.RemoteAddress, LITTLE);
  remote.key = view.getInt32(keyAt(opcode), LITTLE);
  if (opcode === Opcode.FetchAndAdd) {
    work.compare.set(0, 0);
    work.swapOrAdd.read(view, SendAt.AtomicCompareOrAdd, LITTLE);
  } else if (opcode === Opcode.CompareAndSwap) {
    work.compare.read(view, SendAt.AtomicCompareOrAdd, LITTLE);
    work.swapOrAdd.read(view, SendAt.AtomicSwap, LITTLE);
  } else if (opcode === Opcode.BindWindow) {
    binding.length.read(view, SendAt.BindLength, LITTLE);
    binding.windowKey = view.getInt32(SendAt.BindWindowKey, LITTLE);
    binding.newKey = view.getInt32(SendAt.BindNewKey, LITTLE);
    binding.access = view.getInt32(SendAt.BindAccess, LITTLE);
  }
}

function keyAt(opcode: Opcode): SendAt {
  if (isAtomic(opcode)) return SendAt.AtomicKey;
  return opcode === Opcode.BindWindow ? SendAt.BindRegionKey : SendAt.RdmaKey;
}

/** Returns the entry's length. The caller copies inline data to its place. */
export function writeSend(view: DataView, at: number, qpn: number, isDatagram: boolean, work: SendWork): number {
  const isInline = (work.flags & SendFlag.Inline) !== 0;
  view.setInt32(at + SendAt.Qpn, qpn, LITTLE);
  view.setInt32(at + SendAt.Count, isInline ? work.length : work.list.count, LITTLE);
  view.setInt32(at + SendAt.Flags, work.flags, LITTLE);
  view.setInt32(at + SendAt.Opcode, work.opcode, LITTLE);
  work.id.write(view, at + SendAt.Id, LITTLE);
  view.setInt32(at + SendAt.Immediate, work.immediate, isKey(work.opcode));
  if (isDatagram) {
    view.setInt32(at + SendAt.DatagramQpn, work.remoteQpn, LITTLE);
    view.setInt32(at + SendAt.DatagramQkey, work.remoteQkey, LITTLE);
    view.setInt32(at + SendAt.DatagramAddressHandle, work.addressHandle, LITTLE);
  } else {
    writeOperands(view, at, work);
  }
  return isInline ? SendAt.End + work.length : writeElements(view, at + SendAt.End, work.list) - at;
}

function writeOperands(view: DataView, at: number, { opcode, remote, compare, swapOrAdd, binding }: SendWork): void {
  remote.address.write(view, at + SendAt.RemoteAddress, LITTLE);
  view.setInt32(at + keyAt(opcode), remote.key, LITTLE);
  if (isAtomic(opcode)) {
    (opcode === Opcode.FetchAndAdd ? swapOrAdd : compare).write(view, at + SendAt.AtomicCompareOrAdd, LITTLE);
    swapOrAdd.write(view, at + SendAt.AtomicSwap, LITTLE);
  } else if (opcode === Opcode.BindWindow) {
    binding.length.write(view, at + SendAt.BindLength, LITTLE);
    view.setInt32(at + SendAt.BindWindowKey, binding.windowKey, LITTLE);
    view.setInt32(at + SendAt.BindNewKey, binding.newKey, LITTLE);
    view.setInt32(at + SendAt.BindAccess, binding.access, LITTLE);
  }
}

/** The fields that RoCE has no use for are left as they are, which is zero. */
export function writeCompletion(view: DataView, at: number, completion: WorkCompletion): void {
  const { flags } = completion;
  completion.id.write(view, at + CompletionAt.Id, LITTLE);
  view.setInt32(at + CompletionAt.Status, completion.status, LITTLE);
  view.setInt32(at + CompletionAt.Opcode, completion.opcode, LITTLE);
  view.setInt32(at + CompletionAt.Length, completion.length, LITTLE);
  view.setInt32(at + CompletionAt.Immediate, completion.immediate, (flags & CompletionFlag.Invalidated) !== 0);
  view.setInt32(at + CompletionAt.Qpn, completion.qpn, LITTLE);
  view.setInt32(at + CompletionAt.SourceQpn, completion.sourceQpn, LITTLE);
  view.setInt32(at + CompletionAt.Flags, flags, LITTLE);
}

export function readCompletion(view: DataView, at: number, completion: WorkCompletion): void {
  completion.id.read(view, at + CompletionAt.Id, LITTLE);
  completion.status = view.getInt32(at + CompletionAt.Status, LITTLE);
  completion.opcode = view.getInt32(at + CompletionAt.Opcode, LITTLE);
  completion.length = view.getInt32(at + CompletionAt.Length, LITTLE);
  completion.qpn = view.getInt32(at + CompletionAt.Qpn, LITTLE);
  completion.sourceQpn = view.getInt32(at + CompletionAt.SourceQpn, LITTLE);
  completion.flags = view.getInt32(at + CompletionAt.Flags, LITTLE);
  completion.immediate = view.getInt32(
    at + CompletionAt.Immediate,
    (completion.flags & CompletionFlag.Invalidated) !== 0,
  );
}

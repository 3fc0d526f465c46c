/** Ring entries to and from the shared records. The device reads requests and writes completions; a driver, the reverse. */
import { FlushMode, Opcode, SendFlag, Status } from '../../model/codes.js';
import { Flow, isAtomic, operationOf } from '../../model/operations.js';
import { getWord32, type ReceiveWork, type ScatterList, type SendWork, setWord32 } from '../../model/work.js';
import { DataAt, ElementAt, ReceiveAt, type Ring, SendAt } from './layout.js';

const LITTLE = true;

/** Immediate data lies in network order, and a key to invalidate in the host's. */
const isKey = (opcode: Opcode): boolean => opcode === Opcode.SendWithInvalidate || opcode === Opcode.LocalInvalidate;

/** False if there are more than `maxSge` elements. */
function readList(view: DataView, data: number, maxSge: number, list: ScatterList): boolean {
  const count = view.getInt32(data + DataAt.Count, LITTLE);
  if (count < 0 || count > maxSge) return false;
  for (let index = 0, at = data + DataAt.Items; index < count; index++, at += ElementAt.End) {
    const element = list.add(view.getUint32(at + ElementAt.Length, LITTLE), view.getInt32(at + ElementAt.Key, LITTLE));
    element.address.read(view, at + ElementAt.Address, LITTLE);
  }
  return true;
}

function writeList(view: DataView, data: number, list: ScatterList): void {
  view.setInt32(data + DataAt.Length, list.length, LITTLE);
  view.setInt32(data + DataAt.Count, list.count, LITTLE);
  for (let index = 0, at = data + DataAt.Items; index < list.count; index++, at += ElementAt.End) {
    const element = list.elements[index];
    element.address.write(view, at + ElementAt.Address, LITTLE);
    view.setInt32(at + ElementAt.Length, element.length, LITTLE);
    view.setInt32(at + ElementAt.Key, element.key, LITTLE);
  }
}

export function readReceive(view: DataView, at: number, maxSge: number, work: ReceiveWork): void {
  work.id.read(view, at + ReceiveAt.Id, LITTLE);
  work.list.clear();
  work.status = readList(view, at + ReceiveAt.Data, maxSge, work.list) ? Status.Success : Status.LocalQpOperation;
}

export function writeReceive(view: DataView, at: number, work: ReceiveWork): void {
  work.id.write(view, at + ReceiveAt.Id, LITTLE);
  writeList(view, at + ReceiveAt.Data, work.list);
}

/** `itemBytes` is the room that an entry has for elements or inline data. */
export function readSend(ring: Ring, at: number, itemBytes: number, isDatagram: boolean, work: SendWork): void {
  const { view } = ring;
  const opcode = view.getInt32(at + SendAt.Opcode, LITTLE);
  work.id.read(view, at + SendAt.Id, LITTLE);
  work.opcode = opcode;
  work.flags = view.getInt32(at + SendAt.Flags, LITTLE);
  work.immediate = getWord32(view, at + SendAt.Immediate, isKey(opcode));
  work.remote.address.read(view, at + SendAt.RemoteAddress, LITTLE);
  work.remote.key = view.getInt32(at + SendAt.RdmaKey, LITTLE);
  work.status = Status.Success;
  work.list.clear();
  work.length = 0;

  const { flow } = operationOf(opcode);
  if (isDatagram) readDatagram(view, at, work);
  else if (flow !== Flow.Outbound) readOperands(view, at, work);
  if (flow === Flow.Local || opcode === Opcode.Flush) return;

  const data = at + SendAt.Data;
  if (work.flags & SendFlag.Inline) {
    work.length = view.getInt32(data + DataAt.Length, LITTLE);
    work.inlineAddress.setNumber(ring.address + data + DataAt.Items);
    if (work.length < 0 || work.length > itemBytes) work.status = Status.LocalLength;
  } else {
    if (!readList(view, data, (itemBytes / ElementAt.End) | 0, work.list)) work.status = Status.LocalQpOperation;
    work.length = work.list.length;
  }
}

function readDatagram(view: DataView, at: number, work: SendWork): void {
  work.remoteQpn = view.getInt32(at + SendAt.DatagramQpn, LITTLE);
  work.remoteQkey = view.getInt32(at + SendAt.DatagramQkey, LITTLE);
  work.addressHandle = view.getInt32(at + SendAt.DatagramAddressHandle, LITTLE);
}

function readOperands(view: DataView, at: number, work: SendWork): void {
  const { opcode, binding } = work;
  if (isAtomic(opcode)) {
    const isAdd = opcode === Opcode.FetchAndAdd;
    work.remote.key = view.getInt32(at + SendAt.AtomicKey, LITTLE);
    work.swapOrAdd.read(view, at + (isAdd ? SendAt.AtomicCompareOrAdd : SendAt.AtomicSwap), LITTLE);
    if (isAdd) work.compare.set(0, 0);
    else work.compare.read(view, at + SendAt.AtomicCompareOrAdd, LITTLE);
  } else if (opcode === Opcode.AtomicWrite) {
    // Its value always lies in the entry, whatever the flags say.
    work.flags |= SendFlag.Inline;
  } else if (opcode === Opcode.Flush) {
    work.remote.key = view.getInt32(at + SendAt.FlushKey, LITTLE);
    work.length = Math.min(view.getUint32(at + SendAt.Data + DataAt.Length, LITTLE), 0x7fffffff);
    const level = view.getUint8(at + SendAt.FlushLevel) === 0 ? 0 : FlushMode.WholeRegion;
    work.immediate = level | (view.getUint8(at + SendAt.FlushType) & (FlushMode.Global | FlushMode.Persistent));
  } else if (opcode === Opcode.BindWindow) {
    work.remote.key = view.getInt32(at + SendAt.BindRegionKey, LITTLE);
    binding.length.read(view, at + SendAt.BindLength, LITTLE);
    binding.windowKey = view.getInt32(at + SendAt.BindWindowKey, LITTLE);
    binding.newKey = view.getInt32(at + SendAt.BindNewKey, LITTLE);
    binding.access = view.getInt32(at + SendAt.BindAccess, LITTLE);
  }
}

export function writeSend(
  ring: Ring,
  at: number,
  isDatagram: boolean,
  work: SendWork,
  inline: readonly Uint8Array[],
): void {
  const { view } = ring;
  work.id.write(view, at + SendAt.Id, LITTLE);
  view.setInt32(at + SendAt.Opcode, work.opcode, LITTLE);
  view.setInt32(at + SendAt.Flags, work.flags, LITTLE);
  setWord32(view, at + SendAt.Immediate, work.immediate, isKey(work.opcode));
  if (isDatagram) writeDatagram(view, at, work);
  else writeOperands(view, at, work);

  const data = at + SendAt.Data;
  if (work.flags & SendFlag.Inline) {
    view.setInt32(data + DataAt.Length, work.length, LITTLE);
    for (let part = 0, done = 0; done < work.length; done += inline[part++].length) {
      ring.bytes.set(inline[part], data + DataAt.Items + done);
    }
  } else {
    writeList(view, data, work.list);
  }
}

function writeDatagram(view: DataView, at: number, work: SendWork): void {
  view.setInt32(at + SendAt.DatagramQpn, work.remoteQpn, LITTLE);
  view.setInt32(at + SendAt.DatagramQkey, work.remoteQkey, LITTLE);
  view.setInt32(at + SendAt.DatagramAddressHandle, work.addressHandle, LITTLE);
}

function writeOperands(view: DataView, at: number, work: SendWork): void {
  const { opcode, remote, binding } = work;
  remote.address.write(view, at + SendAt.RemoteAddress, LITTLE);
  if (isAtomic(opcode)) {
    (opcode === Opcode.FetchAndAdd ? work.swapOrAdd : work.compare).write(view, at + SendAt.AtomicCompareOrAdd, LITTLE);
    work.swapOrAdd.write(view, at + SendAt.AtomicSwap, LITTLE);
    view.setInt32(at + SendAt.AtomicKey, remote.key, LITTLE);
  } else if (opcode === Opcode.BindWindow) {
    binding.length.write(view, at + SendAt.BindLength, LITTLE);
    view.setInt32(at + SendAt.BindRegionKey, remote.key, LITTLE);
    view.setInt32(at + SendAt.BindWindowKey, binding.windowKey, LITTLE);
    view.setInt32(at + SendAt.BindNewKey, binding.newKey, LITTLE);
    view.setInt32(at + SendAt.BindAccess, binding.access, LITTLE);
  } else {
    view.setInt32(at + SendAt.RdmaKey, remote.key, LITTLE);
  }
}

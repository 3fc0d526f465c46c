/** Work requests, as the driver writes them into GDMA queues and as the device reads them. */
import { Opcode, SendFlag } from '../../model/codes.js';
import { LIMITS } from '../../model/limits.js';
import type { ScatterList, SendWork } from '../../model/work.js';
import { PSN_MASK, type Psn } from '../../wire/psn.js';
import {
  Control,
  ElementAt,
  EMPTY_LIST_ADDRESS,
  Header,
  Oob,
  type Queue,
  ReceiveAt,
  receiveBytes,
  SendAt,
  SendType,
  sendBytes,
} from './layout.js';

export const SEND_TYPES: (SendType | undefined)[] = [];
const OPCODES: (Opcode | undefined)[] = [];
for (const [opcode, type] of [
  [Opcode.Send, SendType.Send],
  [Opcode.SendWithImmediate, SendType.SendWithImmediate],
  [Opcode.Write, SendType.Write],
  [Opcode.WriteWithImmediate, SendType.WriteWithImmediate],
  [Opcode.Read, SendType.Read],
] as const) {
  SEND_TYPES[opcode] = type;
  OPCODES[type] = opcode;
}

/** The numbers that the driver gives a request. */
export class Numbering {
  psn: Psn = 0;
  ssn = 1;
  mtu = 0;
}

const isRdma = (opcode: Opcode): boolean => opcode !== Opcode.Send && opcode !== Opcode.SendWithImmediate;

/** A read's elements go to the requester's receive queue instead. */
const elementsOf = ({ opcode, list }: SendWork): number => (opcode === Opcode.Read ? 0 : list.count);

export const bytesOfSend = (work: SendWork): number =>
  sendBytes(elementsOf(work), work.opcode === Opcode.WriteWithImmediate);

function zero({ view, mask }: Queue, position: number, length: number): void {
  for (let done = 0; done < length; done += 4) view.setInt32((position + done) & mask, 0);
}

function writeElements({ view, mask }: Queue, position: number, list: ScatterList, count: number): void {
  if (count === 0) view.setInt32((position + ElementAt.Address) & mask, EMPTY_LIST_ADDRESS, true);
  for (let index = 0; index < count; index++) {
    const at = (position + index * ElementAt.End) & mask;
    const element = list.elements[index];
    element.address.write(view, at + ElementAt.Address, true);
    view.setInt32(at + ElementAt.Key, element.key, true);
    view.setInt32(at + ElementAt.Length, element.length, true);
  }
}

function readElements({ view, mask }: Queue, position: number, count: number, into: ScatterList): void {
  into.clear();
  for (let index = 0; index < count; index++) {
    const at = (position + index * ElementAt.End) & mask;
    const length = view.getUint32(at + ElementAt.Length, true);
    if (length > 0) into.add(length, view.getInt32(at + ElementAt.Key, true)).address.read(view, at, true);
  }
}

function controlOf({ opcode, flags }: SendWork, psn: Psn): number {
  return (
    (SEND_TYPES[opcode] as SendType) |
    (flags & SendFlag.Fence ? Control.Fence : 0) |
    (flags & SendFlag.Signaled ? Control.Signaled : 0) |
    (flags & SendFlag.Solicited ? Control.Solicited : 0) |
    (psn << Control.PsnShift)
  );
}

const flagsOf = (control: number): number =>
  (control & Control.Fence ? SendFlag.Fence : 0) |
  (control & Control.Signaled ? SendFlag.Signaled : 0) |
  (control & Control.Solicited ? SendFlag.Solicited : 0);

export function writeSend(queue: Queue, position: number, work: SendWork, { psn, ssn, mtu }: Numbering): void {
  const { view, mask } = queue;
  const { opcode, remote } = work;
  const at = position & mask;
  const bytes = bytesOfSend(work);
  const extra = opcode === Opcode.WriteWithImmediate ? 1 : 0;
  const places = (bytes - SendAt.Elements) / ElementAt.End - extra;
  const check = opcode === Opcode.Write || opcode === Opcode.Read ? 0 : Header.CheckSequence;
  const oob = extra ? Oob.ExtraLarge : Oob.Large;
  zero(queue, position, bytes);
  view.setInt32(at, places - Math.max(1, elementsOf(work)), true);
  view.setInt32(at + Header.At, places | (oob << Header.OobShift) | (mtu << Header.MtuShift) | check, true);
  view.setInt32(at + SendAt.Control, controlOf(work, psn), true);
  view.setInt32(at + SendAt.Ssn, ssn, true);
  if (opcode === Opcode.SendWithImmediate) view.setInt32(at + SendAt.Immediate, work.immediate, true);
  if (extra) view.setInt32((at + SendAt.Elements) & mask, work.immediate, true);
  if (isRdma(opcode)) {
    view.setInt32(at + SendAt.AddressHigh, remote.address.high, true);
    view.setInt32(at + SendAt.AddressLow, remote.address.low, true);
    view.setInt32(at + SendAt.Key, remote.key, true);
    view.setInt32(at + SendAt.Length, work.list.length, true);
  }
  writeElements(queue, at + SendAt.Elements + extra * ElementAt.End, work.list, elementsOf(work));
}

/** Returns the entry's size, or 0 if it is malformed or larger than `posted`. A read's list is left empty. */
export function readSend(queue: Queue, position: number, posted: number, into: SendWork, numbers: Numbering): number {
  const { view, mask } = queue;
  const at = position & mask;
  const header = view.getInt32(at + Header.At, true);
  const control = view.getInt32(at + SendAt.Control, true);
  const opcode = OPCODES[control & Control.TypeMask];
  const extra = opcode === Opcode.WriteWithImmediate ? 1 : 0;
  const count = (header & Header.CountMask) - (view.getUint8(at) & Header.PaddingMask);
  const bytes = SendAt.Elements + ElementAt.End * ((header & Header.CountMask) + extra);
  if (opcode === undefined || oobOf(header) !== (extra ? Oob.ExtraLarge : Oob.Large)) return 0;
  if (!isListSize(count) || bytes !== sendBytes(count, extra === 1) || bytes > posted) return 0;

  numbers.psn = control >>> Control.PsnShift;
  numbers.ssn = view.getInt32(at + SendAt.Ssn, true) & PSN_MASK;
  numbers.mtu = (header >> Header.MtuShift) & Header.MtuMask;
  into.opcode = opcode;
  into.flags = flagsOf(control);
  into.immediate = view.getInt32(extra ? (at + SendAt.Elements) & mask : at + SendAt.Immediate, true);
  into.remote.address.set(view.getInt32(at + SendAt.AddressHigh, true), view.getInt32(at + SendAt.AddressLow, true));
  into.remote.key = view.getInt32(at + SendAt.Key, true);
  readElements(queue, at + SendAt.Elements + extra * ElementAt.End, count, into.list);
  const stated = Math.min(view.getUint32(at + SendAt.Length, true), LIMITS.maxMessageSize + 1);
  into.length = isRdma(opcode) ? stated : into.list.length;
  return bytes;
}

/** With `readPsn`, the entry takes the data of that read. */
export function writeReceive(queue: Queue, position: number, list: ScatterList, readPsn = -1): void {
  const at = position & queue.mask;
  const check = readPsn < 0 ? 0 : Header.CheckSequence;
  zero(queue, position, receiveBytes(list.count));
  queue.view.setInt32(at + Header.At, Math.max(1, list.count) | (Oob.Small << Header.OobShift) | check, true);
  queue.view.setInt32(at + ReceiveAt.Psn, Math.max(0, readPsn), true);
  writeElements(queue, at + ReceiveAt.Elements, list, list.count);
}

/** Returns the entry's size, or 0 if it is malformed or larger than `posted`. */
export function readReceive(queue: Queue, position: number, posted: number, into: ScatterList): number {
  const header = queue.view.getInt32((position & queue.mask) + Header.At, true);
  const count = header & Header.CountMask;
  if (oobOf(header) !== Oob.Small || !isListSize(count) || receiveBytes(count) > posted) return 0;
  readElements(queue, position + ReceiveAt.Elements, count, into);
  return receiveBytes(count);
}

export const readPsnAt = ({ view, mask }: Queue, position: number): Psn =>
  view.getInt32((position & mask) + ReceiveAt.Psn, true) & PSN_MASK;

const oobOf = (header: number): Oob => (header >> Header.OobShift) & Header.OobMask;

const isListSize = (count: number): boolean => count >= 1 && count <= LIMITS.maxSge;

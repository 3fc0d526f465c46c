import type { TransportName } from '../../model/attributes.js';
import { Opcode, SendFlag, Status } from '../../model/codes.js';
import { flowInfoOf, usableHopLimit } from '../../model/marking.js';
import { Flow, isAtomic, operationOf } from '../../model/operations.js';
import type { RingDump } from '../../model/ring-dump.js';
import { hex } from '../../model/text.js';
import type { SendWork } from '../../model/work.js';
import type { Nic } from '../../nic/nic.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { SendSource } from '../../nic/seam.js';
import { alignUp } from '../../os/struct.js';
import { INLINE_FILL } from '../../transport/causes.js';
import { Destinations } from './destinations.js';
import { dumpSends } from './dump.js';
import { checksumsWanted } from './ethernet.js';
import { readKeyChange } from './key-entries.js';
import {
  AddressAt,
  AtomicAt,
  COUNTER_MASK,
  ControlAt,
  ControlFlag,
  CopyAt,
  DataAt,
  EthernetAt,
  EXTENDED_ADDRESS,
  INLINE_DATA,
  LARGEST_COPY,
  MMO_COPY,
  NUMBER_MASK,
  PsvAt,
  RemoteAt,
  SEGMENT_BYTES,
  SendOpcode,
  XrcAt,
} from './layout.js';
import type { SendRing } from './send-ring.js';
import { checkPsv } from './signatures/psv.js';
import type { TagReport } from './tags/layout.js';
import type { TagList } from './tags/list.js';
import { readListOperation } from './tags/list-entries.js';

const OPCODES: (Opcode | undefined)[] = [];
OPCODES[SendOpcode.Nop] = Opcode.Nop;
OPCODES[SendOpcode.SendWithInvalidate] = Opcode.SendWithInvalidate;
OPCODES[SendOpcode.Write] = Opcode.Write;
OPCODES[SendOpcode.WriteWithImmediate] = Opcode.WriteWithImmediate;
OPCODES[SendOpcode.Send] = Opcode.Send;
OPCODES[SendOpcode.SendWithImmediate] = Opcode.SendWithImmediate;
OPCODES[SendOpcode.Read] = Opcode.Read;
OPCODES[SendOpcode.CompareAndSwap] = Opcode.CompareAndSwap;
OPCODES[SendOpcode.FetchAndAdd] = Opcode.FetchAndAdd;

const hasRemoteSegment = (opcode: Opcode): boolean =>
  opcode === Opcode.Write || opcode === Opcode.WriteWithImmediate || operationOf(opcode).flow === Flow.Answered;

/** A segment's reader returns where the next segment starts, or this if its own is truncated or wrong. */
const MALFORMED = -1;

function refuse(work: SendWork, cause: string): number {
  work.status = Status.LocalQpOperation;
  work.cause = cause;
  return MALFORMED;
}

const flagsOf = (control: number): number =>
  (control & ControlFlag.Signaled ? SendFlag.Signaled : 0) |
  (control & ControlFlag.Solicited ? SendFlag.Solicited : 0) |
  (control & ControlFlag.Fence ? SendFlag.Fence : 0);

/** Turns send entries into requests. An id is the entry's opcode above the user index, and then its counter. */
export class SendEntries implements SendSource {
  /** Present if its queue pair has a shared receive queue that matches tags. */
  tags: { readonly list: TagList; report(report: TagReport): void } | undefined = undefined;
  private readonly destinations: Destinations;

  constructor(
    private readonly nic: Nic,
    private readonly pd: ProtectionDomain,
    readonly ring: SendRing,
    private readonly kind: TransportName,
    private readonly userIndex: number,
  ) {
    this.destinations = new Destinations(nic.port);
  }

  fetch(into: SendWork): boolean {
    const { ring } = this;
    const counter = ring.fetched;
    const at = ring.next();
    if (at < 0) return false;
    const { view } = ring.mirror;
    const code = view.getUint8(at + ControlAt.Opcode);
    into.id.set((code << 24) | this.userIndex, counter);
    into.opcode = OPCODES[code] ?? Opcode.Nop;
    into.flags = flagsOf(view.getUint8(at + ControlAt.Flags));
    into.immediate = view.getInt32(at + ControlAt.Immediate);
    into.stream = view.getUint16(at + ControlAt.Stream);
    into.list.clear();
    into.status = Status.Success;
    const segments = view.getUint8(at + ControlAt.Segments);
    if (ring.entryEnd > at) this.readSegments(code, at + ControlAt.End, into);
    else refuse(into, `the entry claims ${segments} segments, which is not what was posted`);
    into.length = into.list.length;
    return true;
  }

  retire(): void {
    this.ring.retire();
  }

  /** The driver learns of free blocks from completions alone. */
  publish(): void {
    this.ring.onProgress?.();
  }

  reread(includesLast: boolean): void {
    this.ring.reread(includesLast);
  }

  clear(): void {
    this.ring.clear();
  }

  dump(): RingDump {
    return dumpSends(this.ring.place, this.ring.retired & COUNTER_MASK);
  }

  /** Reads the segments that the transport puts first. */
  private readTransport(at: number, into: SendWork): number {
    if (this.kind === 'ud' || this.kind === 'dc_initiator') return this.readAddress(at, into);
    if (this.kind === 'raw') return this.readEthernet(at, into);
    if (this.kind !== 'xrc_initiator') return at;
    if (at + XrcAt.End > this.ring.entryEnd) return refuse(into, 'the entry ends before its XRC segment');
    into.remoteSrq = this.ring.mirror.view.getInt32(at + XrcAt.SrqNumber) & NUMBER_MASK;
    return at + XrcAt.End;
  }

  /** Adds `length` bytes of the entry itself to the request's list. */
  private addInline(at: number, length: number, into: SendWork): void {
    const element = into.list.add(length, 0);
    element.isInline = true;
    element.address.setNumber(this.ring.mirror.address + at);
  }

  private readSegments(code: SendOpcode, start: number, into: SendWork): void {
    if (into.opcode === Opcode.Nop) {
      const refusal = this.readLocal(code, start, into);
      if (refusal) refuse(into, refusal);
      return;
    }
    let at = this.readTransport(start, into);
    if (at !== MALFORMED && hasRemoteSegment(into.opcode)) at = this.readRemote(at, into);
    if (at !== MALFORMED) this.readData(at, into);
  }

  /** An entry that sends nothing. Returns what is wrong with it, if anything is. */
  private readLocal(code: SendOpcode, at: number, into: SendWork): string | undefined {
    const { nic, pd, tags } = this;
    const { mirror, entryEnd } = this.ring;
    const { view } = mirror;
    if (code === SendOpcode.Umr) return readKeyChange(nic, pd, view, at, entryEnd, into);
    if (code === SendOpcode.Mmo) return this.readCopy(at, into);
    if (code === SendOpcode.SetPsv) {
      if (at + PsvAt.End > entryEnd) return 'the entry ends before its PSV segment does';
      return checkPsv(pd, view.getInt32(at + PsvAt.Number));
    }
    if (code !== SendOpcode.TagList)
      return code === SendOpcode.Nop ? undefined : `the device has no opcode ${hex(code)}`;
    if (!tags) return 'a list operation needs a queue pair whose shared receive queue matches tags';
    const effect = readListOperation(tags.list, view, at, entryEnd, tags.report);
    if (typeof effect === 'string') return effect;
    into.effect = effect;
    return undefined;
  }

  private readCopy(at: number, into: SendWork): string | undefined {
    const { view } = this.ring.mirror;
    const [from, to] = [at + CopyAt.From, at + CopyAt.To];
    if (view.getUint8(at - ControlAt.End + ControlAt.Modifier) !== MMO_COPY) return 'the device has no MMO but copying';
    if (at + CopyAt.End > this.ring.entryEnd) return 'the entry ends before its two data segments do';
    const length = view.getUint32(from + DataAt.Length);
    if (length === 0 || length > LARGEST_COPY || length > view.getUint32(to + DataAt.Length))
      return `a copy has from 1 to ${LARGEST_COPY} bytes, and no more than its target`;
    into.opcode = Opcode.Copy;
    into.list.add(length, view.getInt32(from + DataAt.Key)).address.read(view, from + DataAt.Address, false);
    into.remote.key = view.getInt32(to + DataAt.Key);
    into.remote.address.read(view, to + DataAt.Address, false);
    return undefined;
  }

  private readAddress(at: number, into: SendWork): number {
    const { view } = this.ring.mirror;
    if (at + AddressAt.End > this.ring.entryEnd) return refuse(into, 'the entry ends before its address vector does');
    const qpn = view.getInt32(at + AddressAt.Qpn);
    into.remoteQpn = qpn & NUMBER_MASK;
    into.remoteQkey = view.getInt32(at + AddressAt.Key);
    into.accessKey.read(view, at + AddressAt.Key, false);
    into.destination = qpn & EXTENDED_ADDRESS ? this.destinations.find(this.ring.mirror, at) : undefined;
    into.marking.flowInfo = flowInfoOf(view.getUint8(at + AddressAt.TrafficClass), view.getInt32(at + AddressAt.Route));
    into.marking.hopLimit = usableHopLimit(
      view.getUint8(at + AddressAt.HopLimit),
      into.destination?.isMulticast === true,
    );
    return into.destination
      ? at + AddressAt.End
      : refuse(into, 'the address vector has no GID that the port can reach');
  }

  private readEthernet(at: number, into: SendWork): number {
    const { view } = this.ring.mirror;
    const headerLength = view.getUint16(at + EthernetAt.HeaderLength);
    const end = at + alignUp(EthernetAt.Header + headerLength, SEGMENT_BYTES);
    if (end > this.ring.entryEnd) return refuse(into, 'the entry ends before its Ethernet segment does');
    into.flags |= checksumsWanted(view, at);
    if (headerLength > 0) this.addInline(at + EthernetAt.Header, headerLength, into);
    return end;
  }

  private readRemote(at: number, into: SendWork): number {
    const { view } = this.ring.mirror;
    const operands = at + RemoteAt.End;
    const end = isAtomic(into.opcode) ? operands + AtomicAt.End : operands;
    if (end > this.ring.entryEnd) return refuse(into, 'the entry ends before its remote address or its operands');
    into.remote.address.read(view, at + RemoteAt.Address, false);
    into.remote.key = view.getInt32(at + RemoteAt.Key);
    if (end === operands) return end;
    into.swapOrAdd.read(view, operands + AtomicAt.SwapOrAdd, false);
    into.compare.read(view, operands + AtomicAt.Compare, false);
    return end;
  }

  private readData(start: number, into: SendWork): number {
    const { mirror, entryEnd } = this.ring;
    const { view } = mirror;
    let at = start;
    while (at < entryEnd) {
      const length = view.getInt32(at + DataAt.Length);
      if (length & INLINE_DATA) {
        if (operationOf(into.opcode).flow === Flow.Answered) return refuse(into, INLINE_FILL);
        this.addInline(at + DataAt.Inline, length & ~INLINE_DATA, into);
        at += alignUp(DataAt.Inline + (length & ~INLINE_DATA), SEGMENT_BYTES);
      } else {
        into.list.add(length, view.getInt32(at + DataAt.Key)).address.read(view, at + DataAt.Address, false);
        at += DataAt.End;
      }
    }
    return at === entryEnd ? at : refuse(into, 'the inline data runs past the end of the entry');
  }
}

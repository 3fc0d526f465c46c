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
  DataAt,
  EthernetAt,
  EXTENDED_ADDRESS,
  INLINE_DATA,
  NUMBER_MASK,
  RemoteAt,
  SEGMENT_BYTES,
  SendOpcode,
  XrcAt,
} from './layout.js';
import type { SendRing } from './send-ring.js';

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
    const { mirror, entryEnd } = this.ring;
    if (code === SendOpcode.Umr) {
      const key = this.nic.keys.findByIndex(into.immediate);
      if (!readKeyChange(key?.pd === this.pd ? key : undefined, mirror.view, start, entryEnd, into)) {
        refuse(into, 'the UMR entry is cut short, or its layout is not inline');
      }
    } else if (into.opcode !== Opcode.Nop) {
      let at = this.readTransport(start, into);
      if (at !== MALFORMED && hasRemoteSegment(into.opcode)) at = this.readRemote(at, into);
      if (at !== MALFORMED) this.readData(at, into);
    } else if (code !== SendOpcode.Nop) {
      refuse(into, `the device has no opcode ${hex(code)}`);
    }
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
        if (operationOf(into.opcode).flow === Flow.Answered)
          return refuse(into, 'only data that goes out can be inline');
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

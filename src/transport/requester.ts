import { Access, Opcode, SendFlag, Status } from '../model/codes.js';
import { Pool } from '../model/collections.js';
import { LIMITS } from '../model/limits.js';
import { ATOMIC_BYTES, Flow, isAllowedOn, isAtomic, operationOf } from '../model/operations.js';
import { SendWork } from '../model/work.js';
import { kindAt, MESSAGE_KINDS, type MessageKinds, PacketKind, Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import { type Psn, packetCount, psnAdd, psnDistance } from '../wire/psn.js';
import { INLINE_FILL, MALFORMED_ENTRY, MEMORY_GONE, TOO_LONG, wrongType } from './causes.js';
import type { DmaClient, Keys, NumberedWork, RequesterPort, SignatureError } from './port.js';

export class Request extends SendWork implements NumberedWork {
  next: Request | undefined = undefined;
  flow = Flow.Outbound;
  started = false;
  firstPsn = 0;
  /** 0 until it starts, and for one that sends nothing. */
  packets = 0;
  /** Just past its last packet, once it has started. */
  endPsn: Psn = 0;

  fail(status: Status, cause: string): void {
    this.status = status;
    this.cause = cause;
  }
}

/** Clears the fields that only some adapters set. */
export function prepareToFetch(work: SendWork): void {
  work.destination = undefined;
  work.mapping = undefined;
  work.effect = undefined;
  work.hasRoomToSpare = false;
  work.cause = MALFORMED_ENTRY;
}

const requests = new Pool(() => new Request());

const KINDS: MessageKinds[] = [];
KINDS[Opcode.Write] = MESSAGE_KINDS[PacketKind.WriteOnly];
KINDS[Opcode.WriteWithImmediate] = MESSAGE_KINDS[PacketKind.WriteOnlyWithImmediate];
KINDS[Opcode.Send] = MESSAGE_KINDS[PacketKind.SendOnly];
KINDS[Opcode.SendWithImmediate] = MESSAGE_KINDS[PacketKind.SendOnlyWithImmediate];
KINDS[Opcode.SendWithInvalidate] = MESSAGE_KINDS[PacketKind.SendOnlyWithInvalidate];

/** What every transport does with its send queue: fetch, check, cut into packets, and complete in order. */
export abstract class Requester implements DmaClient {
  /** The PSN of the next packet to go out. */
  nextPsn: Psn = 0;
  /** The requests that have not completed are a list from here. */
  protected oldest: Request | undefined = undefined;
  private newest: Request | undefined = undefined;
  /** The request that `nextPsn` belongs to, unless all are sent. */
  protected current: Request | undefined = undefined;

  constructor(protected readonly port: RequesterPort) {}

  /** Sends up to `budget` packets, and returns how many it sent. */
  abstract transmit(budget: number): number;

  start(psn: Psn): void {
    this.nextPsn = psn;
  }

  /** Whether nothing is under way, as the drained state requires. */
  get isIdle(): boolean {
    return this.oldest === undefined || !this.oldest.started;
  }

  /** Completes everything that is posted, as flushed. */
  flush(): void {
    while (this.oldest !== undefined || this.fetch() !== undefined) this.retire(Status.Flushed);
  }

  /** Forgets the request that it holds, if that is its only one. */
  dropHeld(): void {
    if (this.isHolding && this.current === this.oldest) this.unlinkOldest();
  }

  /** Forgets everything that is under way, without completions. */
  reset(): void {
    while (this.oldest !== undefined) this.unlinkOldest();
  }

  /** Whether it has read a request that has not started. It reads no further ahead than that one. */
  get isHolding(): boolean {
    return this.current?.started === false;
  }

  onSignatureError(error: SignatureError): void {
    this.port.reportSignatureError(true, error);
  }

  onMemoryFault(psn: Psn): void {
    for (let request = this.oldest; request !== undefined; request = request.next) {
      const index = psnDistance(request.firstPsn, psn);
      if (index < 0 || index >= request.packets) continue;
      request.fail(Status.LocalProtection, MEMORY_GONE);
      this.port.wake();
      return;
    }
    this.port.setCause(MEMORY_GONE);
    if (this.port.failCompletion(true, psn)) this.port.failSends();
    else this.port.fail('qp_fatal');
  }

  /** The request that has a packet to send now. Requests that send nothing, or fail, are dealt with on the way. */
  protected nextToSend(): Request | undefined {
    for (;;) {
      if (this.oldest?.started && this.oldest.status !== Status.Success) return this.failOldest();
      const request = this.current ?? this.fetch();
      if (request === undefined) return undefined;
      if (!request.started) {
        if (this.port.attributes.state === 'sqd' || this.mustWait(request)) return undefined;
        this.begin(request);
      }
      if (request.status !== Status.Success) {
        if (request !== this.oldest) return undefined;
      } else if (request.flow === Flow.Local) {
        const endsTurn = request.opcode === Opcode.Copy;
        this.retire(Status.Success);
        if (endsTurn) return void this.port.wake();
      } else {
        return request;
      }
    }
  }

  /** A change of keys waits for all before it, so that no retransmission can meet the changed key. */
  protected mustWait(request: Request): boolean {
    const isFenced = (request.flags & SendFlag.Fence) !== 0 && this.port.drainsOnSignatureError;
    return (request.flow === Flow.Local || isFenced) && request !== this.oldest;
  }

  protected begin(request: Request): void {
    request.started = true;
    request.firstPsn = this.nextPsn;
    // The usual request is one packet, whose keys are checked as it is drafted.
    const isOnePacket = request.flow === Flow.Outbound && request.length <= this.port.attributes.mtu;
    if (isOnePacket && request.status === Status.Success && isAllowedOn(this.port.requestsOf, request.opcode))
      request.packets = 1;
    else this.beginAny(request);
    request.endPsn = psnAdd(request.firstPsn, request.packets);
  }

  private beginAny(request: Request): void {
    if (request.status === Status.Success) this.check(request);
    if (request.status !== Status.Success) return;
    if (request.flow === Flow.Local) this.executeLocally(request);
    else request.packets = this.packetsOf(request);
  }

  private executeLocally(request: Request): void {
    const { port } = this;
    if (request.opcode === Opcode.Nop) {
      const cause = request.effect?.();
      if (cause) request.fail(Status.LocalQpOperation, cause);
    } else if (request.opcode === Opcode.Copy) {
      const cause = port.copyLocally(request, this);
      if (cause) request.fail(Status.LocalProtection, cause);
    } else if (!changeKeys(port.keys, request)) {
      request.fail(Status.WindowBind, port.keys.refusal);
    }
  }

  protected draft(request: Request, kind: PacketKind): Packet {
    const packet = this.port.draft(this.port.service | kind, this.nextPsn);
    packet.immediate = request.immediate;
    packet.remoteSrq = request.remoteSrq;
    return packet;
  }

  /** Drafts the next packets of a send or write, `most` or fewer, as one. If its memory has gone, the request fails instead. */
  protected draftData(request: Request, most: number): Packet | undefined {
    const { mtu } = this.port.attributes;
    const index = psnDistance(request.firstPsn, this.nextPsn);
    const isLast = request.packets - index <= most;
    const packet = this.draft(request, kindAt(KINDS[request.opcode], index === 0, isLast));
    const offset = index * mtu;
    packet.count = isLast ? request.packets - index : most;
    packet.mtu = mtu;
    if (packet.traits & Trait.Reth) {
      packet.remote.setPast(request.remote, 0);
      packet.remoteLength = request.length;
    }
    packet.solicited = isLast && (request.flags & SendFlag.Solicited) !== 0 && request.opcode !== Opcode.Write;
    return this.attachPayload(packet, request, offset, isLast ? request.length - offset : most * mtu);
  }

  protected attachPayload(packet: Packet, request: Request, offset: number, length: number): Packet | undefined {
    packet.payloadLength = length;
    if (request.flags & SendFlag.Inline) {
      packet.payload.setPast(request.inlineAddress, offset, length);
    } else if (!this.port.keys.findLocal(request.list, offset, length, Access.LocalRead, packet.payload)) {
      request.fail(Status.LocalProtection, this.port.keys.refusal);
      return undefined;
    }
    return packet;
  }

  /** Sends the drafted packet, which uses up `psns` sequence numbers of the current request. */
  protected sendDraft(request: Request, psns: number): void {
    this.port.send(this);
    this.nextPsn = psnAdd(this.nextPsn, psns);
    if (this.nextPsn === request.endPsn) this.current = request.next;
  }

  protected retire(status: Status): void {
    this.port.completeSend(this.oldest as Request, status);
    this.unlinkOldest();
    if (this.port.attributes.state === 'sqd' && status === Status.Success && this.isIdle) this.port.onDrained();
  }

  /** Completes the oldest request with the error that it has met. */
  protected failOldest(): undefined {
    this.retire((this.oldest as Request).status);
    this.port.failSends();
    return undefined;
  }

  private fetch(): Request | undefined {
    const request = requests.take();
    prepareToFetch(request);
    if (!this.port.fetchSend(request)) {
      requests.give(request);
      return undefined;
    }
    request.flow = operationOf(request.opcode).flow;
    request.started = false;
    request.packets = 0;
    if (this.newest === undefined) this.oldest = request;
    else this.newest.next = request;
    this.newest = request;
    this.current = request;
    return request;
  }

  private unlinkOldest(): void {
    const request = this.oldest as Request;
    this.oldest = request.next;
    if (request === this.current) this.current = request.next;
    if (request === this.newest) this.newest = undefined;
    requests.give(request);
  }

  /** Where a message is segmented: into packets of the path MTU, which `draftData` drafts in bursts. */
  protected packetsOf(request: Request): number {
    const isOnePacket = request.flow === Flow.Answered && request.opcode !== Opcode.Read;
    return isOnePacket ? 1 : packetCount(request.length, this.port.attributes.mtu);
  }

  /** Finds what is wrong with a request before any of it reaches the peer. A list to fill is checked by its response. */
  private check(request: Request): void {
    const { type, requestsOf, keys } = this.port;
    const { opcode, length } = request;
    const fillsList = opcode === Opcode.Read || isAtomic(opcode);
    if (!isAllowedOn(requestsOf, opcode)) {
      request.fail(Status.LocalQpOperation, wrongType(type));
    } else if (request.flow === Flow.Local || opcode === Opcode.Flush) {
      return;
    } else if (length > LIMITS.maxMessageSize) {
      request.fail(Status.LocalLength, TOO_LONG);
    } else if (isAtomic(opcode) ? length < ATOMIC_BYTES : opcode === Opcode.AtomicWrite && length !== ATOMIC_BYTES) {
      request.fail(Status.LocalLength, `it has ${length} bytes, and an atomic needs ${ATOMIC_BYTES}`);
    } else if (request.flags & SendFlag.Inline) {
      if (fillsList) request.fail(Status.LocalQpOperation, INLINE_FILL);
    } else if (!fillsList && !keys.findLocal(request.list, 0, length, Access.LocalRead, undefined)) {
      request.fail(Status.LocalProtection, keys.refusal);
    }
  }
}

function changeKeys(keys: Keys, request: Request): boolean {
  if (request.opcode === Opcode.BindWindow) return keys.bindWindow(request);
  if (request.opcode === Opcode.MapRegion) return keys.mapRegion(request.mapping);
  return keys.invalidate(request.immediate, false);
}

import { Access, CompletionFlag, CompletionOpcode, Status } from '../model/codes.js';
import { Counter } from '../model/counters.js';
import { Extents } from '../model/extents.js';
import { LIMITS } from '../model/limits.js';
import { KeyedAddress, ReceiveWork } from '../model/work.js';
import { Service, Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import { type Psn, psnAdd, psnDistance } from '../wire/psn.js';
import {
  MALFORMED_ENTRY,
  MEMORY_GONE,
  NO_RECEIVE,
  notAllowed,
  OUT_OF_PLACE,
  receiveTooShort,
  TOO_LONG,
  wrongPayload,
} from './causes.js';
import type { DmaClient, PendingCompletion, ResponderPort, SignatureError } from './port.js';

/** How a request fared. Each transport has its own way to tell the peer. */
export const enum Verdict {
  Done,
  NoReceive,
  InvalidRequest,
  AccessViolation,
  ReceiveTooShort,
  ReceiveUnusable,
  /** Only of a burst, which then comes again. */
  NotTaken,
}

const target = new Extents();

/** What every transport does with arriving sends and writes: put them together in memory, and complete receives. */
export abstract class Responder implements DmaClient {
  expectedPsn: Psn = 0;
  /** `Trait.Send` or `Trait.Write` in the middle of such a message, and 0 between messages. */
  protected message = 0;
  protected holdsReceive = false;
  /** Goes with the last verdict that was not `Done`. */
  protected cause = '';
  protected readonly receive = new ReceiveWork();
  private firstPsn: Psn = 0;
  private placed = 0;
  private readonly writeStart = new KeyedAddress();
  private writeLength = 0;

  constructor(protected readonly port: ResponderPort) {}

  abstract onRequest(packet: Packet): void;

  abstract onMemoryFault(psn: Psn): void;

  onSignatureError(error: SignatureError): void {
    this.port.reportSignatureError(false, error);
  }

  /** Takes a burst if nothing is amiss with it. If not, it must be offered packet by packet, which tells what is. */
  takeBurst(burst: Packet): boolean {
    const isTaken = burst.psn === this.expectedPsn && this.place(burst) === Verdict.Done;
    if (isTaken) this.expectedPsn = psnAdd(burst.psn, burst.count);
    return isTaken;
  }

  /** Sends up to `budget` responses, and returns how many it sent. */
  transmit(_budget: number): number {
    return 0;
  }

  /** Makes ready to send an acknowledgement that it had put off. False if there is none. */
  sendDelayedAck(): boolean {
    return false;
  }

  start(psn: Psn): void {
    this.expectedPsn = psn;
  }

  /** Completes the receive that it holds, and with `wholeQueue` all that are posted, as flushed. */
  flush(wholeQueue: boolean): void {
    while (this.holdsReceive || (wholeQueue && this.takeReceive())) this.failReceive(Status.Flushed);
    this.reset();
  }

  /** Forgets everything that is under way, without completions. */
  reset(): void {
    this.message = 0;
    this.holdsReceive = false;
  }

  /** Takes the next packet of a send or write. Unless that is done, it can be offered again. */
  protected place(packet: Packet): Verdict {
    const { traits, payloadLength, count } = packet;
    const { mtu } = this.port.attributes;
    const message = traits & (Trait.Send | Trait.Write);
    if (this.message !== (traits & Trait.First ? 0 : message)) return this.invalid(OUT_OF_PLACE);
    if (traits & Trait.Last ? payloadLength > count * mtu : payloadLength !== count * mtu)
      return this.invalid(wrongPayload(packet, mtu));
    if (message === Trait.Write && !(this.port.attributes.access & Access.RemoteWrite))
      return this.invalid(notAllowed(Access.RemoteWrite));
    const needsReceive = (traits & (Trait.Send | Trait.Immediate)) !== 0;
    if (traits & Trait.First) this.beginMessage(packet.psn);
    if (needsReceive && count > 1 && !this.hasReceiveFor(packet)) return Verdict.NotTaken;
    if (needsReceive && !this.obtainReceive()) return this.withCause(Verdict.NoReceive, NO_RECEIVE);
    if (needsReceive && this.receive.status !== Status.Success)
      return this.withCause(Verdict.ReceiveUnusable, MALFORMED_ENTRY);

    const verdict = message === Trait.Send ? this.findInReceive(payloadLength) : this.findInWrite(packet);
    if (verdict !== Verdict.Done) return verdict;
    if (traits & Trait.Invalidate && !this.port.keys.invalidate(packet.immediate, true)) return this.denied();
    if (!this.copyIn(packet, packet.psn)) return Verdict.NotTaken;
    this.message = traits & Trait.Last ? 0 : message;
    if (traits & Trait.Last && message === Trait.Write) this.port.counters[Counter.ReceivedWrites]++;
    if (needsReceive && traits & Trait.Last) this.completeReceive(packet, psnAdd(packet.psn, count - 1));
    return Verdict.Done;
  }

  protected withCause(verdict: Verdict, cause: string): Verdict {
    this.cause = cause;
    return verdict;
  }

  protected invalid(cause: string): Verdict {
    return this.withCause(Verdict.InvalidRequest, cause);
  }

  /** The rules of keys have just refused. */
  protected denied(): Verdict {
    return this.withCause(Verdict.AccessViolation, this.port.keys.refusal);
  }

  protected beginMessage(psn: Psn): void {
    this.firstPsn = psn;
    this.placed = 0;
  }

  protected obtainReceive(): boolean {
    if (this.holdsReceive || this.takeReceive()) return true;
    this.port.counters[Counter.OutOfBuffer]++;
    return false;
  }

  /** Whether the receive that it holds is well formed, and has fewer bytes. */
  protected isReceiveShorterThan(length: number): boolean {
    return this.receive.list.length < length && this.receive.status === Status.Success;
  }

  /** Finds room for the next `length` bytes, for `copyIn` or `storeIn` to fill. */
  protected findInReceive(length: number): Verdict {
    const { list, status } = this.receive;
    const { keys, service } = this.port;
    const end = this.placed + length;
    if (status !== Status.Success) return this.withCause(Verdict.ReceiveUnusable, MALFORMED_ENTRY);
    if (end > Math.min(list.length, LIMITS.maxMessageSize)) {
      return this.withCause(Verdict.ReceiveTooShort, receiveTooShort(list.length, end, service === Service.Ud));
    }
    return keys.findReceive(list, this.placed, length, target)
      ? Verdict.Done
      : this.withCause(Verdict.ReceiveUnusable, keys.refusal);
  }

  protected copyIn(packet: Packet, psn: Psn): boolean {
    const isCopied = this.port.copier.copyPayload(packet.payload, target, this, psn);
    if (isCopied) this.placed += packet.payloadLength;
    return isCopied;
  }

  protected storeIn(bytes: DataView, psn: Psn): void {
    this.port.copier.store(bytes, target, this, psn);
    this.placed += bytes.byteLength;
  }

  protected completeReceive(packet: Packet, lastPsn: Psn): PendingCompletion {
    const { traits } = packet;
    const completion = this.port.completeReceive(this.receive, Status.Success, this.firstPsn, lastPsn);
    this.holdsReceive = false;
    completion.length = this.placed;
    completion.solicited = packet.solicited;
    if (traits & Trait.Write) completion.opcode = CompletionOpcode.ReceiveWrite;
    if (traits & (Trait.Immediate | Trait.Invalidate)) {
      completion.flags = traits & Trait.Immediate ? CompletionFlag.Immediate : CompletionFlag.Invalidated;
      completion.immediate = packet.immediate;
    }
    return completion;
  }

  /** Completes the receive that it holds with the status for `verdict`. False if it holds none. */
  protected failReceiveFor(verdict: Verdict): boolean {
    if (!this.holdsReceive) return false;
    if (verdict === Verdict.InvalidRequest) this.failReceive(Status.RemoteInvalidRequest);
    else if (verdict === Verdict.AccessViolation) this.failReceive(Status.LocalAccess);
    else if (verdict === Verdict.ReceiveTooShort) this.failReceive(Status.LocalLength);
    else this.failReceive(this.receive.status || Status.LocalProtection);
    return true;
  }

  /** Fails the receive that the packet `psn` was copied into. False if it went elsewhere. */
  protected failReceiveAt(psn: Psn): boolean {
    this.port.setCause(MEMORY_GONE);
    if (this.port.failCompletion(false, psn)) return true;
    const isUnderWay = this.message === Trait.Send && psnDistance(this.firstPsn, psn) >= 0;
    return isUnderWay && this.failReceiveFor(Verdict.ReceiveUnusable);
  }

  /** A write takes its receive only with its last packet, so one that is refused at its first must take none. */
  private hasReceiveFor(burst: Packet): boolean {
    if (burst.traits & Trait.Write && this.findInWrite(burst) !== Verdict.Done) return false;
    return this.holdsReceive || this.takeReceive();
  }

  private findInWrite(packet: Packet): Verdict {
    const { keys } = this.port;
    const { traits, payloadLength } = packet;
    if (traits & Trait.First) {
      if (!isMessageLength(packet.remoteLength)) return this.invalid(TOO_LONG);
      this.writeStart.setPast(packet.remote, 0);
      this.writeLength = packet.remoteLength;
    }
    const remaining = this.writeLength - this.placed;
    if (traits & Trait.Last ? payloadLength !== remaining : payloadLength >= remaining)
      return this.invalid('its packets do not add up to the length of the write');
    // No byte of a write lands unless all of it may.
    const startsLongWrite = (traits & Trait.Only) === Trait.First;
    const allowed =
      (!startsLongWrite || keys.findRemote(this.writeStart, 0, remaining, Access.RemoteWrite, undefined)) &&
      keys.findRemote(this.writeStart, this.placed, payloadLength, Access.RemoteWrite, target);
    return allowed ? Verdict.Done : this.denied();
  }

  protected takeReceive(): boolean {
    this.holdsReceive = this.port.takeReceive(this.receive);
    return this.holdsReceive;
  }

  protected failReceive(status: Status): PendingCompletion {
    this.holdsReceive = false;
    return this.port.completeReceive(this.receive, status, this.firstPsn, this.firstPsn);
  }
}

export const isMessageLength = (length: number): boolean => length >= 0 && length <= LIMITS.maxMessageSize;

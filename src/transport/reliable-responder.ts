import { Access, type EventType, FlushMode } from '../model/codes.js';
import { Counter } from '../model/counters.js';
import { Extents } from '../model/extents.js';
import { ATOMIC_BYTES } from '../model/operations.js';
import { Word64 } from '../model/work.js';
import { Syndrome } from '../wire/aeth.js';
import { PacketKind, Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import { type Psn, packetCount, psnAdd, psnDistance } from '../wire/psn.js';
import { MEMORY_GONE, MISALIGNED, notAllowed, OUT_OF_PLACE, TOO_LONG, wrongPsn } from './causes.js';
import type { Timer } from './port.js';
import { isMessageLength, Responder, Verdict } from './responder.js';
import { AtomicHistory, type Response, ResponseQueue } from './responses.js';

const NOTHING_DUE = -1;

/** A message that asks for no acknowledgement gets one after this long. */
const DELAYED_ACK_MS = 1;

const target = new Extents();
const cell = new DataView(new ArrayBuffer(ATOMIC_BYTES));
const original = new Word64();
const updated = new Word64();

/** RC: executes each request once, in order, and responds to duplicates from what it remembers. */
export class ReliableResponder extends Responder {
  /** Messages completed so far. It wraps like a PSN. */
  private msn = 0;
  private readonly responses = new ResponseQueue(this.port, this);
  private readonly atomics = new AtomicHistory();
  /** The syndrome to send once the responses are out. One acknowledgement serves all that came since the last. */
  private due: number = NOTHING_DUE;
  private hasReportedGap = false;
  /** The due NAK is fatal: once it is out, the queue pair fails, with this event if there is one. */
  private isFailing = false;
  private failureEvent: EventType | undefined = undefined;
  private isLingering = false;
  private delayedAck: Timer | undefined = undefined;

  onRequest(packet: Packet): void {
    const ahead = psnDistance(this.expectedPsn, packet.psn);
    if (ahead < 0) this.onDuplicate(packet);
    else if (this.isFailing || this.isLingering) return;
    else if (ahead > 0) this.reportGapOnce(packet);
    else this.execute(packet);
  }

  override takeBurst(burst: Packet): boolean {
    const isTaken = !this.isFailing && !this.isLingering && super.takeBurst(burst);
    if (isTaken) this.noteExecuted(burst, true);
    return isTaken;
  }

  /** For a request that the queue pair does not admit at all. */
  reject(packet: Packet, verdict: Verdict, cause: string): void {
    if (packet.psn === this.expectedPsn && !this.isFailing && !this.isLingering)
      this.refuse(packet, this.withCause(verdict, cause));
  }

  onMemoryFault(psn: Psn): void {
    if (this.isFailing && psnDistance(this.expectedPsn, psn) >= 0) return;
    this.responses.clear();
    this.expectedPsn = psn;
    if (this.failReceiveAt(psn)) this.failWith(Syndrome.RemoteOperation, undefined);
    else this.failWith(Syndrome.RemoteAccess, 'qp_access_err');
  }

  override transmit(budget: number): number {
    const { responses } = this;
    let sent = 0;
    while (sent < budget && responses.first !== undefined) {
      const response = responses.first;
      const count = responses.sendNext(budget - sent);
      if (count > 0) sent += count;
      // A replay may come from a stray duplicate, long after its region was rightly closed.
      else if (response.isReplay) responses.dropFirst();
      else this.onMemoryFault(psnAdd(response.psn, response.sent));
    }
    if (sent === budget || this.due === NOTHING_DUE) return sent;
    this.acknowledge();
    return sent + 1;
  }

  override sendDelayedAck(): boolean {
    if (!this.delayedAck?.running) return false;
    this.onDelayedAck();
    return true;
  }

  override reset(): void {
    super.reset();
    this.responses.clear();
    this.atomics.clear();
    this.delayedAck?.stop();
    this.msn = 0;
    this.due = NOTHING_DUE;
    this.hasReportedGap = false;
    this.isFailing = false;
  }

  /** From now on it only acknowledges again what it has executed, for a peer that missed the last acknowledgement. */
  linger(): void {
    this.isLingering = true;
    this.responses.clear();
  }

  private execute(packet: Packet): void {
    const isData = (packet.traits & (Trait.Send | Trait.Write)) !== 0;
    const verdict = isData ? this.place(packet) : this.executeReadOrAtomic(packet);
    if (verdict !== Verdict.Done) {
      this.refuse(packet, verdict);
      return;
    }
    this.expectedPsn = psnAdd(packet.psn, isData ? 1 : this.psnsOf(packet));
    this.noteExecuted(packet, isData);
  }

  private noteExecuted(packet: Packet, isData: boolean): void {
    if (packet.traits & Trait.Last) this.msn = psnAdd(this.msn, 1);
    this.hasReportedGap = false;
    // A NAK that has not gone out yet is no longer true.
    if ((isData && packet.ackRequest) || this.due !== NOTHING_DUE) this.scheduleAck(Syndrome.Ack);
    else if (isData && packet.traits & Trait.Last && !this.delayedAck?.running) this.delayAck();
  }

  private delayAck(): void {
    this.delayedAck ??= this.port.createTimer(this.onDelayedAck);
    this.delayedAck.start(DELAYED_ACK_MS);
  }

  private readonly onDelayedAck = (): void => {
    if (this.due === NOTHING_DUE) this.scheduleAck(Syndrome.Ack);
  };

  private onDuplicate(packet: Packet): void {
    this.port.counters[Counter.DuplicateRequest]++;
    if (this.isBeforeFirstPacket) this.port.noteDrop(packet, wrongPsn(packet.psn, this.expectedPsn, true));
    if (packet.traits & (Trait.Send | Trait.Write)) {
      if (packet.ackRequest && this.due === NOTHING_DUE) this.scheduleAck(Syndrome.Ack);
    } else if (!this.responses.isFull && !this.isLingering) {
      this.replay(packet);
    }
  }

  private replay(packet: Packet): void {
    if (packet.traits & Trait.AtomicEth) {
      const found = this.atomics.find(packet.psn);
      if (found !== undefined) this.queueOriginal(packet, found, true);
    } else if (packet.kind !== PacketKind.ReadRequest) {
      this.queue(packet, true);
    } else if (this.mayRead(packet) && this.psnsOf(packet) <= psnDistance(packet.psn, this.expectedPsn)) {
      this.queueRead(packet, true);
    }
  }

  private reportGapOnce(packet: Packet): void {
    this.port.counters[Counter.OutOfSequenceRequest]++;
    if (this.hasReportedGap) return;
    this.port.noteDrop(packet, wrongPsn(packet.psn, this.expectedPsn, this.isBeforeFirstPacket));
    this.scheduleAck(Syndrome.SequenceError);
    this.hasReportedGap = true;
  }

  /** No packet has been in sequence yet. */
  private get isBeforeFirstPacket(): boolean {
    return this.msn === 0 && this.message === 0;
  }

  private executeReadOrAtomic(packet: Packet): Verdict {
    if (this.message !== 0) return this.invalid(OUT_OF_PLACE);
    if (this.port.attributes.maxDestReadAtomic === 0)
      return this.invalid('max_dest_rd_atomic is 0, so it takes no reads or atomics');
    if (this.responses.isFull) return this.invalid('more reads and atomics are in flight than any queue pair takes');
    if (packet.traits & Trait.AtomicEth) return this.executeAtomic(packet);
    if (packet.kind === PacketKind.ReadRequest) return this.executeRead(packet);
    return packet.kind === PacketKind.Flush ? this.executeFlush(packet) : this.executeAtomicWrite(packet);
  }

  private executeRead(packet: Packet): Verdict {
    if (!this.allows(Access.RemoteRead)) return this.invalid(notAllowed(Access.RemoteRead));
    if (!isMessageLength(packet.remoteLength)) return this.invalid(TOO_LONG);
    if (!this.find(packet, packet.remoteLength, Access.RemoteRead, undefined)) return this.denied();
    this.port.counters[Counter.ReceivedReads]++;
    this.queueRead(packet, false);
    return Verdict.Done;
  }

  /** One engine executes all atomics on a NIC's memory, one at a time. That is all that makes them atomic. */
  private executeAtomic(packet: Packet): Verdict {
    const { copier } = this.port;
    if (!this.allows(Access.RemoteAtomic)) return this.invalid(notAllowed(Access.RemoteAtomic));
    if (!isAligned(packet)) return this.invalid(MISALIGNED);
    if (!this.find(packet, ATOMIC_BYTES, Access.RemoteAtomic, target)) return this.denied();
    if (!copier.load(target, cell)) return this.withCause(Verdict.AccessViolation, MEMORY_GONE);
    original.read(cell, 0, true);
    const isAdd = packet.kind === PacketKind.FetchAndAdd;
    if (isAdd) updated.setSum(original, packet.swapOrAdd.high, packet.swapOrAdd.low);
    if (isAdd || original.equals(packet.compare)) {
      (isAdd ? updated : packet.swapOrAdd).write(cell, 0, true);
      copier.store(cell, target, this, packet.psn);
    }
    this.port.counters[Counter.ReceivedAtomics]++;
    this.atomics.record(packet.psn, original);
    this.queueOriginal(packet, original, false);
    return Verdict.Done;
  }

  private executeAtomicWrite(packet: Packet): Verdict {
    const isOneWord = packet.payloadLength === ATOMIC_BYTES && packet.remoteLength === ATOMIC_BYTES;
    if (!this.allows(Access.RemoteWrite)) return this.invalid(notAllowed(Access.RemoteWrite));
    if (!isOneWord || !isAligned(packet)) return this.invalid(MISALIGNED);
    if (!this.find(packet, ATOMIC_BYTES, Access.RemoteWrite, target)) return this.denied();
    this.port.copier.copy(packet.payload, target, this, packet.psn);
    this.queue(packet, false);
    return Verdict.Done;
  }

  /** Every earlier write is in memory before any response leaves, so a flush for visibility only checks its rights. */
  private executeFlush(packet: Packet): Verdict {
    const mode = packet.immediate;
    const access =
      (mode & FlushMode.Global ? Access.FlushGlobal : 0) | (mode & FlushMode.Persistent ? Access.FlushPersistent : 0);
    const length = mode & FlushMode.WholeRegion ? 0 : packet.remoteLength;
    if (access === 0 || length < 0) return this.invalid('the flush has no placement type, or too long a range');
    if (!this.allows(access)) return this.invalid(notAllowed(access));
    if (!this.port.keys.opensRemote(packet.remote.key, access) || !this.find(packet, length, access, undefined))
      return this.denied();
    this.queue(packet, false);
    return Verdict.Done;
  }

  private allows(access: number): boolean {
    return (this.port.attributes.access & access) === access;
  }

  private mayRead(packet: Packet): boolean {
    return this.allows(Access.RemoteRead) && isMessageLength(packet.remoteLength);
  }

  private find(packet: Packet, length: number, access: number, into: Extents | undefined): boolean {
    return this.port.keys.findRemote(packet.remote, 0, length, access, into);
  }

  private psnsOf(packet: Packet): number {
    return packet.kind === PacketKind.ReadRequest ? packetCount(packet.remoteLength, this.port.attributes.mtu) : 1;
  }

  private queue(packet: Packet, isReplay: boolean): Response {
    this.port.wake();
    return this.responses.add(packet.psn, this.psnsOf(packet), psnAdd(this.msn, isReplay ? 0 : 1), isReplay);
  }

  private queueRead(packet: Packet, isReplay: boolean): void {
    const response = this.queue(packet, isReplay);
    response.source.setPast(packet.remote, 0);
    response.length = packet.remoteLength;
  }

  private queueOriginal(packet: Packet, value: Word64, isReplay: boolean): void {
    const response = this.queue(packet, isReplay);
    response.isAtomic = true;
    response.original.copy(value);
  }

  private refuse(packet: Packet, verdict: Verdict): void {
    if (verdict === Verdict.NoReceive) {
      this.port.noteDrop(packet, this.cause);
      this.port.counters[Counter.SentRnr]++;
      this.scheduleAck(Syndrome.Rnr | (this.port.attributes.minRnrTimer & 31));
      this.hasReportedGap = true;
      return;
    }
    this.port.setCause(this.cause);
    const isReported = this.failReceiveFor(verdict);
    if (verdict === Verdict.ReceiveUnusable) this.failWith(Syndrome.RemoteOperation, undefined);
    else if (verdict === Verdict.AccessViolation)
      this.failWith(Syndrome.RemoteAccess, isReported ? undefined : 'qp_access_err');
    else this.failWith(Syndrome.InvalidRequest, isReported ? undefined : 'qp_req_err');
  }

  private failWith(syndrome: Syndrome, event: EventType | undefined): void {
    if (syndrome === Syndrome.RemoteAccess) this.port.counters[Counter.ResponderDenied]++;
    this.isFailing = true;
    this.failureEvent = event;
    this.scheduleAck(syndrome);
  }

  private scheduleAck(syndrome: number): void {
    this.due = syndrome;
    this.port.wake();
  }

  /** An acknowledgement names the last packet executed, and a NAK the one that is wanted. */
  private acknowledge(): void {
    const psn = psnAdd(this.expectedPsn, this.due === Syndrome.Ack ? -1 : 0);
    const packet = this.port.draft(this.port.service | PacketKind.Acknowledge, psn);
    packet.syndrome = this.due;
    packet.msn = this.msn;
    // A card keeps a dead process's memory until its queue pairs have gone, so its peers meet silence and no refusal.
    if (!this.isFailing || !this.port.keys.hasOwnerEnded()) this.port.send(this);
    this.due = NOTHING_DUE;
    this.delayedAck?.stop();
    if (this.isFailing) this.port.fail(this.failureEvent);
  }
}

const isAligned = (packet: Packet): boolean => (packet.remote.address.low & (ATOMIC_BYTES - 1)) === 0;

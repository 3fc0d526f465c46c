import { RNR_FOR_EVER } from '../model/attributes.js';
import { Access, Opcode, SendFlag, Status } from '../model/codes.js';
import { Counter } from '../model/counters.js';
import { Extents } from '../model/extents.js';
import { ATOMIC_BYTES, Flow, isAtomic } from '../model/operations.js';
import { isAck, isRnr, rnrMilliseconds, Syndrome } from '../wire/aeth.js';
import { PacketKind, Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import { type Psn, psnAdd, psnDistance } from '../wire/psn.js';
import { neverReady, refusedByPeer, unanswered, wrongPayload } from './causes.js';
import type { RequesterPort, Timer } from './port.js';
import { type Request, Requester } from './requester.js';
import { bufferCost, type SendWindow, WindowShare } from './send-window.js';

/** Packets in flight: halved by a loss, and raised again by acknowledgements. */
const MOST_IN_FLIGHT = 512;
const LEAST_IN_FLIGHT = 16;

/** A long message or a run of unsignalled ones asks for an acknowledgement after so many packets, or a quarter window. */
const ACK_INTERVAL = 64;

/** A responder in software may wait for a core, so shorter time-outs are raised to this one, about 17 ms. */
const SHORTEST_TIMEOUT = 12;
const TIMEOUT_MS = Array.from({ length: 32 }, (_, code) => Math.ceil(0.004096 * 2 ** Math.max(code, SHORTEST_TIMEOUT)));

/** A flood can overrun a NIC for ever, and must not hide a peer that has gone. */
const MOST_FREE_RETRIES = 32;

const NAK_STATUS = new Map([
  [Syndrome.InvalidRequest, Status.RemoteInvalidRequest],
  [Syndrome.RemoteAccess, Status.RemoteAccess],
  [Syndrome.RemoteOperation, Status.RemoteOperation],
]);

const target = new Extents();
const atomicResult = new DataView(new ArrayBuffer(ATOMIC_BYTES));

/** RC: go-back-N. Between `unackedPsn` and `nextPsn` lie the packets in flight. */
export class ReliableRequester extends Requester {
  private unackedPsn: Psn = 0;
  /** Just past the furthest packet ever sent; ahead of `nextPsn` after going back. */
  private furthestPsn: Psn = 0;
  private inFlightLimit = MOST_IN_FLIGHT;
  private retries = 0;
  private rnrRetries = 0;
  /** Those after an overrun, which the retry count does not pay for. */
  private freeRetries = 0;
  private knownOverruns = 0;
  /** Stands for a time-out that waits for the NICs to catch up. Any response cancels it. */
  private timeout: object | undefined = undefined;
  /** It has gone back for a gap. Until something is acknowledged, further NAKs are taken to be about the same gap. */
  private isResendingGap = false;
  private isInRnrWait = false;
  /** The last packet of data asked for no acknowledgement, so silence need not mean a loss. */
  private isAckUnrequested = false;
  private alwaysRequestsAck = false;
  /** Packets of data since the last that asked for an acknowledgement. */
  private sinceAckRequest = 0;
  /** Requests that have started and not completed. */
  private openReads = 0;
  private openReadsAndAtomics = 0;
  /** Read and atomic requests on the wire, which the read depth limits. A long read is several. */
  private readsInFlight = 0;
  /** A read is asked for in chunks of this many packets, since nothing else would slow its response. */
  private readChunk = 0;
  private share: WindowShare | undefined = undefined;
  private readonly timer: Timer;

  constructor(port: RequesterPort) {
    super(port);
    this.timer = port.createTimer(() => this.onTimer());
  }

  get isRetrying(): boolean {
    return this.retries > 0 && this.timer.running;
  }

  useWindow(window: SendWindow): void {
    this.share?.leave();
    this.share = new WindowShare(window, () => this.port.wake());
    const halfWindow = window.capacity / bufferCost(this.port.attributes.mtu) / 2;
    this.readChunk = Math.max(1, Math.min(MOST_IN_FLIGHT / 2, halfWindow)) | 0;
  }

  override start(psn: Psn): void {
    super.start(psn);
    this.unackedPsn = psn;
    this.furthestPsn = psn;
    this.inFlightLimit = MOST_IN_FLIGHT;
    this.resetRetries();
  }

  override flush(): void {
    super.flush();
    this.stop();
  }

  override reset(): void {
    super.reset();
    this.stop();
  }

  transmit(budget: number): number {
    let sent = 0;
    while (sent < budget) {
      const request = this.nextToSend();
      const share = this.share as WindowShare;
      if (request === undefined || !this.maySend(request) || !share.window.admits(share)) break;
      sent +=
        request.flow === Flow.Answered
          ? this.sendReadOrAtomic(request, share)
          : this.sendData(request, share, budget - sent);
    }
    this.share?.window.endTurn(this.share);
    if (sent > 0) {
      if (psnDistance(this.furthestPsn, this.nextPsn) > 0) this.furthestPsn = this.nextPsn;
      if (!this.timer.running) this.restartAckTimer();
    }
    return sent;
  }

  onResponse(packet: Packet): void {
    const { psn } = packet;
    const isAwaited = psnDistance(this.unackedPsn, psn) >= 0 && psnDistance(psn, this.furthestPsn) > 0;
    if (!isAwaited) return;
    const isPlain = packet.kind === PacketKind.Acknowledge;
    const isPlainAck = isPlain && isAck(packet.syndrome);
    // Any response acknowledges all before it. If that includes a read or an atomic that is still open, its response was lost.
    if (!this.acknowledgeBefore(isPlainAck ? psnAdd(psn, 1) : psn)) this.onImpliedNak();
    else if (!isPlain) this.onReadOrAtomicResponse(packet);
    else if (!isPlainAck) this.onNak(packet.syndrome);
  }

  /** Takes a burst of a read's response if nothing is amiss with it. If not, it must be offered packet by packet. */
  takeBurst(burst: Packet): boolean {
    const { keys, copier } = this.port;
    const { psn, count, mtu, payloadLength } = burst;
    const isAwaited = psnDistance(this.unackedPsn, psn) >= 0 && psnDistance(psn, this.furthestPsn) >= count;
    if (!isAwaited || !this.acknowledgeBefore(psn)) return false;
    const request = this.oldest as Request;
    const index = psnDistance(request.firstPsn, psn);
    const isTaken =
      request.opcode === Opcode.Read &&
      request.status === Status.Success &&
      (index % this.readChunk) + count <= this.readChunk &&
      payloadLength === Math.min(count * mtu, request.length - index * mtu) &&
      keys.findLocal(request.list, index * mtu, payloadLength, Access.LocalWrite, target) &&
      copier.copyPayload(burst.payload, target, this, psn);
    if (isTaken) this.passResponse(request, index, burst);
    return isTaken;
  }

  /**
   * A fence waits for reads and atomics. What could change the peer's memory also waits for reads without one: the
   * specification lets a read see a later write, but few programs expect it.
   */
  protected override mustWait(request: Request): boolean {
    if (this.openReadsAndAtomics > 0 && request.flags & SendFlag.Fence) return true;
    return (this.openReads > 0 && request.opcode !== Opcode.Read) || super.mustWait(request);
  }

  protected override begin(request: Request): void {
    super.begin(request);
    this.countOpen(request, 1);
  }

  /** All requests that had started have failed. The next begins past every PSN that they used. */
  protected forgetInFlight(): void {
    const psn = psnDistance(this.furthestPsn, this.nextPsn) > 0 ? this.nextPsn : this.furthestPsn;
    this.goBack();
    this.start(psn);
    this.openReads = 0;
    this.openReadsAndAtomics = 0;
  }

  private countOpen(request: Request, change: number): void {
    if (request.flow === Flow.Answered) this.openReadsAndAtomics += change;
    if (request.opcode === Opcode.Read) this.openReads += change;
  }

  private get inFlight(): number {
    return psnDistance(this.unackedPsn, this.nextPsn);
  }

  private maySend(request: Request): boolean {
    if (this.isInRnrWait || this.inFlight >= this.inFlightLimit) return false;
    return request.flow !== Flow.Answered || this.readsInFlight < Math.max(1, this.port.attributes.maxReadAtomic);
  }

  /** Returns how much of the budget it has used. */
  private sendData(request: Request, share: WindowShare, budget: number): number {
    const { window } = share;
    const room = Math.min(budget, this.inFlightLimit - this.inFlight);
    const cost = bufferCost(Math.min(request.length, this.port.attributes.mtu));
    const packet = this.draftData(request, request.packets === 1 ? 1 : Math.min(room, window.longestBurst(cost)));
    if (packet === undefined) return 1;
    const { count } = packet;
    share.charge(count * cost);
    this.sinceAckRequest += count;
    const isLastForNow = count === room || window.isFull;
    const isDue = this.sinceAckRequest >= ACK_INTERVAL || 4 * this.sinceAckRequest * cost >= window.capacity;
    packet.ackRequest = isLastForNow || isDue || ((packet.traits & Trait.Last) !== 0 && this.isAwaited(request));
    if (packet.ackRequest) this.sinceAckRequest = 0;
    this.noteAckRequest(packet.ackRequest || !(packet.traits & Trait.Last));
    this.sendDraft(request, count);
    return count;
  }

  /** Whether anything waits for the request's acknowledgement. A needless one would delay the peer's reply. */
  private isAwaited(request: Request): boolean {
    const isRepeated = psnDistance(this.nextPsn, this.furthestPsn) > 0;
    return (
      !request.hasRoomToSpare ||
      (request.flags & SendFlag.Signaled) !== 0 ||
      isRepeated ||
      this.alwaysRequestsAck ||
      this.port.attributes.timeout === 0
    );
  }

  /** The ACK timeout counts from the packet that requests an acknowledgement. */
  private noteAckRequest(isRequested: boolean): void {
    if (isRequested && this.isAckUnrequested) this.timer.stop();
    this.isAckUnrequested = !isRequested;
  }

  private sendReadOrAtomic(request: Request, share: WindowShare): number {
    const { mtu } = this.port.attributes;
    const index = psnDistance(request.firstPsn, this.nextPsn);
    // Chunks have fixed ends, so that a resumed read lies within a request that the responder has seen.
    const packets = Math.min(request.packets - index, this.readChunk - (index % this.readChunk));
    const packet = this.draft(request, requestKind(request.opcode));
    packet.ackRequest = true;
    packet.remote.setPast(request.remote, index * mtu);
    packet.remoteLength = request.length;
    packet.swapOrAdd.copy(request.swapOrAdd);
    packet.compare.copy(request.compare);
    if (request.opcode === Opcode.Read) packet.remoteLength = Math.min(packets * mtu, request.length - index * mtu);
    if (request.opcode === Opcode.AtomicWrite && !this.attachPayload(packet, request, 0, ATOMIC_BYTES)) return 1;
    share.charge(packets * bufferCost(Math.min(mtu, request.length)));
    this.readsInFlight++;
    this.noteAckRequest(true);
    this.sendDraft(request, packets);
    return 1;
  }

  /** False if a request before `psn` needs more than an acknowledgement. */
  private acknowledgeBefore(psn: Psn): boolean {
    const from = this.unackedPsn;
    while (this.unackedPsn !== psn) {
      const request = this.oldest as Request;
      if (request.flow === Flow.Answered || request.status !== Status.Success) break;
      const { endPsn } = request;
      this.advance(request, psnDistance(endPsn, psn) >= 0 ? endPsn : psn);
    }
    if (this.unackedPsn !== from) this.noteProgress(from);
    return this.unackedPsn === psn;
  }

  private onReadOrAtomicResponse(packet: Packet): void {
    const request = this.oldest as Request;
    const index = psnDistance(request.firstPsn, packet.psn);
    if (request.status === Status.Success) this.placeResponse(request, index, packet);
    if (request.status === Status.Success) this.passResponse(request, index, packet);
    else this.failOldest();
  }

  private passResponse(request: Request, index: number, { psn, count }: Packet): void {
    const endsChunk = index + count === request.packets || (index + count) % this.readChunk === 0;
    if (endsChunk && this.inFlight > 0) this.readsInFlight--;
    this.advance(request, psnAdd(psn, count));
    this.noteProgress(psn);
  }

  private placeResponse(request: Request, index: number, packet: Packet): void {
    const { keys, copier, attributes } = this.port;
    const wantsOriginal = isAtomic(request.opcode);
    const offset = index * attributes.mtu;
    const length = request.opcode === Opcode.Read ? Math.min(attributes.mtu, request.length - offset) : 0;
    if (request.flow !== Flow.Answered || wantsOriginal !== (packet.kind === PacketKind.AtomicAcknowledge)) {
      request.fail(Status.BadResponse, 'the response is to another kind of request');
    } else if (packet.payloadLength !== length) {
      request.fail(Status.BadResponse, wrongPayload(packet, attributes.mtu));
    } else if (
      !keys.findLocal(request.list, offset, wantsOriginal ? ATOMIC_BYTES : length, Access.LocalWrite, target)
    ) {
      request.fail(Status.LocalProtection, keys.refusal);
    } else if (wantsOriginal) {
      packet.original.write(atomicResult, 0, true);
      copier.store(atomicResult, target, this, packet.psn);
    } else {
      copier.copy(packet.payload, target, this, packet.psn);
    }
  }

  private onImpliedNak(): void {
    this.port.counters[Counter.ImpliedNak]++;
    this.resendGap();
  }

  private onNak(syndrome: number): void {
    if (isRnr(syndrome)) {
      this.onRnr(syndrome);
    } else if (syndrome === Syndrome.SequenceError) {
      this.port.counters[Counter.ReceivedSequenceError]++;
      this.resendGap();
    } else {
      const status = NAK_STATUS.get(syndrome) ?? Status.BadResponse;
      this.failOldestWith(status, refusedByPeer(status, this.oldest as Request));
    }
  }

  private onRnr(syndrome: number): void {
    const { counters, attributes } = this.port;
    counters[Counter.ReceivedRnr]++;
    if (this.isInRnrWait) return;
    if (attributes.rnrRetry !== RNR_FOR_EVER && this.rnrRetries++ >= attributes.rnrRetry) {
      counters[Counter.RnrRetryExceeded]++;
      this.failOldestWith(Status.RnrRetryExceeded, neverReady(attributes.rnrRetry));
      return;
    }
    this.retries = 0;
    this.goBack();
    this.isInRnrWait = true;
    this.timer.start(rnrMilliseconds(syndrome));
  }

  private onTimer(): void {
    if (this.isInRnrWait) {
      this.isInRnrWait = false;
      this.port.wake();
    } else if (this.isAckUnrequested) {
      // Soft-RoCE acknowledges only when it is asked. Asking uses up no retry, and from now on we always do.
      this.alwaysRequestsAck = true;
      this.goBack();
      this.port.wake();
    } else if (this.timeout === undefined) {
      const timeout = {};
      this.timeout = timeout;
      this.port.afterCatchUp((overruns) => this.timeout === timeout && this.onTimeout(overruns));
    }
  }

  private onTimeout(overruns: number): void {
    if (overruns !== this.knownOverruns && this.freeRetries++ < MOST_FREE_RETRIES) this.retries--;
    this.knownOverruns = overruns;
    this.port.counters[Counter.AckTimeout]++;
    this.retry(false);
  }

  private resendGap(): void {
    if (!this.isResendingGap && !this.isInRnrWait) this.retry(true);
  }

  private retry(forGap: boolean): void {
    const { counters, attributes } = this.port;
    if (this.oldest?.status !== Status.Success) {
      this.failOldest();
    } else if (this.retries++ >= attributes.retryCount) {
      counters[Counter.RetryExceeded]++;
      this.failOldestWith(Status.RetryExceeded, unanswered(attributes));
    } else {
      counters[Counter.Retry]++;
      this.goBack();
      this.isResendingGap = forGap;
      this.port.wake();
    }
  }

  private failOldestWith(status: Status, cause: string): void {
    this.oldest?.fail(status, cause);
    this.failOldest();
  }

  private goBack(): void {
    this.inFlightLimit = Math.max(LEAST_IN_FLIGHT, this.inFlight >> 1);
    this.share?.releaseAll();
    this.nextPsn = this.unackedPsn;
    this.current = this.oldest;
    this.readsInFlight = 0;
    this.isAckUnrequested = false;
    this.timeout = undefined;
    this.timer.stop();
  }

  /** The peer has all before `psn`, which lies within the oldest request or at its end. */
  private advance(request: Request, psn: Psn): void {
    this.unackedPsn = psn;
    if (psn !== request.endPsn) return;
    this.countOpen(request, -1);
    this.retire(Status.Success);
  }

  /** Once for each response, however many requests it has completed. `from` was `unackedPsn` before it. */
  private noteProgress(from: Psn): void {
    const packets = psnDistance(from, this.unackedPsn);
    const outstanding = psnDistance(from, this.nextPsn);
    this.share?.release(packets, outstanding);
    if (packets > outstanding) this.nextPsn = this.unackedPsn;
    this.inFlightLimit = Math.min(MOST_IN_FLIGHT, this.inFlightLimit + packets);
    this.resetRetries();
    this.restartAckTimer();
    if (this.current !== undefined || this.oldest?.status) this.port.wake();
  }

  private restartAckTimer(): void {
    const { timeout } = this.port.attributes;
    if (timeout !== 0 && this.inFlight > 0) this.timer.start(TIMEOUT_MS[timeout]);
    else this.timer.stop();
  }

  private resetRetries(): void {
    this.retries = 0;
    this.rnrRetries = 0;
    this.freeRetries = 0;
    this.timeout = undefined;
    this.isResendingGap = false;
    this.isInRnrWait = false;
  }

  private stop(): void {
    this.timeout = undefined;
    this.timer.stop();
    this.share?.leave();
    this.share = undefined;
    this.unackedPsn = this.nextPsn;
    this.furthestPsn = this.nextPsn;
    this.openReads = 0;
    this.openReadsAndAtomics = 0;
    this.readsInFlight = 0;
  }
}

function requestKind(opcode: Opcode): PacketKind {
  if (opcode === Opcode.Read) return PacketKind.ReadRequest;
  if (opcode === Opcode.CompareAndSwap) return PacketKind.CompareAndSwap;
  if (opcode === Opcode.FetchAndAdd) return PacketKind.FetchAndAdd;
  return opcode === Opcode.Flush ? PacketKind.Flush : PacketKind.AtomicWrite;
}

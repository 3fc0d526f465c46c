import { RNR_FOR_EVER } from '../../model/attributes.js';
import { Access, Opcode, SendFlag, Status, StatusDetail } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import { Counter } from '../../model/counters.js';
import { Extents } from '../../model/extents.js';
import type { Gid } from '../../model/gid.js';
import { isAck, isRnr } from '../../wire/aeth.js';
import { kindAt, MESSAGE_KINDS, PacketKind, Service } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { FLOW_PSNS, type Psn, psnAdd } from '../../wire/psn.js';
import { neverReady } from '../causes.js';
import type { Timer } from '../port.js';
import { bufferCost, WindowShare } from '../send-window.js';
import { OpenPsns } from './open-psns.js';
import type { FlowName, SrdPort } from './port.js';
import { refusalOf } from './refusals.js';
import type { Carrier, SrdRequest } from './request.js';

/** A time-out doubles from the first to the longest. The peer counts as gone after about 3.6 s. */
const [FIRST_TIMEOUT_MS, LONGEST_TIMEOUT_MS] = [8, 512];
const MOST_TRIES = 12;
/** Packets in flight after a time-out. Answers raise the limit again. */
const LEAST_IN_FLIGHT = 16;

/** The wait for a receive doubles for as long as the peer has none. */
const [FIRST_RNR_WAIT_MS, LONGEST_RNR_WAIT_MS] = [0.25, 16];

const target = new Extents();

export interface FlowOwner {
  /** The flow wants a turn. */
  schedule(flow: Flow): void;
  /** The request is ready to complete with its `status`. */
  settle(request: SrdRequest): void;
}

/** The sending end of a flow: selective repeat, towards one queue pair. */
export class Flow implements FlowName, Carrier {
  isScheduled = false;
  wasUsed = true;
  /** Requests that were given to it, and have not completed. */
  users = 0;
  private readonly psns: OpenPsns;
  private readonly line = new Fifo<SrdRequest>();
  /** Those that found no receive. They try again with a new PSN. */
  private readonly notReady = new Fifo<SrdRequest>();
  private readonly timer: Timer;
  private readonly rnrTimer: Timer;
  private share: WindowShare;
  private inFlightLimit = FLOW_PSNS;
  private tries = 0;
  private rnrWaitMs = FIRST_RNR_WAIT_MS;
  private hasBeenAnswered = false;
  /** Stands for a time-out that waits for the NICs to catch up. Any answer cancels it. */
  private timeout: object | undefined = undefined;

  constructor(
    private readonly port: SrdPort,
    private readonly owner: FlowOwner,
    readonly peer: Gid,
    readonly peerQpn: number,
    readonly nonce: number,
  ) {
    this.psns = new OpenPsns(port.attributes.sendPsn & 0xffffff);
    this.timer = port.flowTimers.create(() => this.onTimer());
    this.rnrTimer = port.flowTimers.create(() => this.retryNotReady());
    this.share = this.joinWindow();
  }

  add(request: SrdRequest): void {
    request.isWaiting = true;
    this.line.push(request);
    this.owner.schedule(this);
  }

  /** Returns how much of the budget it has used. */
  transmit(budget: number): number {
    const { psns, line, share } = this;
    let sent = 0;
    while (sent < budget) {
      const request = line.oldest;
      if (request !== undefined && request.status !== Status.Success) {
        this.leaveLine();
        this.moveOn(request);
        continue;
      }
      const hasWork = psns.lost > 0 || (request !== undefined && psns.room > 0);
      if (!hasWork || psns.inFlight >= this.inFlightLimit || !share.window.admits(share)) break;
      const most = Math.min(budget - sent, this.inFlightLimit - psns.inFlight);
      sent += psns.lost > 0 ? this.sendLost(most) : this.sendNew(request as SrdRequest, most);
    }
    share.window.endTurn(share);
    if (psns.inFlight > 0 && !this.timer.running && this.timeout === undefined) this.restartTimer();
    return sent;
  }

  /** An acknowledgement has one verdict for `msn` PSNs. */
  onAcknowledge({ psn, msn, syndrome }: Packet): void {
    const { psns } = this;
    const before = psns.inFlight;
    let isNews = false;
    for (let done = 0; done < Math.min(msn, FLOW_PSNS); done++) {
      const at = psnAdd(psn, done);
      const request = psns.requestAt(at);
      if (request === undefined) continue;
      isNews = true;
      this.onVerdict(request, at, syndrome);
    }
    if (isNews) this.noteProgress(before);
  }

  /** Takes a packet or a burst of a read's response. False if it has had no effect. */
  takeData(packet: Packet): boolean {
    const { psns, port } = this;
    const { psn, count, payloadLength } = packet;
    const request = psns.requestAt(psn);
    if (request === undefined || psns.runAt(psn, count, false) < count) return false;
    const index = psns.indexAt(psn);
    const isAsked = request.opcode === Opcode.Read && payloadLength === request.bytesOf(index, count);
    if (isAsked && port.keys.findLocal(request.list, index * request.mtu, payloadLength, Access.LocalWrite, target)) {
      if (!port.copier.copyPayload(packet.payload, target, request, psn)) return false;
      const before = psns.inFlight;
      for (let done = 0; done < count; done++) psns.answer(psnAdd(psn, done));
      this.moveOn(request);
      this.noteProgress(before);
      return true;
    }
    if (count > 1) return false;
    if (isAsked) this.fail(request, Status.LocalProtection, port.keys.refusal);
    else this.fail(request, Status.BadResponse, 'the response does not fit the request');
    return true;
  }

  /** Its other packets are given up, so that no late response reaches its memory. */
  fail(request: SrdRequest, status: Status, cause: string): void {
    const before = this.psns.inFlight;
    const wasInFlight = request.openPsns > 0;
    request.setFailure(status, cause);
    this.psns.abandon(request);
    if (wasInFlight) this.moveOn(request);
    this.releaseSince(before);
    this.owner.schedule(this);
  }

  /** It is not used after this. */
  close(): void {
    this.timeout = undefined;
    this.timer.stop();
    this.rnrTimer.stop();
    this.share.leave();
  }

  private sendNew(request: SrdRequest, most: number): number {
    const { psns } = this;
    const count = Math.min(request.end - request.index, psns.room, this.longestBurst(request, most));
    const psn = psns.open(request, count);
    if (request.index === request.end) this.leaveLine();
    return this.send(request, psn, count);
  }

  private leaveLine(): void {
    (this.line.shift() as SrdRequest).isWaiting = false;
  }

  private sendLost(most: number): number {
    const { psns } = this;
    const psn = psns.firstLost();
    const request = psns.requestAt(psn) as SrdRequest;
    const count = psns.runAt(psn, this.longestBurst(request, most), true);
    psns.resend(psn, count);
    this.port.counters[Counter.Retry]++;
    return this.send(request, psn, count);
  }

  private longestBurst(request: SrdRequest, most: number): number {
    return request.packets === 1 ? 1 : Math.min(most, this.share.window.longestBurst(bufferCost(request.mtu)));
  }

  /** A read asks for `count` packets with one. */
  private send(request: SrdRequest, psn: Psn, count: number): number {
    const { port } = this;
    const { opcode, mtu } = request;
    const index = this.psns.indexAt(psn);
    const offset = index * mtu;
    const length = request.bytesOf(index, count);
    const packet = port.draftOn(
      this,
      Service.Srd | kindOf(opcode, index === 0, index + count === request.packets),
      psn,
    );
    this.share.charge(count * bufferCost(Math.min(mtu, length)));
    packet.qkey = request.remoteQkey;
    packet.oldestPsn = this.psns.oldest;
    packet.immediate = request.immediate;
    packet.solicited = opcode === Opcode.WriteWithImmediate && !port.hasUnsolicitedWrites;
    if (opcode === Opcode.Read) {
      packet.remote.setPast(request.remote, offset);
      packet.remoteLength = length;
      packet.readMtu = mtu;
    } else {
      packet.remote.setPast(request.remote, 0);
      packet.remoteLength = request.length;
      packet.offset = offset;
      packet.count = count;
      packet.mtu = mtu;
      packet.payloadLength = length;
      if (request.flags & SendFlag.Inline) {
        packet.payload.setPast(request.inlineAddress, offset, length);
      } else if (!port.keys.findLocal(request.list, offset, length, Access.LocalRead, packet.payload)) {
        this.fail(request, Status.LocalProtection, port.keys.refusal);
        return count;
      }
    }
    port.send(request);
    return count;
  }

  private onVerdict(request: SrdRequest, psn: Psn, syndrome: number): void {
    const { psns } = this;
    const takesReceive = psns.indexAt(psn) === request.packets - 1 && needsReceive(request.opcode);
    psns.answer(psn);
    if (isRnr(syndrome) && takesReceive) {
      this.onRnr(request);
    } else if (!isAck(syndrome) || request.opcode === Opcode.Read) {
      request.setFailure(...refusalOf(syndrome, request, this));
      psns.abandon(request);
    } else if (takesReceive) {
      this.rnrWaitMs = FIRST_RNR_WAIT_MS;
    }
    this.moveOn(request);
  }

  private onRnr(request: SrdRequest): void {
    const { counters, attributes } = this.port;
    counters[Counter.ReceivedRnr]++;
    if (attributes.rnrRetry !== RNR_FOR_EVER && request.rnrRetries++ >= attributes.rnrRetry) {
      counters[Counter.RnrRetryExceeded]++;
      request.setFailure(Status.RnrRetryExceeded, neverReady(attributes.rnrRetry));
    } else {
      request.repeatLastPacket();
      this.awaitReceive(request);
    }
  }

  /** Takes a request's next step, if nothing of it is under way. */
  private moveOn(request: SrdRequest): void {
    if (request.openPsns > 0 || request.isWaiting) return;
    if (request.status === Status.Success && request.beginLaterPart()) this.add(request);
    else this.owner.settle(request);
  }

  private awaitReceive(request: SrdRequest): void {
    request.isWaiting = true;
    this.notReady.push(request);
    if (!this.rnrTimer.running) this.rnrTimer.start(this.rnrWaitMs);
  }

  private retryNotReady(): void {
    this.rnrWaitMs = Math.min(2 * this.rnrWaitMs, LONGEST_RNR_WAIT_MS);
    while (this.notReady.size > 0) this.add(this.notReady.shift() as SrdRequest);
  }

  /** `before` were in flight before the answer. */
  private noteProgress(before: number): void {
    const { psns } = this;
    this.inFlightLimit = Math.min(FLOW_PSNS, this.inFlightLimit + before - psns.inFlight);
    psns.findLosses();
    this.releaseSince(before);
    this.hasBeenAnswered = true;
    this.tries = 0;
    this.timeout = undefined;
    this.restartTimer();
    if (psns.lost > 0 || this.line.size > 0) this.owner.schedule(this);
  }

  private releaseSince(before: number): void {
    if (this.psns.inFlight < before) this.share.release(before - this.psns.inFlight, before);
  }

  private restartTimer(): void {
    if (this.psns.inFlight === 0) this.timer.stop();
    else this.timer.start(Math.min(FIRST_TIMEOUT_MS << this.tries, LONGEST_TIMEOUT_MS));
  }

  private onTimer(): void {
    if (this.psns.inFlight === 0) return;
    const timeout = {};
    this.timeout = timeout;
    this.port.afterCatchUpWith(this.peer, () => this.timeout === timeout && this.onTimeout());
  }

  private onTimeout(): void {
    const { psns } = this;
    this.timeout = undefined;
    this.port.counters[Counter.AckTimeout]++;
    this.inFlightLimit = Math.max(LEAST_IN_FLIGHT, psns.inFlight >> 1);
    psns.loseAll();
    // The route may have changed.
    this.share.leave();
    this.share = this.joinWindow();
    if (++this.tries === MOST_TRIES) this.giveUp();
    this.owner.schedule(this);
  }

  /** All that waits for this peer fails. A later request tries it anew. */
  private giveUp(): void {
    const { psns, line, notReady } = this;
    const detail = this.hasBeenAnswered ? StatusDetail.None : StatusDetail.NeverAnswered;
    const cause = `${this.peer} ${this.hasBeenAnswered ? 'has stopped answering' : 'has never answered'}, in ${MOST_TRIES} tries`;
    this.port.counters[Counter.RetryExceeded]++;
    this.tries = 0;
    while (notReady.size > 0) line.push(notReady.shift() as SrdRequest);
    for (let left = line.size; left > 0; left--) {
      const request = line.shift() as SrdRequest;
      request.setFailure(Status.ResponseTimeout, cause, detail);
      line.push(request);
    }
    for (let request = psns.requestAt(psns.oldest); request; request = psns.requestAt(psns.oldest)) {
      request.setFailure(Status.ResponseTimeout, cause, detail);
      psns.abandon(request);
      this.moveOn(request);
    }
  }

  private joinWindow(): WindowShare {
    return new WindowShare(this.port.windowTo(this.peer), () => this.owner.schedule(this));
  }
}

const needsReceive = (opcode: Opcode): boolean => opcode !== Opcode.Write && opcode !== Opcode.Read;

function kindOf(opcode: Opcode, isFirst: boolean, isLast: boolean): PacketKind {
  if (opcode === Opcode.Send) return PacketKind.SendOnly;
  if (opcode === Opcode.SendWithImmediate) return PacketKind.SendOnlyWithImmediate;
  if (opcode === Opcode.Read) return PacketKind.ReadRequest;
  const only = opcode === Opcode.Write ? PacketKind.WriteOnly : PacketKind.WriteOnlyWithImmediate;
  return kindAt(MESSAGE_KINDS[only], isFirst, isLast);
}

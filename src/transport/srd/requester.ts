import { Access, Opcode, SendFlag, Status, StatusDetail } from '../../model/codes.js';
import { Fifo, Pool } from '../../model/collections.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import { PacketKind } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import { type Psn, packetCount } from '../../wire/psn.js';
import { FOREIGN_HANDLE, INLINE_FILL, MALFORMED_ENTRY, TOO_LONG, wrongType } from '../causes.js';
import type { SendQueueHandler, Timer } from '../port.js';
import { Flow, type FlowOwner } from './flow.js';
import { FORGET_MS, isOfFlow, type SrdPort } from './port.js';
import { SrdRequest } from './request.js';

/** Reordering on purpose: one request in so many waits until a later one has completed, or for this long. */
const HELD_ONE_IN = 4;
const LONGEST_HOLD_MS = 1;

/** Past this many flows, those with nothing to do are forgotten at once. */
const MANY_FLOWS = 1024;

/** SRD: each request goes to the flow of its destination, and completes or fails by itself. */
export class SrdRequester implements SendQueueHandler, FlowOwner {
  /** Only for queries: every flow begins here. */
  nextPsn: Psn = 0;
  private readonly pool = new Pool(() => new SrdRequest());
  /** All that have been fetched and have not completed. */
  private readonly requests: SrdRequest[] = [];
  /** They complete in the next turn, by when a copy into their memory has succeeded or failed. */
  private readonly settled = new Fifo<SrdRequest>();
  private readonly held = new Fifo<SrdRequest>();
  private readonly byNonce = new Map<number, Flow>();
  private readonly byQpn = new Map<number, Flow[]>();
  private readonly scheduled = new Fifo<Flow>();
  private readonly holdTimer: Timer;
  private readonly idleTimer: Timer;
  private tooManyFlows = MANY_FLOWS;
  /** Requests are counted in the order of their posting. */
  private fetched = 0;

  constructor(private readonly port: SrdPort) {
    this.holdTimer = port.createTimer(() => this.releaseHeld(this.fetched));
    this.idleTimer = port.createTimer(() => this.forgetIdle(false));
  }

  get isIdle(): boolean {
    return this.requests.length === 0;
  }

  start(psn: Psn): void {
    this.nextPsn = psn;
  }

  transmit(budget: number): number {
    const { scheduled, port } = this;
    this.completeSettled();
    let left = port.attributes.state === 'sqd' ? 0 : budget;
    for (let request = left > 0 && this.fetch(); request; request = --left > 0 && this.fetch()) this.begin(request);
    let sent = 0;
    while (sent < budget && scheduled.size > 0) {
      const flow = scheduled.shift() as Flow;
      flow.isScheduled = false;
      sent += flow.transmit(budget - sent);
      if (sent === budget) this.schedule(flow);
    }
    if (left === 0 && port.attributes.state !== 'sqd') port.wake();
    return sent;
  }

  onResponse(packet: Packet): void {
    if (packet.kind === PacketKind.Acknowledge) this.flowOf(packet)?.onAcknowledge(packet);
    else this.flowOf(packet)?.takeData(packet);
  }

  takeBurst(burst: Packet): boolean {
    return this.flowOf(burst)?.takeData(burst) === true;
  }

  schedule(flow: Flow): void {
    if (!flow.isScheduled) this.scheduled.push(flow);
    flow.isScheduled = true;
    this.port.wake();
  }

  settle(request: SrdRequest): void {
    this.settled.push(request);
    this.port.wake();
  }

  flush(): void {
    this.completeSettled();
    for (const request of this.requests.toSorted((a, b) => a.serial - b.serial)) this.complete(request, Status.Flushed);
    for (let request = this.fetch(); request; request = this.fetch()) this.complete(request, Status.Flushed);
    this.reset();
  }

  reset(): void {
    for (const flow of this.byNonce.values()) flow.close();
    this.byNonce.clear();
    this.byQpn.clear();
    for (const request of this.requests.splice(0)) request.carrier = undefined;
    for (const queue of [this.settled, this.held, this.scheduled]) while (queue.size > 0) queue.shift();
  }

  private fetch(): SrdRequest | undefined {
    const request = this.pool.take();
    request.destination = undefined;
    request.cause = MALFORMED_ENTRY;
    request.detail = StatusDetail.None;
    if (!this.port.fetchSend(request)) {
      this.pool.give(request);
      return undefined;
    }
    request.flags |= SendFlag.Signaled;
    request.serial = this.fetched++;
    request.place = this.requests.push(request) - 1;
    request.packets = 0;
    request.openPsns = 0;
    request.isWaiting = false;
    request.rnrRetries = 0;
    return request;
  }

  private begin(request: SrdRequest): void {
    const { port } = this;
    const peer = port.destinationOf(request);
    request.mtu = port.mtu;
    if (peer === undefined) request.setFailure(Status.LocalQpOperation, FOREIGN_HANDLE, StatusDetail.BadAddress);
    this.check(request);
    if (peer === undefined || request.status !== Status.Success) {
      this.settle(request);
      return;
    }
    const flow = this.flowTo(peer, request.remoteQpn & 0xffffff);
    const draw = port.shuffle?.();
    flow.users++;
    flow.wasUsed = true;
    request.carrier = flow;
    request.packets = packetCount(request.length, request.mtu);
    request.divide(draw !== undefined);
    if (draw === undefined || draw % HELD_ONE_IN !== 0) {
      flow.add(request);
    } else {
      this.held.push(request);
      if (!this.holdTimer.running) this.holdTimer.start(LONGEST_HOLD_MS);
    }
  }

  /** Finds what is wrong with a request before any of it reaches the peer. */
  private check(request: SrdRequest): void {
    const { keys } = this.port;
    const { opcode, length, mtu } = request;
    const isSend = opcode === Opcode.Send || opcode === Opcode.SendWithImmediate;
    const isRead = opcode === Opcode.Read;
    if (request.status !== Status.Success) return;
    if (!isSend && !isRead && opcode !== Opcode.Write && opcode !== Opcode.WriteWithImmediate) {
      request.setFailure(Status.LocalQpOperation, wrongType('srd'));
    } else if (isSend && length > mtu) {
      request.setFailure(Status.LocalLength, `it has ${length} bytes, and a send carries at most the MTU, ${mtu}`);
    } else if (length > LIMITS.maxMessageSize) {
      request.setFailure(Status.LocalLength, TOO_LONG);
    } else if (request.flags & SendFlag.Inline) {
      if (isRead) request.setFailure(Status.LocalQpOperation, INLINE_FILL);
    } else if (!keys.findLocal(request.list, 0, length, isRead ? Access.LocalWrite : Access.LocalRead, undefined)) {
      request.setFailure(Status.LocalProtection, keys.refusal);
    }
  }

  private completeSettled(): void {
    const { settled, port } = this;
    if (settled.size === 0) return;
    while (settled.size > 0) {
      const request = settled.shift() as SrdRequest;
      this.complete(request, request.status);
      if (this.held.size > 0) this.releaseHeld(request.serial);
    }
    if (port.attributes.state === 'sqd' && this.isIdle) port.onDrained();
  }

  private complete(request: SrdRequest, status: Status): void {
    const { requests } = this;
    this.port.completeSend(request, status);
    const last = requests.pop() as SrdRequest;
    if (last !== request) requests[request.place] = last;
    last.place = request.place;
    if (request.carrier) (request.carrier as Flow).users--;
    request.carrier = undefined;
    this.pool.give(request);
  }

  /** Those that were posted before the request with this serial number. */
  private releaseHeld(serial: number): void {
    const { held } = this;
    for (let request = held.oldest; request && request.serial < serial; request = held.oldest) {
      held.shift();
      (request.carrier as Flow).add(request);
    }
    if (held.size === 0) this.holdTimer.stop();
  }

  private flowOf(packet: Packet): Flow | undefined {
    const flow = this.byNonce.get(packet.nonce);
    return flow && isOfFlow(packet, flow) ? flow : undefined;
  }

  private flowTo(peer: Gid, qpn: number): Flow {
    const flows = this.byQpn.get(qpn);
    for (let index = 0; flows && index < flows.length; index++) if (flows[index].peer.equals(peer)) return flows[index];
    return this.openFlow(peer, qpn);
  }

  private openFlow(peer: Gid, qpn: number): Flow {
    const { port, byNonce, byQpn } = this;
    if (byNonce.size >= this.tooManyFlows) this.forgetIdle(true);
    let nonce = port.newNonce();
    while (byNonce.has(nonce)) nonce = port.newNonce();
    const flow = new Flow(port, this, peer, qpn, nonce);
    byNonce.set(nonce, flow);
    byQpn.set(qpn, [...(byQpn.get(qpn) ?? []), flow]);
    if (!this.idleTimer.running) this.idleTimer.start(FORGET_MS);
    return flow;
  }

  private forgetIdle(evenRecent: boolean): void {
    const { byNonce, byQpn } = this;
    for (const flow of byNonce.values()) {
      const isKept = flow.users > 0 || flow.isScheduled || (flow.wasUsed && !evenRecent);
      flow.wasUsed = false;
      if (isKept) continue;
      flow.close();
      byNonce.delete(flow.nonce);
      const others = (byQpn.get(flow.peerQpn) ?? []).filter((other) => other !== flow);
      if (others.length > 0) byQpn.set(flow.peerQpn, others);
      else byQpn.delete(flow.peerQpn);
    }
    this.tooManyFlows = Math.max(MANY_FLOWS, 2 * byNonce.size);
    if (byNonce.size > 0) this.idleTimer.start(FORGET_MS);
  }
}

import {
  isReceiving,
  MULTICAST_QPN,
  type QpAttributes,
  type QpChanges,
  type QpState,
  type QpType,
  type TransportName,
} from '../../model/attributes.js';
import type { EventType } from '../../model/codes.js';
import { addCounters, Counter, type Counters } from '../../model/counters.js';
import { invalid, VerbsError } from '../../model/errors.js';
import { Gid } from '../../model/gid.js';
import { copyMarking, type Marking, markingOf, UNMARKED } from '../../model/marking.js';
import type { SendWork } from '../../model/work.js';
import type {
  CaughtUp,
  Copier,
  DmaClient,
  RequesterPort,
  RequestHandler,
  ResponderPort,
  SendQueueHandler,
  SignatureError,
  Timer,
} from '../../transport/port.js';
import { ReliableRequester } from '../../transport/reliable-requester.js';
import { ReliableResponder } from '../../transport/reliable-responder.js';
import { wireLength } from '../../wire/codec.js';
import { Service, Trait } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { Transmitter } from '../datapath/engine.js';
import type { Publishable } from '../datapath/publisher.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Subject } from '../faults/aim.js';
import type { Nic } from '../nic.js';
import type { Route } from '../routes/route.js';
import type { QpRequest } from './qp-request.js';
import { checkTransition, initialAttributes } from './transitions.js';
import type { Transport } from './transports.js';
import { WorkQueues } from './work-queues.js';

/** Many programs end with no closing barrier, so a destroyed reliable queue pair acknowledges duplicates for this long. */
const LINGER_MS = 1000;

/** Joins a requester and a responder to the NIC's routes, and moves them from state to state. */
export class QueuePair extends WorkQueues implements RequesterPort, ResponderPort, Transmitter, Publishable {
  readonly type: TransportName;
  readonly requestsOf: QpType;
  readonly service: Service;
  readonly portCounters: Counters;
  readonly copier: Copier;
  readonly groups: Gid[] = [];
  /** The IP address of the connected peer. */
  peer = Gid.ZERO;
  /** Kept only for queries. */
  migrationState = 0;
  drainsOnSignatureError = false;
  isReady = false;

  protected marking: Readonly<Marking> = UNMARKED;
  protected readonly responder: RequestHandler;
  private readonly requester: SendQueueHandler;
  private readonly timers: HeapTimer[] = [];
  /** To its peer. Without one, to where its last packet went. */
  private route: Route;
  private routedTo: Gid | undefined = undefined;
  protected hasHeardPeer = false;

  constructor(
    nic: Nic,
    request: QpRequest,
    readonly transport: Transport,
  ) {
    super(nic, request);
    this.type = request.type;
    this.requestsOf = transport.requestsOf;
    this.service = transport.service;
    this.portCounters = nic.counters;
    this.copier = nic.engine.dma;
    this.route = nic.router.loopback;
    this.requester = new transport.Requester(this as never);
    this.responder = new transport.Responder(this as never);
    this.run.group.usage.onQpCreated(this);
  }

  get isRetrying(): boolean {
    return this.requester.isRetrying === true;
  }

  /** What a fault rule can pick it by. */
  get subject(): Subject {
    return { place: this.run.place, peer: this.peer, qpn: this.number, owner: this.owner };
  }

  get address(): Gid {
    return this.nic.port.address;
  }

  /** Whether the path of its attributes names its peer, and so has to be resolved. */
  get followsPath(): boolean {
    return this.transport.hears === 'peer';
  }

  query(): QpAttributes {
    return { ...this.attributes, sendPsn: this.requester.nextPsn, receivePsn: this.responder.expectedPsn };
  }

  get isDraining(): boolean {
    return this.attributes.state === 'sqd' && !this.requester.isIdle;
  }

  /** Whether the last request that it has read has not started. */
  get isHoldingSend(): boolean {
    return this.requester.isHolding === true;
  }

  modify(changes: QpChanges): void {
    const { attributes } = this;
    // A program must be able to wind down on a device that has failed.
    if (changes.state === 'error' || changes.state === 'reset') this.acknowledgeNow();
    else this.run.attempt('modify_qp', this);
    const from = attributes.state;
    checkTransition(this.type, this.transport.attributes, from, changes);
    const { state = from, currentState: _checked, migrationState = this.migrationState, ...values } = changes;
    const peer = this.peerAfter(values);
    if (this.isDraining && state === 'sqd') throw new VerbsError('EBUSY', 'the send queue has not drained yet');

    Object.assign(attributes, values);
    this.migrationState = migrationState;
    if (values.path) this.marking = markingOf(values.path);
    if (peer) this.connectTo(peer);
    if (from === 'sqd' && state === 'rts' && this.drainsOnSignatureError && this.requester.isIdle) this.rereadSends();
    if (state !== from) this.enter(state);
    if (from === 'init' && state === 'rtr') this.responder.start(attributes.receivePsn);
    if (from === 'rtr' && state === 'rts') this.requester.start(attributes.sendPsn);
    if (state === 'sqd' && from === 'rts' && this.requester.isIdle) this.onDrained();
    this.checks?.onModified(changes);
    this.nic.engine.settle();
  }

  /** The driver has posted. Only in the error state need it say so of a receive. */
  wake(): void {
    this.nic.engine.wake(this);
  }

  /** Sends an acknowledgement that it has delayed. Call this before it stops answering. Its own turn can come, and fail it. */
  acknowledgeNow(): void {
    if (this.responder.sendDelayedAck()) this.nic.engine.transmit();
  }

  override destroy(): void {
    if (this.groups.length > 0) throw new VerbsError('EBUSY', 'the queue pair is still attached to a multicast group');
    this.acknowledgeNow();
    super.destroy();
    this.checks?.onDestroyed();
    this.requester.reset();
    this.nic.engine.resolveReferences();
    for (const timer of this.timers) timer.dispose();
    if (this.tryLinger()) this.nic.engine.timers.create(() => this.releaseNumber()).startFromNow(LINGER_MS);
    else this.releaseNumber();
  }

  transmit(budget: number): number {
    if (this.isDestroyed) return this.responder.transmit(budget);
    this.flushIfFailed();
    const sent = this.responder.transmit(budget);
    const { state } = this.attributes;
    return state === 'rts' || state === 'sqd' ? sent + this.requester.transmit(budget - sent) : sent;
  }

  hears(source: Gid): boolean {
    return source.equals(this.peer) || this.transport.hears !== 'peer';
  }

  /** False if the packet is not for this queue pair, or not now. */
  receive(packet: Packet): boolean {
    if (!this.admits(packet)) return false;
    this.noteReceived(packet);
    if (packet.qpn === MULTICAST_QPN) this.counters[Counter.MulticastReceived]++;
    if (packet.traits & Trait.Response) (this.requester as ReliableRequester).onResponse(packet);
    else this.onRequest(packet);
    return true;
  }

  /** False if anything is amiss with it. It has then had no effect, and must come packet by packet. */
  receiveBurst(burst: Packet): boolean {
    if (!this.admits(burst) || !this.takesBurstsOf(burst.mtu)) return false;
    const isResponse = (burst.traits & Trait.Response) !== 0;
    const isTaken = isResponse ? (this.requester as ReliableRequester).takeBurst(burst) : this.onRequestBurst(burst);
    if (isTaken) this.noteReceived(burst);
    return isTaken;
  }

  createTimer(onExpiry: () => void): Timer {
    const timer = this.nic.engine.timers.create(onExpiry);
    this.timers.push(timer);
    return timer;
  }

  afterCatchUp(callback: CaughtUp): void {
    this.route.afterCatchUp(callback);
  }

  draft(opcode: number, psn: Psn): Packet {
    const packet = this.nic.engine.outbox.draft;
    packet.begin(opcode, this.attributes.remoteQpn, psn);
    packet.destination = this.peer;
    packet.flowInfo = this.marking.flowInfo;
    packet.hopLimit = this.marking.hopLimit;
    return packet;
  }

  addressDatagram(packet: Packet, work: SendWork): number {
    const address = this.addressOf(work);
    if (address?.destination === undefined) return -1;
    this.redirect(packet, address.destination);
    copyMarking(address.marking, packet);
    return this.nic.port.mtu;
  }

  /** For a queue pair with no peer: says where the drafted packet goes. */
  redirect(packet: Packet, destination: Gid): void {
    packet.destination = destination;
    if (destination !== this.routedTo) this.chooseRoute(destination);
  }

  /** Without a destination: again, since its run's rules have changed. */
  chooseRoute(destination = this.routedTo): void {
    this.routedTo = destination;
    if (destination) this.route = this.nic.router.routeTo(destination, this.run, this);
  }

  /** The request itself, if it carries its address. */
  addressOf(work: SendWork): Pick<SendWork, 'destination' | 'marking'> | undefined {
    if (work.destination !== undefined) return work;
    const handle = this.nic.addressHandles.get(work.addressHandle);
    return handle?.pd === this.pd ? handle : undefined;
  }

  send(sender: DmaClient): void {
    const { outbox } = this.nic.engine;
    if (outbox.draft.qpn === MULTICAST_QPN) this.counters[Counter.MulticastSent]++;
    this.counters[Counter.SentPackets] += outbox.draft.count;
    this.counters[Counter.SentBytes] += wireLength(outbox.draft);
    this.checks?.onSending(outbox.draft);
    outbox.post(this.route, sender, this.run);
  }

  reportSignatureError(isSend: boolean, { cause, report }: SignatureError): void {
    const { attributes } = this;
    this.run.explain(`${this.name} reports a signature error: ${cause}`);
    this.nic.engine.publisher.stageReport(this, isSend, report);
    if (!isSend || !this.drainsOnSignatureError || attributes.state !== 'rts') return;
    attributes.notifyDrained = true;
    this.enter('sqd');
    if (this.requester.isIdle) this.onDrained();
  }

  onOverrun(): void {
    this.setCause('its completion queue has overrun; poll it sooner, or make it larger');
    this.fail('qp_fatal');
  }

  fail(event?: EventType): void {
    if (this.isDestroyed || this.attributes.state === 'error') return;
    if (event !== undefined) {
      this.run.explain(`${this.name} fails with the event ${event}: ${this.cause}`);
      this.request.onEvent(event);
    }
    this.enter('error');
  }

  failSends(): void {
    if (this.transport.stateAfterSendError === 'error') this.fail();
    else if (this.attributes.state !== 'error') this.enter('sqe');
  }

  onDrained(): void {
    if (!this.attributes.notifyDrained) return;
    // Its program looks for the report of the error as soon as it hears of the event.
    if (this.drainsOnSignatureError) this.nic.engine.publisher.afterwards(() => this.request.onEvent('sq_drained'));
    else this.request.onEvent('sq_drained');
  }

  /** The peer that a change connects it to, if it does. */
  protected peerAfter({ path, mtu = this.attributes.mtu }: QpChanges): Gid | undefined {
    if (!path) return undefined;
    const { port, router } = this.nic;
    const peer = this.run.resolve(port, path);
    if (peer.isMulticast) throw invalid(`a connected queue pair cannot send to the multicast address ${peer}`);
    const { segmentBytes } = router.routeTo(peer, this.run);
    if (mtu <= segmentBytes) return peer;
    throw invalid(`mtu is ${mtu}, but the interface of ${port.address} carries at most ${segmentBytes}`);
  }

  protected onRequest(packet: Packet): void {
    if (!this.hasHeardPeer) this.onFirstRequest();
    this.checks?.onRequest(packet);
    this.responder.onRequest(packet);
  }

  protected onRequestBurst(burst: Packet): boolean {
    if (!this.hasHeardPeer) this.onFirstRequest();
    return this.responder.takeBurst(burst);
  }

  protected onEntered(): void {}

  /** It has been destroyed. False if it need not answer any more. */
  protected tryLinger(): boolean {
    const lingers = this.hasHeardPeer && isReceiving(this.attributes.state) && !this.run.strict;
    if (!lingers || !(this.responder instanceof ReliableResponder)) return false;
    this.responder.linger();
    return true;
  }

  protected takesBurstsOf(mtu: number): boolean {
    return mtu === this.attributes.mtu;
  }

  protected admits({ opcode, source }: Packet): boolean {
    return (opcode & Service.Mask) === this.service && isReceiving(this.attributes.state) && this.hears(source);
  }

  private noteReceived(packet: Packet): void {
    this.counters[Counter.ReceivedPackets] += packet.count;
    this.counters[Counter.ReceivedBytes] += wireLength(packet);
    // A program may wait for this by looking at its memory between its polls.
    if (packet.traits & (Trait.Write | Trait.AtomicEth)) this.receiveCq?.poller?.noteProgress();
  }

  private enter(state: QpState): void {
    this.attributes.state = state;
    if (state === 'error' || state === 'reset') this.checks?.onStopped();
    if (state === 'reset' || state === 'rts') this.cause = undefined;
    this.onEntered();
    if (state === 'reset' || state === 'error') this.nic.engine.resolveReferences();
    if (state === 'reset') this.resetQueues();
    if (state === 'rts') this.wake();
    this.flushIfFailed();
    if (state === 'error' && this.hasSharedReceives)
      this.nic.engine.publisher.afterwards(() => this.request.onEvent('qp_last_wqe_reached'));
    this.request.onStateChange?.(state);
  }

  private rereadSends(): void {
    this.sends?.reread?.(this.isHoldingSend);
    this.requester.dropHeld?.();
  }

  private flushIfFailed(): void {
    const { state } = this.attributes;
    if (state === 'error' || state === 'sqe') this.requester.flush();
    if (state === 'error') this.responder.flush(this.srq === undefined);
  }

  private resetQueues(): void {
    this.requester.reset();
    this.responder.reset();
    this.requester.start(0);
    this.responder.start(0);
    this.clearRings();
    this.hasHeardPeer = false;
    this.drainsOnSignatureError = false;
    Object.assign(this.attributes, initialAttributes());
  }

  protected connectTo(peer: Gid): void {
    this.peer = peer;
    this.chooseRoute(peer);
    if (this.requester instanceof ReliableRequester) this.requester.useWindow(this.route.window);
  }

  private onFirstRequest(): void {
    this.hasHeardPeer = true;
    if (this.attributes.state === 'rtr' && this.transport.hears === 'peer') this.request.onEvent('comm_est');
  }

  private releaseNumber(): void {
    // A request that came while it lingered may have started one again.
    for (const timer of this.timers) timer.dispose();
    this.responder.reset();
    this.nic.queuePairs.delete(this.number);
    addCounters(this.nic.counters, this.counters);
    this.run.group.usage.onQpGone(this);
  }
}

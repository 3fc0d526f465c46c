/**
 * Dynamically connected transport. Its wire format is not public, so ours is a private extension: RC, in which every
 * request also says which episode of which initiator it belongs to. No round trip is spent on connecting.
 */

import { isReceiving, type QpAttributes, type QpChanges } from '../../model/attributes.js';
import type { Status } from '../../model/codes.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import { copyMarking, UNMARKED } from '../../model/marking.js';
import { hex } from '../../model/text.js';
import { type ReceiveWork, type SendWork, Word64 } from '../../model/work.js';
import type { InitiatorPort } from '../../transport/dc-requester.js';
import type {
  Copier,
  DmaClient,
  Keys,
  PendingCompletion,
  ResponderPort,
  SignatureError,
  Timer,
} from '../../transport/port.js';
import type { ReliableResponder } from '../../transport/reliable-responder.js';
import { Verdict } from '../../transport/responder.js';
import type { Service } from '../../wire/opcodes.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { Engine, Transmitter } from '../datapath/engine.js';
import { QueuePair } from './queue-pair.js';

/** A target forgets an initiator that has been silent for one to two of these, which outlasts any sane retry. */
const FORGET_MS = 60_000;

/** Neither end has a peer until its first request. */
abstract class DcQueuePair extends QueuePair {
  protected override peerAfter({ mtu }: QpChanges): Gid | undefined {
    return mtu && this.address;
  }

  override get followsPath(): boolean {
    return false;
  }
}

export class DcInitiator extends DcQueuePair implements InitiatorPort {
  /** Tells this queue pair from an earlier one with the same number. Small, so that V8 keeps it unboxed. */
  private readonly nonce = this.nic.random() >>> 2;
  private readonly accessKey = new Word64();
  private readonly episodeMarking = { ...UNMARKED };
  private episode = 0;
  private episodePsn: Psn = 0;
  readonly maxFailedStreams = this.request.maxFailedStreams ?? 1;
  readonly failedStreams = new Set<number>();

  /** Lets a stream that has failed send again. False if it has not failed. */
  resetStream(stream: number): boolean {
    return this.failedStreams.delete(stream);
  }

  onStreamFailed(): void {
    this.cause = undefined;
    this.wake();
  }

  isAimedAt(work: SendWork): boolean {
    const isSameTarget = work.remoteQpn === this.attributes.remoteQpn && work.accessKey.equals(this.accessKey);
    return isSameTarget && this.addressOf(work)?.destination?.equals(this.peer) === true;
  }

  aimAt(work: SendWork, firstPsn: Psn): boolean {
    const destination = this.addressOf(work)?.destination;
    if (destination === undefined || destination.isMulticast) return false;
    if (!destination.equals(this.peer)) this.connectTo(destination);
    this.attributes.remoteQpn = work.remoteQpn & 0xffffff;
    this.accessKey.copy(work.accessKey);
    copyMarking(work.marking, this.episodeMarking);
    this.marking = this.episodeMarking;
    this.episode = (this.episode + 1) | 0;
    this.episodePsn = firstPsn;
    return true;
  }

  override draft(opcode: number, psn: Psn): Packet {
    const packet = super.draft(opcode, psn);
    packet.accessKey.copy(this.accessKey);
    packet.sourceQpn = this.number;
    packet.nonce = this.nonce;
    packet.episode = this.episode;
    packet.episodePsn = this.episodePsn;
    return packet;
  }

  protected override onEntered(): void {
    if (this.attributes.state === 'reset') this.failedStreams.clear();
  }
}

/** A target's responder for one initiator. An error ends the episode, and the target goes on serving. */
export class Channel implements ResponderPort, Transmitter {
  isReady = false;
  wasHeard = true;
  readonly service: Service;
  readonly attributes: QpAttributes;
  readonly counters: Counters;
  readonly portCounters: Counters;
  readonly keys: Keys;
  readonly copier: Copier;
  private readonly responder: ReliableResponder;
  private episode: number;
  private hasFailed = false;

  constructor(
    readonly target: DcTarget,
    private readonly engine: Engine,
    private readonly peer: Gid,
    readonly initiatorQpn: number,
    firstEpisode: number,
  ) {
    this.service = target.service;
    this.attributes = target.attributes;
    this.counters = target.counters;
    this.portCounters = target.portCounters;
    this.keys = target.keys;
    this.copier = target.copier;
    this.responder = new target.transport.Responder(this as never) as ReliableResponder;
    this.episode = (firstEpisode - 1) | 0;
  }

  isFor(packet: Packet): boolean {
    return packet.sourceQpn === this.initiatorQpn && packet.source.equals(this.peer);
  }

  receive(packet: Packet, accessKey: Word64): void {
    if (!this.joinsEpisode(packet)) return;
    if (packet.accessKey.equals(accessKey)) this.responder.onRequest(packet);
    else
      this.responder.reject(
        packet,
        Verdict.AccessViolation,
        `the DC access key ${hex(packet.accessKey.toBigInt())} is wrong`,
      );
  }

  receiveBurst(burst: Packet, accessKey: Word64): boolean {
    return this.joinsEpisode(burst) && burst.accessKey.equals(accessKey) && this.responder.takeBurst(burst);
  }

  transmit(budget: number): number {
    return this.responder.transmit(budget);
  }

  createTimer(onExpiry: () => void): Timer {
    return this.engine.timers.create(onExpiry);
  }

  wake(): void {
    this.engine.wake(this);
  }

  draft(opcode: number, psn: Psn): Packet {
    const packet = this.target.draft(opcode, psn);
    this.target.redirect(packet, this.peer);
    packet.qpn = this.initiatorQpn;
    return packet;
  }

  send(sender: DmaClient): void {
    this.target.send(sender);
  }

  takeReceive(into: ReceiveWork): boolean {
    return this.target.takeReceive(into);
  }

  completeReceive(work: ReceiveWork, status: Status, firstPsn: Psn, lastPsn: Psn): PendingCompletion {
    const completion = this.target.completeReceive(work, status, firstPsn, lastPsn, this);
    completion.sourceQpn = this.initiatorQpn;
    return completion;
  }

  failCompletion(_isSend: boolean, psn: Psn): boolean {
    return this.engine.publisher.failStaged(this, false, psn);
  }

  reportSignatureError(isSend: boolean, error: SignatureError): void {
    this.target.reportSignatureError(isSend, error);
  }

  setCause(cause: string): void {
    this.target.cause = cause;
    this.target.run.explain(`${this.target.name} refuses a request from ${this.peer}: ${cause}`);
  }

  noteDrop(packet: Packet, cause: string): void {
    this.target.noteDrop(packet, cause);
  }

  noteLoss(what: string): void {
    this.target.noteLoss(what);
  }

  fail(): void {
    this.hasFailed = true;
    this.responder.flush(false);
  }

  /** Without a completion for the receive that it holds. */
  abandon(): void {
    this.responder.reset();
  }

  /** False if the packet's episode is over. */
  private joinsEpisode(packet: Packet): boolean {
    const age = (this.episode - packet.episode) | 0;
    this.wasHeard = true;
    if (age < 0) this.beginEpisode(packet);
    return age <= 0 && !this.hasFailed;
  }

  private beginEpisode({ episode, episodePsn }: Packet): void {
    this.responder.flush(false);
    this.responder.start(episodePsn);
    this.counters[Counter.DcEpisodes]++;
    this.episode = episode;
    this.hasFailed = false;
  }
}

export class DcTarget extends DcQueuePair {
  private readonly accessKey = new Word64();
  /** By the initiator's nonce. */
  private readonly channels = new Map<number, Channel>();
  private readonly idleTimer = this.createTimer(() => this.forgetSilent());

  constructor(...parameters: ConstructorParameters<typeof QueuePair>) {
    super(...parameters);
    this.accessKey.setBigInt(this.request.accessKey ?? 0n);
  }

  override destroy(): void {
    super.destroy();
    this.endChannels((channel) => channel.abandon());
  }

  protected override onRequest(packet: Packet): void {
    const channel = this.channels.get(packet.nonce) ?? this.openChannel(packet);
    if (channel?.isFor(packet)) channel.receive(packet, this.accessKey);
    else this.noteDrop(packet, 'the DC target has no room for this initiator');
  }

  protected override onRequestBurst(burst: Packet): boolean {
    const channel = this.channels.get(burst.nonce);
    return channel?.isFor(burst) === true && channel.receiveBurst(burst, this.accessKey);
  }

  protected override onEntered(): void {
    const { attributes } = this;
    attributes.maxDestReadAtomic = LIMITS.maxReadAtomic;
    if (!isReceiving(attributes.state)) this.endChannels((channel) => channel.fail());
  }

  private openChannel({ source, sourceQpn, nonce, episode }: Packet): Channel | undefined {
    if (this.channels.size === LIMITS.maxQp) return undefined;
    const channel = new Channel(this, this.nic.engine, source, sourceQpn, episode);
    this.channels.set(nonce, channel);
    if (!this.idleTimer.running) this.idleTimer.start(FORGET_MS);
    return channel;
  }

  private forgetSilent(): void {
    for (const [nonce, channel] of this.channels) {
      if (!channel.wasHeard && this.channels.delete(nonce)) channel.fail();
      channel.wasHeard = false;
    }
    if (this.channels.size > 0) this.idleTimer.start(FORGET_MS);
  }

  private endChannels(end: (channel: Channel) => void): void {
    this.channels.forEach(end);
    this.channels.clear();
  }
}

import { constants } from 'node:os';
import { DEFAULT_PKEY, mtuCode, type QpChanges, type QpState } from '../../model/attributes.js';
import { Access } from '../../model/codes.js';
import { invalid } from '../../model/errors.js';
import { LIMITS } from '../../model/limits.js';
import {
  About,
  type CmFields,
  type CmMessage,
  IP_HEADER_BYTES,
  privateDataBytes,
  RejectReason,
} from '../../wire/cm.js';
import { PSN_MASK } from '../../wire/psn.js';
import { guidOf } from '../port.js';
import { checkPrivateData, Exchange } from './exchange.js';
import type { CmId } from './id.js';
import { ACK_DELAY, ackTimeoutOf, MAX_RETRIES, millisecondsOf, RESPONSE_TIMEOUT, SERVICE_TIMEOUT } from './timing.js';
import {
  type CmEvent,
  CmEventType,
  type CmRoute,
  type ConnectionParameters,
  cmRefusal,
  NO_PARAMETERS,
} from './types.js';

type State =
  | 'new'
  | 'requestSent'
  | 'requestReceived'
  | 'replySent'
  | 'replyReceived'
  | 'established'
  | 'disconnectSent'
  | 'disconnectReceived'
  | 'rejected'
  | 'disconnected'
  | 'failed';

const OPENING: readonly State[] = ['requestSent', 'requestReceived', 'replySent', 'replyReceived'];
const ENDED: readonly State[] = ['rejected', 'disconnected', 'failed'];

export const TRANSPORTS = ['rc', 'uc'] as const;
const PERMISSIVE_LID = 0xffff;
const TIMED_OUT = -constants.errno.ETIMEDOUT;

/** What a peer offers, as this side's event shows it. */
function offerOf(message: CmMessage<'req' | 'rep'>, privateData: Uint8Array): ConnectionParameters {
  const vendor =
    message.kind === 'req'
      ? message.eceVendor
      : (message.eceVendorHigh << 16) | (message.eceVendorMiddle << 8) | message.eceVendorLow;
  return {
    ...NO_PARAMETERS,
    qpn: message.qpn,
    privateData,
    responderResources: message.initiatorDepth,
    initiatorDepth: message.responderResources,
    retryCount: message.kind === 'req' ? message.retryCount : 0,
    rnrRetry: message.rnrRetry,
    flowControl: message.flowControl === 1,
    srq: message.srq === 1,
    ece: { vendor, options: message.eceOptions },
  };
}

/** A connection: REQ, REP and RTU to open it, REJ to refuse it, DREQ and DREP to close it. */
export class Connection extends Exchange {
  private state: State = 'new';
  private offer: ConnectionParameters | undefined = undefined;
  private qpn = 0;
  /** The peer's wishes, until this side has replied with its own. */
  private depths: Pick<ConnectionParameters, 'responderResources' | 'initiatorDepth'> = NO_PARAMETERS;
  private rejection: Partial<CmFields<'rej'>> = {};
  private retryCount = 0;
  private ackTimeout = 0;
  /** Each side names the PSN that it expects first, as Linux reads the field. */
  private readonly receivePsn = this.manager.random() & PSN_MASK;
  private sendPsn = 0;

  connect(id: CmId, parameters: ConnectionParameters): void {
    const { mtu, trafficClass, flowLabel, hopLimit, packetLifeTime } = id.route as CmRoute;
    this.qpn = parameters.qpn;
    this.depths = parameters;
    this.retryCount = Math.min(parameters.retryCount, 7);
    this.ackTimeout = packetLifeTime + 1;
    this.tryMs = 2 * millisecondsOf(packetLifeTime) + millisecondsOf(RESPONSE_TIMEOUT);
    this.state = 'requestSent';
    this.sendUntilAnswered('req', {
      ...this.fieldsOf(parameters),
      ...id.requestFields(parameters.privateData),
      transport: TRANSPORTS.indexOf(id.type as 'rc'),
      remoteResponseTimeout: RESPONSE_TIMEOUT,
      localResponseTimeout: RESPONSE_TIMEOUT,
      maxRetries: MAX_RETRIES,
      retryCount: this.retryCount,
      ackTimeout: ackTimeoutOf(ACK_DELAY, packetLifeTime),
      pkey: DEFAULT_PKEY,
      mtuCode: mtuCode(mtu),
      localLid: PERMISSIVE_LID,
      remoteLid: PERMISSIVE_LID,
      localGid: this.manager.port.address.bytes,
      remoteGid: this.peer.bytes,
      trafficClass,
      flowLabel,
      hopLimit,
    });
  }

  /** Starts the passive side, and returns what its listener is to see. */
  takeRequest(request: CmMessage<'req'>): ConnectionParameters {
    this.transaction = request.transaction;
    this.tryMs = millisecondsOf(request.localResponseTimeout);
    this.retries = request.maxRetries;
    this.retryCount = request.retryCount;
    this.ackTimeout = Math.max(request.ackTimeout, 1);
    this.sendPsn = request.psn;
    this.state = 'requestReceived';
    return this.takeOffer(offerOf(request, request.privateData.subarray(IP_HEADER_BYTES)));
  }

  /** The passive side replies. The active side, which gives no parameters, says that it is ready. */
  accept(parameters: ConnectionParameters | undefined): void {
    if (this.state === 'requestReceived' && parameters) {
      checkPrivateData(parameters.privateData, privateDataBytes('rep'));
      this.qpn = parameters.qpn;
      this.depths = parameters;
      this.state = 'replySent';
      this.sendUntilAnswered('rep', { ...this.fieldsOf(parameters), ackDelay: ACK_DELAY });
    } else if (this.state === 'replyReceived' && !parameters) {
      this.state = 'established';
      this.send('rtu', {});
    } else {
      throw this.refusal('accepted');
    }
  }

  reject(privateData: Uint8Array, reason: number): void {
    checkPrivateData(privateData, privateDataBytes('rej'));
    if (!OPENING.includes(this.state)) throw this.refusal('rejected');
    const about = { requestReceived: About.Request, replyReceived: About.Reply }[this.state as string] ?? About.Other;
    this.sendRejection({ about, reason, privateData });
  }

  rejectIfOpen(): void {
    if (OPENING.includes(this.state)) this.reject(NO_PARAMETERS.privateData, RejectReason.Consumer);
  }

  /** As in Linux, it does nothing to a connection that is not established yet. */
  disconnect(): void {
    if (this.state === 'established') {
      this.state = 'disconnectSent';
      this.releaseRemoteQpn();
      this.transaction = BigInt(this.localId) | (1n << 32n);
      this.sendUntilAnswered('dreq', { remoteQpn: this.offer?.qpn });
    } else if (this.state === 'disconnectReceived') {
      this.send('drep', {});
      this.endAs('disconnected');
    } else if (OPENING.includes(this.state)) {
      this.run.explain(`disconnecting from ${this.peer} does nothing, since the connection is not established yet`);
    }
  }

  /** The queue pair has moved to its alternate path. There is none, so only the state is checked. */
  migrate(): void {
    if (this.state !== 'established') throw this.refusal('migrated');
  }

  /** Data has come before the RTU, which says as much. */
  establish(): void {
    if (this.state === 'established') throw cmRefusal('EISCONN', 'the connection is established already');
    if (this.state !== 'replySent') throw this.refusal('established');
    this.state = 'established';
    this.stopResending();
    this.emit({ type: CmEventType.Established });
  }

  /** The attributes that move the queue pair to `state`, but for those that its id knows. */
  qpChanges(id: CmId, state: QpState): QpChanges {
    const { offer, depths } = this;
    const refusal = (): Error => this.refusal(`asked for the attributes of ${state}`);
    if (!OPENING.includes(this.state) && this.state !== 'established') throw refusal();
    const isReliable = id.type === 'rc';
    if (state === 'init') {
      const answered = depths.responderResources ? Access.RemoteRead | Access.RemoteAtomic | Access.FlushGlobal : 0;
      return { access: Access.RemoteWrite | answered };
    }
    if (!offer || (state !== 'rtr' && state !== 'rts')) throw refusal();
    const depth = (wanted: number): number => Math.min(wanted, LIMITS.maxReadAtomic);
    if (state === 'rtr') {
      const reliable = { maxDestReadAtomic: depth(depths.responderResources), minRnrTimer: 0 };
      return {
        path: id.path,
        mtu: id.route?.mtu,
        remoteQpn: offer.qpn,
        receivePsn: this.receivePsn,
        ...(isReliable && reliable),
      };
    }
    const timeout = id.options.ackTimeout ?? this.ackTimeout;
    const reliable = {
      timeout,
      retryCount: this.retryCount,
      rnrRetry: offer.rnrRetry,
      maxReadAtomic: depth(depths.initiatorDepth),
    };
    return { sendPsn: this.sendPsn, ...(isReliable && reliable) };
  }

  onMessage(message: CmMessage): void {
    const { state } = this;
    if (message.kind === 'req') this.onDuplicateRequest();
    else if (message.kind === 'rep') this.onReply(message);
    else if (message.kind === 'dreq') this.onDisconnectRequest(message);
    else if (message.kind === 'mra') this.onReceiptAcknowledged(message);
    else if (message.kind === 'rtu' && state === 'replySent') this.establish();
    else if (message.kind === 'drep' && state === 'disconnectSent')
      this.endAs('disconnected', { type: CmEventType.Disconnected });
    else if (message.kind === 'rej') this.onRejection(message);
  }

  /** For a fault rule: as if both sides had disconnected at once. False if it is not connected. */
  sever(): boolean {
    if (this.state !== 'established' && this.state !== 'replySent') return false;
    this.disconnect();
    this.onPeerLeft(this.transaction);
    return true;
  }

  protected onTimeout(): void {
    if (this.state === 'disconnectSent')
      this.endAs('disconnected', { type: CmEventType.Disconnected, status: TIMED_OUT });
    else this.endAs('failed', { type: CmEventType.Unreachable, status: TIMED_OUT });
  }

  protected onIdDestroyed(): void {
    if (this.state === 'requestSent') {
      const info = guidOf(this.manager.port.address);
      this.sendRejection({ about: About.Other, reason: RejectReason.Timeout, info, infoLength: info.length });
    } else {
      this.rejectIfOpen();
      this.disconnect();
    }
  }

  protected override onTimewaitExit(): void {
    if (this.state === 'disconnected') this.emit({ type: CmEventType.TimewaitExit });
  }

  private onDuplicateRequest(): void {
    if (this.state === 'requestReceived') this.send('mra', { about: About.Request, serviceTimeout: SERVICE_TIMEOUT });
    else if (this.state === 'replySent' || this.state === 'rejected') this.sendAgain();
  }

  private onReceiptAcknowledged({ about, serviceTimeout }: CmMessage<'mra'>): void {
    const isAwaited = this.state === (about === About.Request ? 'requestSent' : 'replySent') && about <= About.Reply;
    if (isAwaited) this.extendWait(millisecondsOf(serviceTimeout) + millisecondsOf(this.ackTimeout));
  }

  private onRejection({ about, reason, privateData }: CmMessage<'rej'>): void {
    const { state } = this;
    if (ENDED.includes(state) || state === 'disconnectReceived') return;
    // A duplicate of our request may be rejected after the first was accepted.
    if (about === About.Request && state !== 'requestSent') return;
    this.endAs('failed', { type: CmEventType.Rejected, status: reason, parameters: { ...NO_PARAMETERS, privateData } });
  }

  private onReply(reply: CmMessage<'rep'>): void {
    if (this.state === 'requestSent') {
      if (this.manager.refuseIfStale(this.peer, reply, this.run)) return;
      this.stopResending();
      this.state = 'replyReceived';
      this.remoteId = reply.localId;
      this.sendPsn = reply.psn;
      this.ackTimeout = ackTimeoutOf(reply.ackDelay, this.ackTimeout - 1);
      this.emit({ type: CmEventType.ConnectResponse, parameters: this.takeOffer(offerOf(reply, reply.privateData)) });
    } else if (this.state === 'replyReceived') {
      this.send('mra', { about: About.Reply, serviceTimeout: SERVICE_TIMEOUT });
    } else if (this.state === 'established') {
      this.sendAgain();
    } else if (this.state === 'rejected') {
      // A request that was cancelled before its reply could not name the peer's id.
      this.send('rej', { ...this.rejection, remoteId: reply.localId });
    }
  }

  private onDisconnectRequest(request: CmMessage<'dreq'>): void {
    const { state } = this;
    if (request.remoteQpn !== this.qpn) return;
    if (ENDED.includes(state)) this.manager.answer(this.peer, request, 'drep', {}, this.run);
    this.onPeerLeft(request.transaction);
  }

  private onPeerLeft(transaction: bigint): void {
    const { state } = this;
    if (state !== 'replySent' && state !== 'established' && state !== 'disconnectSent') return;
    this.transaction = transaction;
    this.state = 'disconnectReceived';
    this.stopResending();
    this.releaseRemoteQpn();
    this.emit({ type: CmEventType.Disconnected });
    // As in Linux, the answer waits until this side has disconnected too.
    if (state === 'disconnectSent') this.disconnect();
  }

  private takeOffer(offer: ConnectionParameters): ConnectionParameters {
    this.offer = offer;
    this.depths = offer;
    this.manager.remoteQpns.claim(this, offer.qpn);
    return offer;
  }

  /**
   * Linux keeps the number until the DREP. But a software NIC that starts again counts its queue pairs from the
   * beginning, and would be rejected for as long as a program kept an id that is disconnected.
   */
  private releaseRemoteQpn(): void {
    if (this.offer) this.manager.remoteQpns.release(this, this.offer.qpn);
  }

  private sendRejection(rejection: Partial<CmFields<'rej'>>): void {
    this.rejection = rejection;
    this.send('rej', rejection);
    this.endAs('rejected');
  }

  private fieldsOf(parameters: ConnectionParameters): Partial<CmFields<'req'> & CmFields<'rep'>> {
    const { vendor, options } = parameters.ece;
    return {
      eceOptions: options,
      eceVendor: vendor,
      eceVendorHigh: vendor >> 16,
      eceVendorMiddle: vendor >> 8,
      eceVendorLow: vendor,
      qpn: parameters.qpn,
      psn: this.receivePsn,
      responderResources: parameters.responderResources,
      initiatorDepth: parameters.initiatorDepth,
      rnrRetry: Math.min(parameters.rnrRetry, 7),
      flowControl: Number(parameters.flowControl),
      srq: Number(parameters.srq),
      guid: guidOf(this.manager.port.address),
      privateData: parameters.privateData,
    };
  }

  private endAs(state: State, event?: CmEvent): void {
    this.state = state;
    this.releaseRemoteQpn();
    this.end();
    if (event) this.emit(event);
  }

  private refusal(action: string): Error {
    return invalid(`a connection in the state ${this.state} cannot be ${action}`);
  }
}

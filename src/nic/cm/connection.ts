import { constants } from 'node:os';
import {
  DEFAULT_PKEY,
  MTUS,
  type Mtu,
  mtuCode,
  mtuOfCode,
  type QpChanges,
  type QpState,
} from '../../model/attributes.js';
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
import { DEFAULT_HOP_LIMIT } from '../../wire/ip.js';
import { PSN_MASK } from '../../wire/psn.js';
import { guidOf } from '../port.js';
import { checkPrivateData, Exchange, MAX_RESENDS } from './exchange.js';
import type { CmId } from './id.js';
import { type CmEvent, CmEventType, type ConnectionParameters, NO_PARAMETERS } from './types.js';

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

/** Times are exponents of 4.096 µs: about 1 s for our answers, and a minute for a program that must decide. */
const RESPONSE_TIMEOUT = 18;
const SERVICE_TIMEOUT = 24;
export const ACK_DELAY = 15;
export const DEFAULT_ACK_TIMEOUT = 16;

export const TRANSPORTS = ['rc', 'uc'] as const;
const PERMISSIVE_LID = 0xffff;
const TIMED_OUT = -constants.errno.ETIMEDOUT;

/** What a peer offers, as this side's event shows it. */
function offerOf(message: CmMessage<'req' | 'rep'>, privateData: Uint8Array): ConnectionParameters {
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
  };
}

/** A connection: REQ, REP and RTU to open it, REJ to refuse it, DREQ and DREP to close it. */
export class Connection extends Exchange {
  private state: State = 'new';
  private offer: ConnectionParameters | undefined = undefined;
  private mtu: Mtu = MTUS[0];
  private retryCount = 0;
  private ackTimeout = 0;
  /** Each side names the PSN that it expects first, as Linux reads the field. */
  private readonly receivePsn = this.manager.random() & PSN_MASK;
  private sendPsn = 0;

  connect(id: CmId, parameters: ConnectionParameters): void {
    const { address, mtu } = this.manager.port;
    this.mtu = mtu;
    this.retryCount = Math.min(parameters.retryCount, 7);
    this.ackTimeout = id.options.ackTimeout ?? DEFAULT_ACK_TIMEOUT;
    this.state = 'requestSent';
    this.sendUntilAnswered('req', {
      ...this.fieldsOf(parameters),
      ...id.requestFields(parameters.privateData),
      transport: TRANSPORTS.indexOf(id.type as 'rc'),
      remoteResponseTimeout: RESPONSE_TIMEOUT,
      localResponseTimeout: RESPONSE_TIMEOUT,
      maxRetries: MAX_RESENDS,
      retryCount: this.retryCount,
      ackTimeout: this.ackTimeout,
      pkey: DEFAULT_PKEY,
      mtuCode: mtuCode(mtu),
      localLid: PERMISSIVE_LID,
      remoteLid: PERMISSIVE_LID,
      localGid: address.bytes,
      remoteGid: this.peer.bytes,
      trafficClass: id.options.trafficClass,
      hopLimit: DEFAULT_HOP_LIMIT,
    });
  }

  /** Starts the passive side, and returns what its listener is to see. */
  takeRequest(request: CmMessage<'req'>): ConnectionParameters {
    this.transaction = request.transaction;
    this.mtu = mtuOfCode(request.mtuCode) as Mtu;
    this.retryCount = request.retryCount;
    this.ackTimeout = request.ackTimeout;
    this.sendPsn = request.psn;
    this.state = 'requestReceived';
    this.offer = offerOf(request, request.privateData.subarray(IP_HEADER_BYTES));
    return this.offer;
  }

  /** The passive side replies. The active side, which gives no parameters, says that it is ready. */
  accept(parameters: ConnectionParameters | undefined): void {
    if (this.state === 'requestReceived' && parameters) {
      checkPrivateData(parameters.privateData, privateDataBytes('rep'));
      this.state = 'replySent';
      this.sendUntilAnswered('rep', { ...this.fieldsOf(parameters), ackDelay: ACK_DELAY });
    } else if (this.state === 'replyReceived') {
      this.state = 'established';
      this.send('rtu', {});
    } else {
      throw this.refusal('accepted');
    }
  }

  reject(privateData: Uint8Array, reason: number): void {
    checkPrivateData(privateData, privateDataBytes('rej'));
    if (!OPENING.includes(this.state) || this.state === 'requestSent') throw this.refusal('rejected');
    const about = { requestReceived: About.Request, replyReceived: About.Reply }[this.state as string] ?? About.Other;
    this.send('rej', { about, reason, privateData });
    this.endAs('rejected');
  }

  disconnect(): void {
    if (this.state === 'established' || this.state === 'replySent') {
      this.state = 'disconnectSent';
      this.transaction = BigInt(this.localId) | (1n << 32n);
      this.sendUntilAnswered('dreq', { remoteQpn: this.offer?.qpn });
    } else if (this.state === 'disconnectReceived') {
      this.send('drep', {});
      this.endAs('disconnected');
    }
  }

  /** Data has come before the RTU, which says as much. */
  establish(): void {
    if (this.state !== 'replySent') throw this.refusal('established');
    this.state = 'established';
    this.stopResending();
    this.emit({ type: CmEventType.Established });
  }

  /** The attributes that move the queue pair to `state`, but for those that its id knows. */
  qpChanges(id: CmId, state: QpState): QpChanges {
    const { offer } = this;
    const isReliable = id.type === 'rc';
    if (state === 'init') {
      const answered = offer?.responderResources ? Access.RemoteRead | Access.RemoteAtomic | Access.FlushGlobal : 0;
      return { access: Access.RemoteWrite | answered };
    }
    if (!offer || (state !== 'rtr' && state !== 'rts')) throw this.refusal(`asked for the attributes of ${state}`);
    const depth = (wanted: number): number => Math.min(wanted, LIMITS.maxReadAtomic);
    if (state === 'rtr') {
      const reliable = { maxDestReadAtomic: depth(offer.responderResources), minRnrTimer: 0 };
      return {
        path: id.path,
        mtu: this.mtu,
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
      maxReadAtomic: depth(offer.initiatorDepth),
    };
    return { sendPsn: this.sendPsn, ...(isReliable && reliable) };
  }

  onMessage(message: CmMessage): void {
    const { state } = this;
    if (message.kind === 'req') this.onDuplicateRequest();
    else if (message.kind === 'rep') this.onReply(message);
    else if (message.kind === 'dreq') this.onDisconnectRequest(message);
    else if (message.kind === 'mra' && (state === 'requestSent' || state === 'replySent')) this.keepWaiting();
    else if (message.kind === 'rtu' && state === 'replySent') this.establish();
    else if (message.kind === 'drep' && state === 'disconnectSent')
      this.endAs('disconnected', { type: CmEventType.Disconnected });
    else if (message.kind === 'rej' && (OPENING.includes(state) || state === 'established')) {
      const parameters = { ...NO_PARAMETERS, privateData: message.privateData };
      this.endAs('failed', { type: CmEventType.Rejected, status: message.reason, parameters });
    }
  }

  protected onTimeout(): void {
    if (this.state === 'disconnectSent')
      this.endAs('disconnected', { type: CmEventType.Disconnected, status: TIMED_OUT });
    else this.endAs('failed', { type: CmEventType.Unreachable, status: TIMED_OUT });
  }

  protected onIdDestroyed(): void {
    if (this.state === 'requestSent') {
      const info = guidOf(this.manager.port.address);
      this.send('rej', { about: About.Other, reason: RejectReason.Timeout, info, infoLength: info.length });
      this.endAs('rejected');
    } else if (OPENING.includes(this.state)) {
      this.reject(NO_PARAMETERS.privateData, RejectReason.Consumer);
    } else {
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

  private onReply(reply: CmMessage<'rep'>): void {
    if (this.state === 'requestSent') {
      this.stopResending();
      this.state = 'replyReceived';
      this.remoteId = reply.localId;
      this.sendPsn = reply.psn;
      this.offer = offerOf(reply, reply.privateData);
      this.emit({ type: CmEventType.ConnectResponse, parameters: this.offer });
    } else if (this.state === 'replyReceived') {
      this.send('mra', { about: About.Reply, serviceTimeout: SERVICE_TIMEOUT });
    } else if (this.state === 'established' || this.state === 'rejected') {
      this.sendAgain();
    }
  }

  private onDisconnectRequest(request: CmMessage<'dreq'>): void {
    // Only a peer that has sent its RTU disconnects, so that was lost.
    if (this.state === 'replySent') this.establish();
    const { state } = this;
    if (state !== 'established' && state !== 'disconnectSent' && state !== 'disconnected') return;
    this.transaction = request.transaction;
    this.state = 'disconnectReceived';
    if (state !== 'disconnected') this.emit({ type: CmEventType.Disconnected });
    // As in Linux, the answer waits until this side has disconnected too.
    if (state !== 'established') this.disconnect();
  }

  private fieldsOf(parameters: ConnectionParameters): Partial<CmFields<'req'> & CmFields<'rep'>> {
    return {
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
    this.end();
    if (event) this.emit(event);
  }

  private refusal(action: string): Error {
    return invalid(`a connection in the state ${this.state} cannot be ${action}`);
  }
}

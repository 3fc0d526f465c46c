/** All that differs from one transport to the next. */
import type { QpType, TransportName } from '../../model/attributes.js';
import { DcRequester } from '../../transport/dc-requester.js';
import type { RequestHandler, SendQueueHandler } from '../../transport/port.js';
import { ReliableRequester } from '../../transport/reliable-requester.js';
import { ReliableResponder } from '../../transport/reliable-responder.js';
import { SrdRequester } from '../../transport/srd/requester.js';
import { SrdResponder } from '../../transport/srd/responder.js';
import { DatagramRequester, UnreliableRequester } from '../../transport/unreliable-requester.js';
import { DatagramResponder, UnreliableResponder } from '../../transport/unreliable-responder.js';
import { Service } from '../../wire/opcodes.js';
import { RawQueuePair } from '../ethernet/raw-queue-pair.js';
import { RawRequester } from '../ethernet/raw-requester.js';
import { RawResponder } from '../ethernet/raw-responder.js';
import { DcInitiator, DcTarget } from './dc.js';
import { QueuePair } from './queue-pair.js';
import { SrdQueuePair } from './srd.js';
import type { AttributeName, TransportAttributes } from './transitions.js';
import { XrcTarget } from './xrc.js';

export interface Transport {
  /** The high bits of its packets' opcodes. */
  readonly service: Service;
  /** It takes the same work requests as this type does, or some of them. */
  readonly requestsOf: QpType;
  /** Whom it hears: its peer alone, anyone, or anyone and also multicast groups. */
  readonly hears: 'peer' | 'anyone' | 'groups';
  /** Where a failed send leaves it. In `sqe` it goes on receiving. */
  readonly stateAfterSendError: 'error' | 'sqe' | 'rts';
  readonly attributes: TransportAttributes;
  readonly QueuePair: typeof QueuePair;
  /** Each is given an instance of the row's `QueuePair`. */
  readonly Requester: new (
    qp: never,
  ) => SendQueueHandler;
  readonly Responder: new (qp: never) => RequestHandler;
}

const PEER: AttributeName[] = ['path', 'mtu', 'remoteQpn', 'receivePsn'];
const OF_RESPONDER: AttributeName[] = ['maxDestReadAtomic', 'minRnrTimer'];
const RETRIES_AND_DEPTH: AttributeName[] = ['retryCount', 'rnrRetry', 'maxReadAtomic'];

const UC_ATTRIBUTES: TransportAttributes = {
  init: ['pkeyIndex', 'port', 'access'],
  rtr: { required: PEER, optional: ['pkeyIndex', 'access'] },
  rts: { required: ['sendPsn'] },
  sending: ['currentState', 'access', 'migrationState'],
  draining: ['notifyDrained'],
  drained: ['pkeyIndex', 'access', 'path', 'migrationState'],
};

const RC_ATTRIBUTES: TransportAttributes = {
  ...UC_ATTRIBUTES,
  rtr: { ...UC_ATTRIBUTES.rtr, required: [...PEER, ...OF_RESPONDER] },
  rts: { required: ['sendPsn', 'timeout', ...RETRIES_AND_DEPTH] },
  sending: [...UC_ATTRIBUTES.sending, 'minRnrTimer'],
  drained: [...UC_ATTRIBUTES.drained, 'port', 'timeout', ...RETRIES_AND_DEPTH, ...OF_RESPONDER],
};

const UD_ATTRIBUTES: TransportAttributes = {
  init: ['pkeyIndex', 'port', 'qkey'],
  rtr: { optional: ['pkeyIndex', 'qkey'] },
  rts: { required: ['sendPsn'] },
  sending: ['currentState', 'qkey'],
  draining: ['notifyDrained'],
  drained: ['pkeyIndex', 'qkey'],
};

const RC: Transport = {
  service: Service.Rc,
  requestsOf: 'rc',
  hears: 'peer',
  stateAfterSendError: 'error',
  attributes: RC_ATTRIBUTES,
  QueuePair,
  Requester: ReliableRequester,
  Responder: ReliableResponder,
};

export const TRANSPORTS: Record<TransportName, Transport> = {
  rc: RC,
  uc: {
    service: Service.Uc,
    requestsOf: 'uc',
    hears: 'peer',
    stateAfterSendError: 'sqe',
    attributes: UC_ATTRIBUTES,
    QueuePair,
    Requester: UnreliableRequester,
    Responder: UnreliableResponder,
  },
  ud: {
    service: Service.Ud,
    requestsOf: 'ud',
    hears: 'groups',
    stateAfterSendError: 'sqe',
    attributes: UD_ATTRIBUTES,
    QueuePair,
    Requester: DatagramRequester,
    Responder: DatagramResponder,
  },
  // As in Linux, either end of XRC takes all that RC needs, and has no use for the other end's part.
  xrc_initiator: {
    ...RC,
    service: Service.Xrc,
    attributes: { ...RC_ATTRIBUTES, rtr: { required: PEER, optional: ['pkeyIndex', 'access', ...OF_RESPONDER] } },
  },
  xrc_target: {
    ...RC,
    service: Service.Xrc,
    attributes: { ...RC_ATTRIBUTES, rts: { required: ['sendPsn', 'timeout'], optional: RETRIES_AND_DEPTH } },
    QueuePair: XrcTarget,
  },
  dc_initiator: {
    ...RC,
    service: Service.Dc,
    attributes: {
      ...RC_ATTRIBUTES,
      init: ['pkeyIndex', 'port'],
      rtr: { required: ['mtu'], optional: ['pkeyIndex', 'path'] },
    },
    QueuePair: DcInitiator,
    Requester: DcRequester,
  },
  dc_target: {
    ...RC,
    service: Service.Dc,
    hears: 'anyone',
    attributes: { ...RC_ATTRIBUTES, rtr: { ...RC_ATTRIBUTES.rtr, required: ['path', 'mtu', 'minRnrTimer'] } },
    QueuePair: DcTarget,
  },
  srd: {
    service: Service.Srd,
    requestsOf: 'rc',
    hears: 'anyone',
    stateAfterSendError: 'rts',
    attributes: { ...UD_ATTRIBUTES, rts: { required: ['sendPsn'], optional: ['rnrRetry'] } },
    QueuePair: SrdQueuePair,
    Requester: SrdRequester,
    Responder: SrdResponder,
  },
  raw: {
    service: Service.None,
    requestsOf: 'ud',
    hears: 'groups',
    stateAfterSendError: 'sqe',
    attributes: { init: ['port'], rtr: {}, rts: {}, sending: [], draining: [], drained: [] },
    QueuePair: RawQueuePair,
    Requester: RawRequester,
    Responder: RawResponder,
  },
};

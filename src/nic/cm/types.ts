import type { Mtu, Path } from '../../model/attributes.js';
import { type ErrorCode, VerbsError } from '../../model/errors.js';
import type { CmId } from './id.js';

/** Each has ports of its own. The numbers are librdmacm's, and go into the service id. */
export const enum PortSpace {
  Ipoib = 0x0002,
  Tcp = 0x0106,
  Udp = 0x0111,
  Ib = 0x013f,
}

/** The Q_Key of the UDP port space. */
export const CM_QKEY = 0x01234567;

/** The path record of an id. The active side chooses it, and its request tells the passive side. */
export interface CmRoute {
  readonly mtu: Mtu;
  readonly trafficClass: number;
  readonly flowLabel: number;
  readonly hopLimit: number;
  readonly packetLifeTime: number;
}

/** Enhanced connection establishment: a vendor's options, which only the two programs read. */
export interface Ece {
  readonly vendor: number;
  readonly options: number;
}

/** What one side offers. In an event the two depths are the peer's, turned round to fit this side. */
export interface ConnectionParameters {
  readonly qpn: number;
  readonly qkey: number;
  readonly privateData: Uint8Array;
  readonly responderResources: number;
  readonly initiatorDepth: number;
  readonly retryCount: number;
  readonly rnrRetry: number;
  readonly flowControl: boolean;
  readonly srq: boolean;
  readonly ece: Ece;
}

export const NO_PARAMETERS: ConnectionParameters = {
  qpn: 0,
  qkey: 0,
  privateData: new Uint8Array(0),
  responderResources: 0,
  initiatorDepth: 0,
  retryCount: 0,
  rnrRetry: 0,
  flowControl: false,
  srq: false,
  ece: { vendor: 0, options: 0 },
};

/** In the order of `enum rdma_cm_event_type`. */
export const enum CmEventType {
  AddressResolved,
  AddressError,
  RouteResolved,
  RouteError,
  ConnectRequest,
  ConnectResponse,
  ConnectError,
  Unreachable,
  Rejected,
  Established,
  Disconnected,
  DeviceRemoval,
  MulticastJoin,
  MulticastError,
  AddressChange,
  TimewaitExit,
  AddressInfoResolved,
  AddressInfoError,
  User,
  Internal,
}

export interface CmEvent {
  readonly type: CmEventType;
  /** A reject's reason, or a negated errno. */
  readonly status?: number;
  readonly parameters?: ConnectionParameters;
  /** The way to a datagram peer. */
  readonly path?: Path;
  /** The new id of a connection request. */
  readonly child?: CmId;
  /** Of an event that the program or its library wrote. */
  readonly argument?: Uint8Array;
}

/** Only librdmacm can get these codes, so the public `ErrorCode` lacks them. */
export const cmRefusal = (code: 'EISCONN' | 'ENOSYS' | 'ENXIO', message: string): VerbsError =>
  new VerbsError(code as ErrorCode, message);

import { checkChoice, checkRange } from './errors.js';
import type { Gid } from './gid.js';
import { LIMITS } from './limits.js';

export const QP_TYPES = ['rc', 'uc', 'ud'] as const;
export type QpType = (typeof QP_TYPES)[number];

/** All that the NIC has. An initiator only sends and a target only receives, so each can serve many peers. */
export type TransportName = QpType | 'xrc_initiator' | 'xrc_target' | 'dc_initiator' | 'dc_target' | 'srd' | 'raw';

/** In the order of `enum ibv_qp_state`. */
export const QP_STATES = ['reset', 'init', 'rtr', 'rts', 'sqd', 'sqe', 'error'] as const;
export type QpState = (typeof QP_STATES)[number];

export const isReceiving = (state: QpState): boolean =>
  state === 'rtr' || state === 'rts' || state === 'sqd' || state === 'sqe';

/** Whether a send may be posted. In the two error states it is flushed. */
export const acceptsSends = (state: QpState): boolean => state !== 'reset' && state !== 'init' && state !== 'rtr';

export const MTUS = [256, 512, 1024, 2048, 4096] as const;
export type Mtu = (typeof MTUS)[number];

/** The verbs and the connection manager number the MTUs from 1. */
export const mtuCode = (mtu: Mtu): number => MTUS.indexOf(mtu) + 1;
export const mtuOfCode = (code: number): Mtu | undefined => MTUS[code - 1];

/** Where a queue pair or an address handle sends. */
export interface Path {
  readonly gid: Gid;
  readonly sourceGidIndex: number;
  readonly hopLimit: number;
  readonly trafficClass: number;
  readonly flowLabel: number;
  readonly serviceLevel: number;
}

export interface QpAttributes {
  state: QpState;
  port: number;
  pkeyIndex: number;
  /** `Access` bits: what the peer may do. */
  access: number;
  qkey: number;
  path: Path | undefined;
  mtu: Mtu;
  remoteQpn: number;
  receivePsn: number;
  sendPsn: number;
  /** An acknowledgement is awaited for 4.096 µs × 2^timeout, and for ever if it is 0. */
  timeout: number;
  retryCount: number;
  /** 7 retries for ever. */
  rnrRetry: number;
  minRnrTimer: number;
  maxReadAtomic: number;
  maxDestReadAtomic: number;
  notifyDrained: boolean;
}

/** The keys that are present are the attribute mask. With no alternate path, the state of migration has no effect. */
export type QpChanges = Partial<QpAttributes> & { currentState?: QpState; migrationState?: number };

export interface QpCapacity {
  /** Requests in the send queue. */
  readonly maxSend: number;
  /** Requests in the receive queue. */
  readonly maxReceive: number;
  /** Elements of a send's scatter list. */
  readonly maxSendSge: number;
  /** Elements of a receive's scatter list. */
  readonly maxReceiveSge: number;
  /** Bytes that can go inline. */
  readonly maxInline: number;
}

export const NO_CAPACITY: QpCapacity = { maxSend: 0, maxReceive: 0, maxSendSge: 0, maxReceiveSge: 0, maxInline: 0 };

export interface PortAttributes {
  readonly number: number;
  readonly state: 'down' | 'init' | 'armed' | 'active';
  readonly mtu: Mtu;
}

/** As `rnrRetry`. */
export const RNR_FOR_EVER = 7;

/** Every device has this one port, and it has this one P_Key. */
export const PORT_NUMBER = 1;
export const DEFAULT_PKEY = 0xffff;

/** The `qpn` of a datagram to a multicast group. */
export const MULTICAST_QPN = 0xffffff;

const RANGES: Partial<Record<keyof QpChanges, readonly [least: number, most: number]>> = {
  port: [PORT_NUMBER, PORT_NUMBER],
  pkeyIndex: [0, 0],
  qkey: [0, 0xffffffff],
  remoteQpn: [0, 0xffffff],
  receivePsn: [0, 0xffffff],
  sendPsn: [0, 0xffffff],
  timeout: [0, 31],
  retryCount: [0, 7],
  rnrRetry: [0, 7],
  minRnrTimer: [0, 31],
  maxReadAtomic: [0, LIMITS.maxReadAtomic],
  maxDestReadAtomic: [0, LIMITS.maxReadAtomic],
};

/** Our own interfaces check all. Linux's drivers check only some, and so does the NIC. */
export function checkAttributeRanges(changes: QpChanges, names = Object.keys(changes) as (keyof QpChanges)[]): void {
  for (const name of names) {
    const range = RANGES[name];
    if (range && name in changes) checkRange(name, changes[name], ...range);
  }
  if ('mtu' in changes) checkChoice('mtu', changes.mtu, MTUS);
}

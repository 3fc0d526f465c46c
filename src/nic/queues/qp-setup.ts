/** What a queue pair is made of, and whom it is connected to. */
import type { QpChanges, QpState, QpType, QpVariant } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import { invalid } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { SERVICES, Service } from '../../wire/opcodes.js';
import type { Port } from '../port.js';
import type { ProtectionDomain } from '../resources.js';
import type { ReceiveSource, SendSource } from '../seam.js';
import type { CompletionQueue } from './completion-queue.js';
import type { QueuePair } from './queue-pair.js';
import type { SharedReceiveQueue } from './shared-receive-queue.js';

export interface QpRequest {
  readonly type: QpType;
  /** With the type `rc`, or `ud` for `raw`. A target has no sends, and an initiator no receives; nor has an XRC target, whose `pd` is its domain. */
  readonly variant?: QpVariant;
  /** Of a DC target. */
  readonly accessKey?: bigint;
  readonly pd: ProtectionDomain;
  readonly sendCq?: CompletionQueue;
  readonly receiveCq?: CompletionQueue;
  readonly sends?: SendSource;
  readonly receives?: ReceiveSource | SharedReceiveQueue;
  readonly signalAll: boolean;
  /** What it sends to a group does not come back to it. */
  readonly ignoresOwnMulticast?: boolean;
  /** Its number is a multiple of this. */
  readonly qpnAlignment?: number;
  /** Or lies this far past such a multiple. */
  readonly qpnRemainder?: number;
  /** Whether it may learn why the queue pair of this NIC with that number refused it. By default it may ask any NIC. */
  readonly mayAsk?: (qpn: number) => boolean;
  readonly onEvent: EventListener;
  readonly onStateChange?: (state: QpState) => void;
}

const VARIANT_SERVICES = {
  xrc_initiator: Service.Xrc,
  xrc_target: Service.Xrc,
  dc_initiator: Service.Dc,
  dc_target: Service.Dc,
  raw: Service.Ud,
};

export const serviceOf = ({ type, variant }: QpRequest): Service =>
  variant ? VARIANT_SERVICES[variant] : SERVICES[type];

/** The peer that a change connects a queue pair to, if it does. DC has none until its first request. */
export function peerAfter(port: Port, qp: QueuePair, { path, mtu: wanted }: QpChanges): Gid | undefined {
  const mtu = wanted ?? qp.attributes.mtu;
  if (qp.service === Service.Dc) return wanted && port.address;
  if (!path) return undefined;
  const address = port.route(path);
  if (address.isMulticast) throw invalid(`a connected queue pair cannot send to the multicast address ${address}`);
  if (mtu > port.mtu && address !== port.address) {
    throw invalid(`mtu is ${mtu}, but the interface of ${port.address} carries at most ${port.mtu}`);
  }
  return address;
}

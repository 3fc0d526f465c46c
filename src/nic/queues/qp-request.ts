import type { QpState, TransportName } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import type { Gid } from '../../model/gid.js';
import type { ProtectionDomain } from '../resources.js';
import type { ReceiveSource, SendSource } from '../seam.js';
import type { CompletionQueue } from './completion-queue.js';
import type { SharedReceiveQueue } from './shared-receive-queue.js';
import type { Transport } from './transports.js';

/** What a queue pair is made of. A target has no sends, and an initiator no receives; nor has an XRC target. */
export interface QpRequest {
  readonly type: TransportName;
  /** In the place of its type's row, for an adapter whose queue pairs do more. */
  readonly transport?: Transport;
  /** Of a DC target. */
  readonly accessKey?: bigint;
  /** Of a DC initiator: it fails once so many of its streams have. By default, with the first. */
  readonly maxFailedStreams?: number;
  /** Of an XRC target, its XRC domain. */
  readonly pd: ProtectionDomain;
  readonly sendCq?: CompletionQueue;
  readonly receiveCq?: CompletionQueue;
  readonly sends?: SendSource;
  readonly receives?: ReceiveSource | SharedReceiveQueue;
  readonly signalAll: boolean;
  /** What it sends to a group does not come back to it. */
  readonly ignoresOwnMulticast?: boolean;
  /** As on Soft-RoCE. On a card, a datagram that is longer than the receive fails the queue pair. */
  readonly survivesLongDatagrams?: boolean;
  /** Its number is a multiple of this. */
  readonly qpnAlignment?: number;
  /** Or lies this far past such a multiple. */
  readonly qpnRemainder?: number;
  /** Or is this one, which `Nic.findLowQpn` has given. */
  readonly qpn?: number;
  /** Of SRD: a write with immediate data uses no receive, here and at its peers. */
  readonly hasUnsolicitedWrites?: boolean;
  /** Of SRD: whether its owner has an address handle for a NIC, which only then may read and write. By default any may. */
  readonly knowsPeer?: (address: Gid) => boolean;
  /** Whether it may learn why the queue pair of this NIC with that number refused it. By default it may ask any NIC. */
  readonly mayInspect?: (qpn: number) => boolean;
  readonly onEvent: EventListener;
  readonly onStateChange?: (state: QpState) => void;
}

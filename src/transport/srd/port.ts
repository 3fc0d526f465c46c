/**
 * Scalable reliable datagram: reliable, unordered and connectionless. Amazon's wire format is not public, so this one is
 * ours. The packets from one queue pair to another are a flow, which has a random nonce and PSNs of its own. The responder
 * gives each PSN one verdict for good, and repeats that to a duplicate. So nothing is delivered twice, or after a refusal.
 */
import type { Status } from '../../model/codes.js';
import type { Random } from '../../model/environment.js';
import type { Gid } from '../../model/gid.js';
import type { ReceiveWork, SendWork } from '../../model/work.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { CaughtUp, PendingCompletion, RequesterPort, ResponderPort, TimerSource } from '../port.js';
import type { SendWindow } from '../send-window.js';

/** Either end forgets a flow that has been silent for one to two of these, which outlasts all retries. */
export const FORGET_MS = 60_000;

/** The two ends of a flow, as one of them sees the other. */
export interface FlowName {
  readonly peer: Gid;
  readonly peerQpn: number;
  readonly nonce: number;
}

export const isOfFlow = (packet: Packet, { peer, peerQpn }: FlowName): boolean =>
  packet.sourceQpn === peerQpn && packet.source.equals(peer);

export interface SrdPort extends RequesterPort, ResponderPort {
  /** The longest send, and the size of the packets of reads and writes. */
  readonly mtu: number;
  readonly hasUnsolicitedWrites: boolean;
  /** Why it takes no request that it has not seen before, if it does not. */
  readonly closure: string | undefined;
  /** Present if it is to reorder on purpose. */
  readonly shuffle: Random | undefined;
  /** For timers that end before the queue pair does. */
  readonly flowTimers: TimerSource;
  newNonce(): number;
  knowsPeer(address: Gid): boolean;
  destinationOf(work: SendWork): Gid | undefined;
  windowTo(peer: Gid): SendWindow;
  afterCatchUpWith(peer: Gid, callback: CaughtUp): void;
  /** As `draft`, with all that names the flow filled in. */
  draftOn(flow: FlowName, opcode: number, psn: Psn): Packet;
  /** Without `work` it has used no receive. `failDelivery` finds it by `owner`. */
  completeDelivery(work: ReceiveWork | undefined, status: Status, owner: object): PendingCompletion;
  failDelivery(owner: object): void;
  noteRefusal(flow: FlowName, cause: string): void;
}

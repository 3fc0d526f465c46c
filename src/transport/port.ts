/** All that the state machines know of the world. The NIC's queue pair provides it. */

import type { QpAttributes, QpType, TransportName } from '../model/attributes.js';
import type { EventType, Status } from '../model/codes.js';
import type { Counters } from '../model/counters.js';
import type { Extents } from '../model/extents.js';
import type { FrameReport } from '../model/frame-flags.js';
import type { Gid } from '../model/gid.js';
import type { Remapping } from '../model/mapping.js';
import type { KeyedAddress, ReceiveWork, ScatterList, SendWork, WorkCompletion } from '../model/work.js';
import type { Service } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import type { Psn } from '../wire/psn.js';

export interface Timer {
  readonly running: boolean;
  /** Starts, or starts again. */
  start(milliseconds: number): void;
  stop(): void;
}

/** `overruns` counts the packets that either NIC has lost because it was too slow to read them. */
export type CaughtUp = (overruns: number) => void;

/** Software can be late, and a card cannot. So silence counts only after both NICs have dealt with all their input. */
export interface LatenessCheck {
  afterCatchUp(callback: CaughtUp): void;
}

export interface TimerSource {
  create(onExpiry: () => void): Timer;
}

/** Whoever asks for a copy. Copies happen later, in batches, so this is how it hears of one that met unmapped memory. */
export interface DmaClient {
  onMemoryFault(psn: Psn): void;
  /** The data that it copies does not fit its signatures. The copy goes on. */
  onSignatureError?(error: SignatureError): void;
}

export interface SignatureError {
  readonly cause: string;
  /** For the completion that reports it. */
  readonly report: object;
}

/** Copies take effect in the order of these calls, and before any later packet or completion does. */
export interface Copier {
  copy(from: Extents, to: Extents, client: DmaClient, psn: Psn): void;
  /**
   * The same for the payload of a packet that has arrived. That of a burst may still lie in its sender's process. If it
   * cannot be copied from there at once, this returns false, and the route brings the burst again.
   */
  copyPayload(from: Extents, to: Extents, client: DmaClient, psn: Psn): boolean;
  /** Copies a few whole words out of `from`, which the caller may reuse at once. */
  store(from: DataView, to: Extents, client: DmaClient, psn: Psn): void;
  /** Fills `to` now. False if that faults. */
  load(from: Extents, to: DataView): boolean;
}

/** Each `find` checks keys, bounds and rights, and then says where the bytes lie, if it is given room for that. */
export interface Keys {
  /** Why the last call that returned false did. */
  readonly refusal: string;
  findLocal(list: ScatterList, offset: number, length: number, access: number, into: Extents | undefined): boolean;
  findReceive(list: ScatterList, offset: number, length: number, into: Extents): boolean;
  findRemote(target: KeyedAddress, offset: number, length: number, access: number, into: Extents | undefined): boolean;
  /** Checks the key and the rights alone. */
  opensRemote(key: number, access: number): boolean;
  bindWindow(work: SendWork): boolean;
  mapRegion(mapping: Remapping | undefined): boolean;
  invalidate(key: number, byPeer: boolean): boolean;
  /** Whether the process that the memory belongs to has ended. */
  hasOwnerEnded(): boolean;
}

/** A completion that the program cannot see yet. */
export interface PendingCompletion extends WorkCompletion, FrameReport {
  solicited: boolean;
  /** Of a datagram. */
  source: Gid;
  /** Of a write with immediate data: it has used no receive, so the id means nothing. */
  isUnsolicited: boolean;
  /** What only the adapter that gave it understands. */
  report: object | undefined;
}

/** A send request, from when it is read out of the ring until it completes. */
export interface NumberedWork extends SendWork {
  readonly firstPsn: Psn;
  readonly packets: number;
  /** Why it has failed, if it has. */
  cause: string;
}

/** What a queue pair asks of its requester. One that expects responses also has `onResponse` and `takeBurst`. */
export interface SendQueueHandler {
  readonly nextPsn: Psn;
  readonly isIdle: boolean;
  /** Whether it has resent for want of an answer, and will give up unless one comes. */
  readonly isRetrying?: boolean;
  /** Whether it has read a request that has not started, which `dropHeld` forgets. */
  readonly isHolding?: boolean;
  dropHeld?(): void;
  transmit(budget: number): number;
  start(psn: Psn): void;
  flush(): void;
  reset(): void;
}

/** And of its responder. */
export interface RequestHandler {
  readonly expectedPsn: Psn;
  onRequest(packet: Packet): void;
  takeBurst(burst: Packet): boolean;
  transmit(budget: number): number;
  sendDelayedAck(): boolean;
  start(psn: Psn): void;
  flush(wholeQueue: boolean): void;
  reset(): void;
}

interface SharedPort {
  readonly service: Service;
  readonly attributes: QpAttributes;
  readonly counters: Counters;
  readonly keys: Keys;
  readonly copier: Copier;
  createTimer(onExpiry: () => void): Timer;
  /** Asks for a turn to transmit. */
  wake(): void;
  /** The next outgoing packet, addressed to the connected peer. It goes out only if `send` follows. */
  draft(opcode: number, psn: Psn): Packet;
  send(sender: DmaClient): void;
  /** Fails the pending completion that covers `psn`, and flushes later ones. False if none covers it. */
  failCompletion(isSend: boolean, psn: Psn): boolean;
  reportSignatureError(isSend: boolean, error: SignatureError): void;
  /** Says why the queue pair is about to fail. */
  setCause(cause: string): void;
  /** Moves to the error state. The event is for an error that no completion reports. */
  fail(event?: EventType): void;
}

export interface RequesterPort extends SharedPort, LatenessCheck {
  readonly type: TransportName;
  /** It takes the same work requests as this type does. */
  readonly requestsOf: QpType;
  readonly number: number;
  /** A signature error of a send moves it to the drained state, before the next request that has a fence. */
  readonly drainsOnSignatureError: boolean;
  /** Addresses a drafted datagram, and returns the most that it may carry; -1 for an unknown address handle. */
  addressDatagram(packet: Packet, work: SendWork): number;
  fetchSend(into: NumberedWork): boolean;
  /** Carries out a `Copy` at once. Returns why it has failed, if it has. */
  copyLocally(work: SendWork, client: DmaClient): string | undefined;
  completeSend(work: NumberedWork, status: Status): void;
  /** A send has failed: the error state for RC, and for the others the state that stops only the send queue. */
  failSends(): void;
  onDrained(): void;
}

export interface ResponderPort extends SharedPort {
  /** For what the verbs report of the whole port. */
  readonly portCounters: Counters;
  /** What a datagram does that is longer than the receive: fail that and the queue pair, fail only that, or nothing. */
  readonly longDatagrams?: 'fatal' | 'reported' | 'dropped';
  readonly hasSharedReceives?: boolean;
  takeReceive(into: ReceiveWork): boolean;
  completeReceive(work: ReceiveWork, status: Status, firstPsn: Psn, lastPsn: Psn): PendingCompletion;
  /** Says why a packet has had no effect. */
  noteDrop(packet: Packet, cause: string): void;
  /** The same for a message or a frame. It says what is dropped, and why. */
  noteLoss(what: string): void;
}

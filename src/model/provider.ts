/**
 * The one table of operations that the public objects are built on. A provider refuses a call by throwing a
 * `VerbsError`. Callers destroy children before their parents, and use nothing after destroying it.
 */

import type {
  Path,
  PortAttributes,
  QpAttributes,
  QpCapacity,
  QpChanges,
  QpState,
  QpType,
  TransportName,
} from './attributes.js';
import type { EventListener } from './codes.js';
import type { ProviderCmId } from './connection-manager.js';
import type { CounterValues } from './counters.js';
import type { Fault, FaultCommand } from './faults.js';
import type { Feature } from './features.js';
import type { Gid } from './gid.js';
import type { DeviceLimits } from './limits.js';
import type { IndirectMemory } from './mapping.js';
import type { ReceiveWork, SendWork, WorkCompletion } from './work.js';

export interface Destroyable {
  destroy(): void;
}

export interface Provider extends Destroyable {
  readonly name: string;
  readonly limits: DeviceLimits;
  /** The public objects refuse a call that needs any other feature, so it never reaches the provider. */
  readonly features: readonly Feature[];
  port(): PortAttributes;
  /** The whole table, with its empty slots. */
  gids(): readonly (Gid | undefined)[];
  counters(): CounterValues;
  /** Zeroed memory that it moves faster than any other, if it has some of this length. */
  allocate?(length: number): ArrayBuffer | undefined;
  createPd(): ProviderPd;
  createCq(size: number, onNotify: () => void, onEvent: EventListener): ProviderCq;
  /** With the feature `connections`. */
  createCmId?(): ProviderCmId;
  /** On a software NIC that the provider has started. */
  changeFaults?(command: FaultCommand): Fault[] | Promise<Fault[]>;
  /** `listener` hears the events of the port and of the whole device. */
  watch(listener: EventListener): void;
  /** Why a queue pair failed, if the device knows. */
  causeOf(qpn: number): string | undefined;
  /** While true, the device keeps the process alive. */
  hold(waiting: boolean): void;
}

export interface QpRequest {
  readonly type: QpType;
  readonly sendCq: ProviderCq;
  readonly receiveCq: ProviderCq;
  readonly srq: ProviderSrq | undefined;
  readonly capacity: QpCapacity;
  readonly onEvent: EventListener;
}

export interface ProviderPd extends Destroyable {
  /** Peers and scatter lists know the first byte as `iova`. */
  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion;
  /** With the feature `indirect_keys`. The first byte has the address 0. */
  registerIndirect?(memory: IndirectMemory, access: number): ProviderRegion;
  createWindow(type: 1 | 2): ProviderWindow;
  createAddressHandle(path: Path): ProviderAddressHandle;
  createSrq(size: number, maxSge: number, onEvent: EventListener): ProviderSrq;
  createQp(request: QpRequest): ProviderQp;
}

/** A driver of the software NIC whose queue pairs can be of any of its transports. */
export interface FullProvider extends Provider {
  createPd(): ProviderPd & { createQp(request: Omit<QpRequest, 'type'> & { type: TransportName }): ProviderQp };
}

export interface ProviderRegion extends Destroyable {
  readonly lkey: number;
  readonly rkey: number;
}

export interface ProviderWindow extends Destroyable {
  /** The key before the first bind. */
  readonly key: number;
}

export interface ProviderAddressHandle extends Destroyable {
  /** What `SendWork.addressHandle` names it by. */
  readonly number: number;
}

export interface ProviderCq extends Destroyable {
  readonly size: number;
  /** Fills `into` from its start, and returns how many it filled. */
  poll(into: readonly WorkCompletion[]): number;
  /** One call of `onNotify` follows, for the next completion, or the next solicited or failed one. */
  arm(solicitedOnly: boolean): void;
  resize(size: number): void;
}

export interface ProviderReceiveQueue {
  /** False if the queue is full. The device sees the request after `ringReceive`. */
  pushReceive(work: ReceiveWork): boolean;
  ringReceive(): void;
}

export interface ProviderSrq extends Destroyable, ProviderReceiveQueue {
  readonly size: number;
  readonly limit: number;
  setLimit(limit: number): void;
  resize(size: number): void;
}

export interface ProviderQp extends Destroyable, ProviderReceiveQueue {
  readonly number: number;
  /** At least what was asked for. */
  readonly capacity: QpCapacity;
  readonly state: QpState;
  modify(changes: QpChanges): void;
  query(): QpAttributes;
  /**
   * False if the queue is full. The device sees the request after `ringSend`. With `SendFlag.Inline`, the data is
   * the first `work.length` bytes of `inline`, taken part by part.
   */
  pushSend(work: SendWork, inline: readonly Uint8Array[]): boolean;
  ringSend(): void;
  attach(group: Gid): void;
  detach(group: Gid): void;
}

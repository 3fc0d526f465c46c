/** All that a guest has made since the last reset. A handle means something in its own table only. */
import type { QpCapacity } from '../../../model/attributes.js';
import { EVENT_TYPES, type EventListener } from '../../../model/codes.js';
import { newCounters } from '../../../model/counters.js';
import { invalid, VerbsError } from '../../../model/errors.js';
import type { Mapping } from '../../../model/mapping.js';
import type { Destroyable } from '../../../model/provider.js';
import type { MemoryWindow, Region } from '../../../nic/memory/regions.js';
import type { Nic } from '../../../nic/nic.js';
import type { AddressHandle } from '../../../nic/queues/address-handle.js';
import type { CompletionQueue } from '../../../nic/queues/completion-queue.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import type { SharedReceiveQueue } from '../../../nic/queues/shared-receive-queue.js';
import type { ProtectionDomain } from '../../../nic/resources.js';
import type { Run } from '../../../nic/run.js';
import type { CommandName, Request, Response } from '../layout.js';
import type { GuestLimits } from '../limits.js';
import type { Buffers } from './chain.js';
import type { GuestMemory } from './guest-memory.js';
import type { Virtqueue } from './virtqueue.js';
import type { CompletionBuffers, ReceiveQueue, SendQueue } from './work-queues.js';

export class Table<T extends Destroyable> {
  readonly objects = new Map<number, T>();
  private lastHandle = 0;

  constructor(
    private readonly kind: string,
    private readonly limit: number,
  ) {}

  checkRoom(): void {
    if (this.objects.size >= this.limit)
      throw new VerbsError('ENOMEM', `the guest already has its ${this.limit} ${this.kind}s`);
  }

  /** Handles are given out in turn, and never 0, unless the object has a number of its own. */
  add(object: T, handle = this.unusedHandle()): number {
    this.objects.set(handle, object);
    return handle;
  }

  get(handle: number): T {
    const object = this.objects.get(handle);
    if (object === undefined) throw invalid(`the guest has no ${this.kind} ${handle}`);
    return object;
  }

  /** The handle stays valid if the object cannot be destroyed. */
  destroy(handle: number): T {
    const object = this.get(handle);
    object.destroy();
    this.objects.delete(handle);
    return object;
  }

  private unusedHandle(): number {
    do this.lastHandle = (this.lastHandle % 2 ** 30) + 1;
    while (this.objects.has(this.lastHandle));
    return this.lastHandle;
  }
}

export interface GuestPd extends Destroyable {
  readonly pd: ProtectionDomain;
  /** 0 for the guest's kernel. */
  readonly context: number;
}

export interface GuestRegion extends Destroyable {
  readonly region: Region;
  /** How many pages a fast region can be given. */
  readonly maxPages: number;
  /** What the next request to map it will give it. */
  prepared?: Pick<Extract<Mapping, { segments: unknown }>, 'segments' | 'iova'>;
}

export interface GuestCq extends Destroyable {
  readonly cq: CompletionQueue;
  readonly buffers: CompletionBuffers;
}

export interface GuestSrq extends Destroyable {
  readonly srq: SharedReceiveQueue;
  readonly receives: ReceiveQueue;
  size: number;
}

export interface GuestQp extends Destroyable {
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends: SendQueue;
  /** Absent with a shared receive queue. */
  readonly receives: ReceiveQueue | undefined;
}

/** An event is dropped when its `source` is destroyed, since the next object may get the same handle. */
export interface EventSink {
  raise(source: object, type: number, handle: number): void;
  forget(source: object): void;
}

export interface DeviceResources {
  readonly nic: Nic;
  readonly run: Run;
  readonly limits: GuestLimits;
}

export class Guest implements DeviceResources {
  readonly nic: Nic;
  readonly run: Run;
  readonly limits: GuestLimits;
  readonly contexts: Table<Destroyable>;
  readonly pds: Table<GuestPd>;
  readonly regions: Table<GuestRegion>;
  readonly windows: Table<MemoryWindow>;
  readonly addressHandles: Table<AddressHandle>;
  readonly cqs: Table<GuestCq>;
  readonly srqs: Table<GuestSrq>;
  readonly qps: Table<GuestQp>;
  /** The runs of pages in its regions, which the daemon must remember. */
  segments = 0;
  /** Of its queue pairs that are gone. */
  readonly counters = newCounters();
  lastRefusal: VerbsError | undefined = undefined;

  constructor(
    { nic, run, limits }: DeviceResources,
    readonly memory: GuestMemory,
    readonly queues: readonly Virtqueue[],
    readonly events: EventSink,
  ) {
    this.nic = nic;
    this.run = run;
    this.limits = limits;
    this.contexts = new Table('user context', limits.maxPd);
    this.pds = new Table('protection domain', limits.maxPd);
    this.regions = new Table('memory region', limits.maxMr);
    this.windows = new Table('memory window', limits.maxMr);
    this.addressHandles = new Table('address handle', limits.maxAh);
    this.cqs = new Table('completion queue', limits.maxCq);
    this.srqs = new Table('shared receive queue', limits.maxSrq);
    this.qps = new Table('queue pair', limits.maxQp);
  }

  listenerFor(source: object, handleOf: () => number): EventListener {
    return (type) => this.events.raise(source, EVENT_TYPES.indexOf(type), handleOf());
  }

  /** Children go before their parents. The rings are left alone. */
  destroyAll(): void {
    for (const { qp } of this.qps.objects.values()) this.nic.multicast.detachAll(qp);
    const { qps, srqs, cqs, addressHandles, windows, regions, pds, contexts } = this;
    for (const table of [qps, srqs, cqs, addressHandles, windows, regions, pds, contexts]) {
      for (const handle of table.objects.keys()) table.destroy(handle);
    }
  }
}

/** What follows a request in its readable buffers. */
export interface Trailer {
  readonly buffers: Buffers;
  readonly offset: number;
}

/** A handler refuses by throwing a `VerbsError`. */
export type Handlers = {
  readonly [Name in CommandName]?: (guest: Guest, request: Request<Name>, trailer: Trailer) => Response<Name>;
};

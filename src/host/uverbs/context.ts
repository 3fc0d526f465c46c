import type { Path } from '../../model/attributes.js';
import { PORT_NUMBER, type QpCapacity, type QpChanges } from '../../model/attributes.js';
import { EVENT_TYPES, type EventListener, type EventType } from '../../model/codes.js';
import { invalid, VerbsError } from '../../model/errors.js';
import type { MemoryWindow, Region } from '../../nic/memory/regions.js';
import type { Nic } from '../../nic/nic.js';
import type { ObjectCounts } from '../../nic/observation/usage.js';
import { ONE_ADDRESS_INDEX } from '../../nic/port.js';
import type { AddressHandle } from '../../nic/queues/address-handle.js';
import type { CompletionQueue } from '../../nic/queues/completion-queue.js';
import type { QpRequest } from '../../nic/queues/qp-request.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { SharedReceiveQueue } from '../../nic/queues/shared-receive-queue.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { Run } from '../../nic/run.js';
import type { Call, Client, Host, Steps } from '../call.js';
import { Handles } from '../handles.js';
import { ASYNC_EVENT } from './abi.js';
import type { Command } from './command.js';
import { createContextFile } from './context-file.js';
import { EventFile, EventSource } from './events.js';
import type { Family } from './family.js';
import type { Registration } from './memory-commands.js';
import { RingDirectory } from './ring-directory.js';
import type { QpSlots, UserQp } from './user-qp.js';
import type { OpenDomain } from './xrc-commands.js';

const postEvent = (file: EventFile, source: EventSource, type: EventType): void =>
  file.post(source, ASYNC_EVENT.encode({ element: source.tag, event_type: EVENT_TYPES.indexOf(type) }));

/** A `Device…` is an object of the NIC with a family's rings. A `User…` adds a program's handle and events. */
export interface DeviceCq {
  readonly cq: CompletionQueue;
  destroy(): void;
}

export interface DeviceSrq {
  readonly srq: SharedReceiveQueue;
  readonly maxSge: number;
  destroy(): void;
}

export interface DeviceQp {
  readonly qp: QueuePair;
  readonly capacity: QpCapacity;
  readonly sends?: object;
  /** Absent with a shared receive queue. */
  readonly receives: { readonly unread: number } | undefined;
  destroy(): void;
}

export interface UserCq<Cq extends DeviceCq = DeviceCq> {
  readonly device: Cq;
  readonly events: EventSource;
  readonly notifications: EventSource;
  readonly channel: EventFile | undefined;
  destroy(): void;
}

export interface UserSrq<Srq extends DeviceSrq = DeviceSrq> {
  readonly device: Srq;
  readonly events: EventSource;
  destroy(): void;
}

export interface CqInit {
  readonly size: number;
  /** Bits of `enum ib_uverbs_ex_create_cq_flags`. */
  readonly flags: number;
  /** The address of the library's `ibv_cq`. */
  readonly tag: bigint;
  readonly hasChannel: boolean;
  readonly onNotify: () => void;
  readonly onEvent: EventListener;
}

export interface SrqInit<Cq = DeviceCq> {
  readonly xrc?: { readonly domain: ProtectionDomain; readonly cq: Cq };
  /** Of a queue that matches tags. */
  readonly tags?: { readonly count: number; readonly cq: Cq };
  readonly pd: ProtectionDomain;
  readonly size: number;
  readonly maxSge: number;
  readonly onEvent: EventListener;
}

export interface QpInit<Cq = DeviceCq, Srq = DeviceSrq>
  extends Pick<QpRequest, 'type' | 'ignoresOwnMulticast' | 'pd' | 'signalAll' | 'onEvent' | 'onStateChange'> {
  readonly sendCq: Cq;
  readonly receiveCq: Cq;
  readonly srq: Srq | undefined;
  readonly capacity: QpCapacity;
}

export interface ContextInit {
  readonly family: Family;
  readonly host: Host;
  readonly run: Run;
  readonly slots: QpSlots;
  readonly opener: Client;
}

/**
 * An `ibv_context`: all that was made through one open device. A family's subclass makes the queues. It reads the
 * provider's part of each command, and leaves that of the response in `command.providerResponse`.
 */
export abstract class Context<
  Cq extends DeviceCq = DeviceCq,
  Srq extends DeviceSrq = DeviceSrq,
  Qp extends DeviceQp = DeviceQp,
> {
  readonly family: Family;
  readonly host: Host;
  readonly slots: QpSlots;
  readonly opener: Client;
  readonly nic: Nic;
  readonly run: Run;
  /** What the program maps through its command descriptor. Its launcher holds it too. */
  readonly file = createContextFile();
  /** The family lists its rings here, and they go with their keys: a CQ, an SRQ, a QP (for its receives) or its `sends`. */
  readonly directory: RingDirectory;
  readonly pds = new Handles<ProtectionDomain>('protection domain');
  readonly regions = new Handles<Region>('memory region');
  readonly windows = new Handles<MemoryWindow>('memory window');
  readonly addressHandles = new Handles<AddressHandle>('address handle');
  readonly xrcDomains = new Handles<OpenDomain>('XRC domain');
  /** What each region was registered with. Re-registration keeps what it does not name. */
  readonly registrations = new WeakMap<Region, Registration>();
  readonly cqs = new Handles<UserCq<Cq>>('completion queue');
  readonly srqs = new Handles<UserSrq<Srq>>('shared receive queue');
  readonly qps: Handles<UserQp<Qp>>;
  /** Whether its provider's completion queues have room for `struct ibv_cq_ex`. */
  readonly hasExtendedCqs: boolean = false;
  isImported = false;
  /** Its run's, when it was opened. */
  private readonly unplugs: number;
  private readonly stopWatching: () => void;
  /** Where the events of a new object go. */
  private events: EventFile | undefined = undefined;
  private readonly eventsOf = new WeakMap<EventSource, EventFile | undefined>();
  /** The opener's, and one for each import of the context. */
  private eventFiles: { readonly client: Client; readonly file: EventFile }[] = [];

  constructor({ family, host, run, slots, opener }: ContextInit) {
    this.family = family;
    this.host = host;
    this.slots = slots;
    this.opener = opener;
    this.nic = host.nic;
    this.run = run;
    this.unplugs = run.unplugs;
    run.addressIndexes = family.addressIndexes ?? ONE_ADDRESS_INDEX;
    this.directory = new RingDirectory(this.file, opener.memory, this.nic.engine.publisher);
    this.stopWatching = this.run.watch((type) => {
      if (run.unplugs !== this.unplugs) return;
      const source = new EventSource(type === 'device_fatal' ? 0n : BigInt(PORT_NUMBER));
      for (const { file } of this.eventFiles) postEvent(file, source, type);
    });
    this.qps = slots.createHandles();
    run.group.usage.onOpened(this, opener.owner);
  }

  abstract createCq(init: CqInit, command: Command): Cq;
  abstract createSrq(init: SrqInit<Cq>, command: Command): Srq;
  abstract createQp(init: QpInit<Cq, Srq>, command: Command): Qp;
  /** How many entries a queue has room for. */
  abstract sizeOf(queue: Cq | Srq): number;
  /** Turns the offset of an `mmap` into one in `file`. */
  abstract map(offset: number): number;

  /** The provider's part of the responses to creating these. */
  describePd?(handle: number): Buffer;
  describeAddressHandle?(handle: AddressHandle): Buffer;
  /** The provider's part of the response to the extended query. */
  describeDevice?(): Buffer;
  /** The path of a queue pair that the provider makes for its own use, and connects to itself without a GID. */
  pathOfInternalQp?(userQp: UserQp<Qp>, remoteQpn: number): Path | undefined;
  onCqDestroyed?(cq: Cq): void;
  onQpCreated?(userQp: UserQp<Qp>): void;
  onQpDestroyed?(userQp: UserQp<Qp>): void;

  /** It has lost its device for good, even if that comes back. */
  checkAssociated(): void {
    this.run.checkPresent();
    if (this.run.unplugs !== this.unplugs)
      throw new VerbsError('EIO', 'the device has been removed since this context was opened; open it again');
  }

  modifyQp({ qp }: UserQp<Qp>, changes: QpChanges, _command: Command): void {
    qp.modify(changes);
  }

  /** The program has rung the queue pair's doorbell. */
  onDoorbell({ qp }: UserQp<Qp>): void {
    qp.wake();
  }

  /** Gives the caller the descriptor of asynchronous events, and its launcher what it needs if the daemon dies. */
  openEvents(call: Call, address: number): void {
    const isFirst = this.events === undefined;
    if (!isFirst && !this.isImported) throw invalid('the context has its event descriptor already');
    const file = call.install(address, (pipe) => new EventFile(pipe, ASYNC_EVENT.size));
    this.events ??= file;
    this.eventFiles = [...this.eventFiles.filter((open) => !open.file.isClosed), { client: call.client, file }];
    const fds = [this.file.fd, file.pipe.fd];
    const { memory } = this.opener;
    if (isFirst && memory.isReachable && memory.fd !== undefined) fds.push(memory.fd);
    call.client.launcher?.tell({ type: 'context', node: this.family.node }, fds);
  }

  newestEventsOf(process: Client): EventFile | undefined {
    return this.eventFiles.findLast(({ client }) => client === process)?.file;
  }

  /** The objects that `make` makes tell their events to `file`, and not to the opener's. */
  withEventsTo(file: EventFile | undefined, make: () => void): void {
    const { events } = this;
    if (file && !this.eventFiles.some((open) => open.file === file))
      throw invalid("the descriptor is not one of the context's events");
    this.events = file ?? events;
    try {
      make();
    } finally {
      this.events = events;
    }
  }

  listenerFor(source: EventSource): EventListener {
    const file = this.events;
    this.eventsOf.set(source, file);
    return (type) => file && postEvent(file, source, type);
  }

  /** Returns how many asynchronous events of `source` the program has read. */
  withdrawEvents(source: EventSource): number {
    return this.eventsOf.get(source)?.withdraw(source) ?? 0;
  }

  countObjects(): Partial<ObjectCounts> {
    const { pds, regions, windows, cqs, srqs, qps, addressHandles } = this;
    return {
      pd: pds.size,
      region: regions.size,
      window: windows.size,
      cq: cqs.size,
      srq: srqs.size,
      qp: qps.size,
      addressHandle: addressHandles.size,
    };
  }

  *close(): Steps {
    this.run.group.usage.onClosing(this);
    this.stopWatching();
    for (const { qp } of this.qps.values()) yield this.nic.multicast.detachAll(qp);
    yield* this.destroyQueues();
    yield* this.destroyKeys();
    yield* this.xrcDomains.destroyAll();
    yield* this.addressHandles.destroyAll();
    yield* this.pds.destroyAll();
    this.directory.close();
    this.file.close();
  }

  protected *destroyQueues(): Steps {
    yield* this.qps.destroyAll();
    yield* this.srqs.destroyAll();
    yield* this.cqs.destroyAll();
  }

  protected *destroyKeys(): Steps {
    yield* this.windows.destroyAll();
    yield* this.regions.destroyAll();
  }
}

import type { PortAttributes } from '../model/attributes.js';
import type { EventType } from '../model/codes.js';
import { Fifo } from '../model/collections.js';
import type { ProviderCmId } from '../model/connection-manager.js';
import type { CounterValues } from '../model/counters.js';
import type { Random } from '../model/environment.js';
import { VerbsError } from '../model/errors.js';
import { describeLack, type Feature } from '../model/features.js';
import { Gid } from '../model/gid.js';
import type { DeviceLimits } from '../model/limits.js';
import type { Provider } from '../model/provider.js';
import { secureRandom } from '../os/clock.js';
import { addressOf } from '../os/memory.js';
import { checkOptions, checkWaitOptions, gidIndexToReach } from './arguments.js';
import { CompletionQueue, type CqOptions } from './completion-queue.js';
import { Faults } from './faults.js';
import { ProtectionDomain } from './protection-domain.js';
import { cancelled, Resource } from './resource.js';
import { Scratch } from './scratch.js';
import { ProcessRef, Waiters, type WaitOptions } from './waiters.js';

/** Something that no completion reports. */
export interface DeviceEvent {
  /** Such as `'qp_fatal'` for `IBV_EVENT_QP_FATAL`. */
  readonly type: EventType;
  /** The device, or the queue pair, completion queue or shared receive queue that it concerns. */
  readonly source: Resource;
}

/** @internal Random numbers and memory addresses. A simulation supplies its own, so that it replays. */
export interface Entropy {
  readonly random: Random;
  addressOf(bytes: Uint8Array): number;
}

/** Beyond this many unread events, the oldest are dropped. */
const MAX_UNREAD_EVENTS = 65_536;

/**
 * An open device: an `ibv_context`. Every default of what is made from it is lowered to its limit, where that is less.
 */
export class Device extends Resource implements AsyncDisposable {
  /** As `ibv_get_device_name` gives it. */
  readonly name: string;
  /** The GID that peers reach it by. */
  readonly address: string;
  /** From `ibv_query_device`. */
  readonly limits: DeviceLimits;
  /** A call that needs any other feature is refused with `EOPNOTSUPP`. */
  readonly features: ReadonlySet<Feature>;
  /** Adds and lifts fault rules. A device that `open` has not started itself refuses with `EOPNOTSUPP`. */
  readonly faults = new Faults((command) => {
    this.checkOpen();
    if (this.provider.changeFaults) return this.provider.changeFaults(command);
    throw new VerbsError('EOPNOTSUPP', `the device ${this.name} has no faults of its own; use \`verbwire fault\``);
  });
  /** @internal */
  readonly provider: Provider;
  /** @internal */
  readonly processRef: ProcessRef;
  /** @internal */
  readonly entropy: Entropy;
  /** @internal */
  readonly scratch = new Scratch();
  private connectionsPd: ProtectionDomain | undefined = undefined;
  private readonly unread = new Fifo<DeviceEvent>();
  private readonly readers: Waiters<DeviceEvent>;

  /** @internal */
  constructor(provider: Provider, entropy: Entropy = { random: secureRandom, addressOf }) {
    super('device', provider, []);
    const gids = provider.gids();
    this.provider = provider;
    this.entropy = entropy;
    this.name = provider.name;
    this.address = String(gids[gidIndexToReach(gids, undefined)]);
    this.limits = provider.limits;
    this.features = new Set(provider.features);
    this.processRef = new ProcessRef(provider);
    this.readers = new Waiters(this.processRef);
    provider.watch((type) => this.raise({ type, source: this }));
  }

  /** The port as it is now: `ibv_query_port`. */
  get port(): PortAttributes {
    this.checkAlive();
    return this.provider.port();
  }

  /** The GID table, with `undefined` in its empty slots: `ibv_query_gid`. */
  get gids(): (string | undefined)[] {
    this.checkAlive();
    return this.provider.gids().map((gid) => gid?.toString());
  }

  /** Where a GID stands in the table, however it is spelled, or -1. */
  indexOfGid(gid: string): number {
    return this.gids.indexOf(Gid.parse(gid, 'gid').toString());
  }

  /** Packets, bytes and errors so far, such as `sent_pkts` and `malformed_pkts`: `hw_counters` in sysfs. */
  counters(): CounterValues {
    this.checkAlive();
    this.checkHas('counters');
    return this.provider.counters();
  }

  /** Makes a protection domain, from which memory and queue pairs come: `ibv_alloc_pd`. */
  createPd(): ProtectionDomain {
    this.checkOpen();
    return new ProtectionDomain(this);
  }

  /** Makes a completion queue: `ibv_create_cq` and `ibv_create_comp_channel`. */
  createCq(options: CqOptions = {}): CompletionQueue {
    this.checkOpen();
    checkOptions('createCq', options, ['size']);
    return new CompletionQueue(this, options.size ?? Math.min(1024, this.limits.maxCqSize));
  }

  /** The oldest event that has not been read, if there is one. */
  pollEvent(): DeviceEvent | undefined {
    this.checkOpen();
    for (;;) {
      const event = this.unread.shift();
      if (!event?.source.closed) return event;
    }
  }

  /** Waits for the oldest event that has not been read: `ibv_get_async_event` and `ibv_ack_async_event`. */
  async nextEvent(options: WaitOptions = {}): Promise<DeviceEvent> {
    checkWaitOptions('nextEvent', options);
    return this.pollEvent() ?? this.readers.add(undefined, options.signal);
  }

  /** Closes the device and all that was made from it. So does the end of a `using` block. */
  closeAll(): void {
    this.closeWithChildren();
  }

  /** As `closeAll`. */
  override [Symbol.dispose](): void {
    this.closeAll();
  }

  /** As `closeAll`. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.closeAll();
  }

  /** @internal The protection domain of connections that were given no `pd`. */
  get sharedPd(): ProtectionDomain {
    if (!this.connectionsPd || this.connectionsPd.closed) this.connectionsPd = this.createPd();
    return this.connectionsPd;
  }

  /** @internal */
  createCmId(): ProviderCmId {
    this.checkOpen();
    const id = this.provider.createCmId?.();
    if (!id) throw this.lack('connections');
    return id;
  }

  /** @internal */
  checkHas(feature: Feature): void {
    if (!this.features.has(feature)) throw this.lack(feature);
  }

  /** @internal */
  lack(feature: Feature): VerbsError {
    return new VerbsError('EOPNOTSUPP', describeLack(this.name, feature));
  }

  /** @internal */
  raise(event: DeviceEvent): void {
    const reader = this.readers.oldest;
    if (reader) reader.resolve(event);
    else this.unread.push(event);
    if (this.unread.size > MAX_UNREAD_EVENTS) this.unread.shift();
  }

  /** @internal */
  protected override onClose(): void {
    this.readers.rejectAll(cancelled('device'));
    this.connectionsPd?.close();
  }
}

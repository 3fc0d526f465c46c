import type { Link } from '../links/link.js';
import type { SharedMemoryLinks } from '../links/shared-memory.js';
import { MULTICAST_QPN, type Path } from '../model/attributes.js';
import type { EventListener } from '../model/codes.js';
import { NumberTable } from '../model/collections.js';
import { addCounters, type Counters, type CounterValues, nameCounters, newCounters } from '../model/counters.js';
import type { Clock, Random } from '../model/environment.js';
import { VerbsError } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import { LIMITS } from '../model/limits.js';
import { markingOf } from '../model/marking.js';
import { ConnectionManager } from './cm/manager.js';
import { Demultiplexer } from './datapath/demultiplexer.js';
import { Engine } from './datapath/engine.js';
import { EthernetSwitch } from './ethernet/switch.js';
import { lockedBy, MemoryLock } from './memory/lock.js';
import { KeyTable, MemoryWindow, Region, type RegionRequest } from './memory/regions.js';
import { Port } from './port.js';
import { onPortEvent, reroute } from './port-events.js';
import { AddressHandle } from './queues/address-handle.js';
import { CompletionQueue, type CqRequest } from './queues/completion-queue.js';
import { MulticastGroups } from './queues/multicast.js';
import type { QpRequest } from './queues/qp-request.js';
import type { QueuePair } from './queues/queue-pair.js';
import { SharedReceiveQueue, type XrcBinding } from './queues/shared-receive-queue.js';
import { SrdRefusals } from './queues/srd-refusals.js';
import { TRANSPORTS } from './queues/transports.js';
import { ProtectionDomain, Quota } from './resources.js';
import { Router } from './routes/router.js';
import type { Run } from './run.js';
import { CqChecks } from './sanitizer/cq-checks.js';
import type { ReceiveSource } from './seam.js';

/** The numbers below are kept for management, as on other RoCE devices. */
export const FIRST_QPN = 0x11;

/** The device: it makes the objects, and keeps their tables. */
export class Nic {
  readonly port: Port;
  readonly engine: Engine;
  readonly demultiplexer = new Demultiplexer(this);
  readonly srdRefusals = new SrdRefusals(this);
  readonly keys: KeyTable;
  readonly router: Router;
  readonly multicast: MulticastGroups;
  readonly cm: ConnectionManager;
  readonly ethernet: EthernetSwitch;
  readonly queuePairs = new NumberTable<QueuePair>(FIRST_QPN, MULTICAST_QPN - 1);
  readonly srqs = new NumberTable<SharedReceiveQueue>(1, 0xffffff);
  readonly addressHandles = new NumberTable<AddressHandle>(1, 2 ** 30);
  /** Of the link, and of queue pairs that are gone. */
  readonly counters = newCounters();
  readonly quotas = {
    pd: new Quota('protection domains', LIMITS.maxPd),
    region: new Quota('memory regions', LIMITS.maxRegion),
    window: new Quota('memory windows', LIMITS.maxWindow),
    cq: new Quota('completion queues', LIMITS.maxCq),
    srq: new Quota('shared receive queues', LIMITS.maxSrq),
    qp: new Quota('queue pairs', LIMITS.maxQp),
    addressHandle: new Quota('address handles', LIMITS.maxAddressHandle),
  };

  /** Another NIC of this thread, which can be asked why it refused a request. */
  findPeerNic: (address: Gid) => Nic | undefined = () => undefined;

  /** Has its engine run soon. Only work that nothing else follows up needs this. */
  wake: () => void = () => {};

  constructor(
    readonly link: Link,
    clock: Clock,
    readonly random: Random,
    memoryLinks?: SharedMemoryLinks,
  ) {
    this.port = new Port(link);
    this.engine = new Engine(link, memoryLinks, clock, this.counters, this.demultiplexer);
    this.keys = new KeyTable(random, () => this.engine.resolveReferences());
    this.router = new Router(this, link, memoryLinks);
    this.ethernet = new EthernetSwitch(this.engine, this.counters);
    this.multicast = new MulticastGroups(link);
    this.cm = new ConnectionManager(this.port, this.engine, this.router, this.counters, random);
    this.port.onRoutesChanged = () => reroute(this);
    this.port.watch((type) => onPortEvent(this, type));
  }

  /** An adapter calls this before it makes rings for an object. Making the object is then not refused. */
  admit(run: Run, verb: 'create_cq' | 'create_srq' | 'create_qp'): void {
    run.attempt(verb);
    this.quotas[({ create_cq: 'cq', create_srq: 'srq', create_qp: 'qp' } as const)[verb]].check();
  }

  /** For a family whose rings have no room for all numbers. The next queue pair that is made must take it. */
  findLowQpn(last: number): number {
    const qpn = this.queuePairs.findFreeUpTo(last);
    if (qpn === undefined) throw new VerbsError('ENOMEM', `all numbers of queue pairs up to ${last} are in use`);
    return qpn;
  }

  createPd(run: Run): ProtectionDomain {
    run.attempt('alloc_pd');
    return new ProtectionDomain(this.quotas.pd, run);
  }

  /** With no mapping it is free, until a work request maps it. */
  createRegion(pd: ProtectionDomain, request?: RegionRequest): Region {
    pd.run.attempt('reg_mr');
    const lock = new MemoryLock(pd.run, request && !request.locksNothing ? lockedBy(request) : []);
    return lock.holdFor(new Region(this.quotas.region, pd, this.keys, request));
  }

  createWindow(pd: ProtectionDomain, type: 1 | 2): MemoryWindow {
    pd.run.attempt('alloc_mw');
    return new MemoryWindow(this.quotas.window, pd, this.keys, type);
  }

  createAddressHandle(pd: ProtectionDomain, path: Path): AddressHandle {
    pd.run.attempt('create_ah');
    return new AddressHandle(
      this.quotas.addressHandle,
      pd,
      this.addressHandles,
      pd.run.resolve(this.port, path),
      markingOf(path),
    );
  }

  createCq(request: CqRequest): CompletionQueue {
    const { sanitizer, callStack } = request.run.group;
    return new CompletionQueue(this.quotas.cq, request, sanitizer && new CqChecks(sanitizer, this, callStack));
  }

  createSrq(pd: ProtectionDomain, source: ReceiveSource, onEvent: EventListener, xrc?: XrcBinding): SharedReceiveQueue {
    return new SharedReceiveQueue(this, pd, source, onEvent, xrc);
  }

  createQp(request: QpRequest): QueuePair {
    const transport = request.transport ?? TRANSPORTS[request.type];
    if (request.type === 'ud') this.link.showMarkings?.();
    return new transport.QueuePair(this, request, transport);
  }

  totals(): CounterValues {
    return nameCounters(this.sumCounters());
  }

  sumCounters(): Counters {
    const sum = this.counters.slice();
    for (const qp of this.queuePairs.values()) addCounters(sum, qp.counters);
    return sum;
  }
}

import type { RxeCq, RxeSrq } from '../../adapters/rxe/device.js';
import { PORT_NUMBER } from '../../model/attributes.js';
import { EVENT_TYPES, type EventListener } from '../../model/codes.js';
import { invalid } from '../../model/errors.js';
import type { AddressHandle } from '../../nic/address-handle.js';
import type { Nic } from '../../nic/nic.js';
import type { MemoryWindow, Region } from '../../nic/regions.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { Run } from '../../nic/run.js';
import type { Call, Client, Host } from '../call.js';
import { Handles } from '../handles.js';
import { ASYNC_EVENT } from './abi.js';
import { EventFile, EventSource } from './events.js';
import type { HostedQp, QpSlots } from './hosted-qp.js';
import { SharedRings } from './shared-rings.js';

export interface HostedCq {
  readonly rxe: RxeCq;
  readonly events: EventSource;
  readonly notices: EventSource;
  readonly channel: EventFile | undefined;
  destroy(): void;
}

export interface HostedSrq {
  readonly rxe: RxeSrq;
  readonly events: EventSource;
  destroy(): void;
}

/** An `ibv_context`: all that was made through one open device. */
export class Context {
  readonly nic: Nic;
  readonly run: Run;
  readonly rings = new SharedRings();
  readonly pds = new Handles<ProtectionDomain>('protection domain');
  readonly regions = new Handles<Region>('memory region');
  readonly windows = new Handles<MemoryWindow>('memory window');
  readonly addressHandles = new Handles<AddressHandle>('address handle');
  readonly cqs = new Handles<HostedCq>('completion queue');
  readonly srqs = new Handles<HostedSrq>('shared receive queue');
  readonly qps: Handles<HostedQp>;
  private readonly stopWatching: () => void;
  private events: EventFile | undefined = undefined;

  constructor(
    readonly host: Host,
    readonly slots: QpSlots,
    readonly opener: Client,
  ) {
    this.nic = host.nic;
    this.run = opener.run;
    this.stopWatching = this.run.watch((type) =>
      this.listenerFor(new EventSource(type === 'device_fatal' ? 0n : BigInt(PORT_NUMBER)))(type),
    );
    this.qps = new Handles('queue pair', slots.table);
  }

  /** Gives the caller the descriptor of asynchronous events, and its launcher what it needs should we die. */
  openEvents(call: Call, address: number): void {
    if (this.events) throw invalid('the context has its event descriptor already');
    this.events = call.install(address, (pipe) => new EventFile(pipe, ASYNC_EVENT.size));
    call.client.launcher?.tell({ type: 'context' }, [this.rings.file.fd, this.events.pipe.fd]);
  }

  listenerFor(source: EventSource): EventListener {
    return (type) =>
      this.events?.post(source, ASYNC_EVENT.encode({ element: source.tag, event_type: EVENT_TYPES.indexOf(type) }));
  }

  /** Returns how many asynchronous events of `source` the program has read. */
  withdrawEvents(source: EventSource): number {
    return this.events?.withdraw(source) ?? 0;
  }

  /** A ring has moved. */
  updateLedger(): void {
    for (const qp of this.qps.values()) qp.updateLedger();
  }

  close(): void {
    this.stopWatching();
    for (const { qp } of this.qps.values()) this.nic.multicast.detachAll(qp);
    this.qps.destroyAll();
    this.srqs.destroyAll();
    this.cqs.destroyAll();
    this.windows.destroyAll();
    this.regions.destroyAll();
    this.addressHandles.destroyAll();
    this.pds.destroyAll();
    this.rings.file.close();
  }
}

import { PORT_NUMBER, type PortAttributes } from '../model/attributes.js';
import type { EventListener } from '../model/codes.js';
import type { ProviderCmId } from '../model/connection-manager.js';
import type { CounterValues } from '../model/counters.js';
import { OWN_SPACE } from '../model/extents.js';
import type { Fault, FaultCommand } from '../model/faults.js';
import { FEATURES, type Feature } from '../model/features.js';
import type { Gid } from '../model/gid.js';
import { PortSpace } from '../nic/cm/types.js';
import type { Nic } from '../nic/nic.js';
import type { Run } from '../nic/run.js';
import type { AddressSpace } from '../nic/seam.js';
import { allocateShared } from '../os/shared-heap.js';
import { HostedCmId } from './hosted-cm.js';

/** How a driver in the NIC's own thread makes it run. */
export interface NicHost {
  readonly nic: Nic;
  readonly run: Run;
  /** A queue pair was woken. */
  transmit(): void;
  /** The caller has found no completion. */
  poll(): void;
  hold(waiting: boolean): void;
  /** Why a queue pair failed, as far as the NICs of this thread know. */
  causeOf(qpn: number): string | undefined;
  close(): void;
}

/** The part of a provider that is the same for every family's driver. */
export abstract class HostedDriver {
  /** A family whose rings cannot express all that the NIC can do names fewer. */
  readonly features: readonly Feature[] = FEATURES;

  constructor(readonly host: NicHost) {}

  port(): PortAttributes {
    this.host.nic.port.refresh();
    return { number: PORT_NUMBER, state: this.host.run.portState, mtu: this.host.nic.port.mtu };
  }

  gids(): readonly (Gid | undefined)[] {
    return this.host.nic.port.gids;
  }

  counters(): CounterValues {
    return this.host.nic.totals();
  }

  allocate(length: number): ArrayBuffer | undefined {
    return this.host.nic.engine.mayUseRings ? allocateShared(length) : undefined;
  }

  createCmId(): ProviderCmId {
    const { host } = this;
    return new HostedCmId(host.nic.cm.createId(host.run, PortSpace.Tcp, 'rc'), () => host.transmit());
  }

  changeFaults(command: FaultCommand): Fault[] {
    const faults = this.host.run.group.rules.execute(command);
    this.host.nic.wake();
    return faults;
  }

  watch(listener: EventListener): void {
    this.host.run.watch(listener);
  }

  causeOf(qpn: number): string | undefined {
    return this.host.causeOf(qpn);
  }

  hold(waiting: boolean): void {
    this.host.hold(waiting);
  }

  destroy(): void {
    this.host.close();
  }
}

/** Holding the bytes keeps them from being collected. If they are transferred or shrunk, their length says so. */
export class BufferSpace implements AddressSpace {
  readonly id = OWN_SPACE;
  private readonly length: number;

  constructor(private readonly bytes: Uint8Array) {
    this.length = bytes.length;
  }

  get isReachable(): boolean {
    return this.bytes.length >= this.length;
  }
}

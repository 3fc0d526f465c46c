/** Our own driver for the rxe rings: a provider of the verbs API, for a NIC in the same process. */
import {
  type Path,
  PORT_NUMBER,
  type PortAttributes,
  type QpAttributes,
  type QpCapacity,
  type QpChanges,
  type QpState,
} from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import type { CounterValues } from '../../model/counters.js';
import { OWN_SPACE } from '../../model/extents.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import type {
  Provider,
  ProviderAddressHandle,
  ProviderCq,
  ProviderPd,
  ProviderQp,
  ProviderRegion,
  ProviderSrq,
  ProviderWindow,
  QpRequest,
} from '../../model/provider.js';
import type { ReceiveWork, SendWork, WorkCompletion } from '../../model/work.js';
import type { Nic } from '../../nic/nic.js';
import type { ProtectionDomain } from '../../nic/resources.js';
import type { AddressSpace } from '../../nic/seam.js';
import { addressOf } from '../../os/memory.js';
import { type RingMemory, RxeCq, RxeQp, RxeSrq } from './device.js';
import { readCompletion, writeReceive, writeSend } from './entries.js';
import { Ring, RingReader, RingWriter, ringBytes } from './layout.js';

/** How a driver makes its NIC run. */
export interface NicHost {
  readonly nic: Nic;
  /** A queue pair was woken. */
  transmit(): void;
  /** The caller has found no completion. */
  poll(): void;
  hold(waiting: boolean): void;
  close(): void;
}

const ownMemory: RingMemory = {
  allocate: (shape) => new Ring(new ArrayBuffer(ringBytes(shape)), shape),
  free: () => {},
};

/** Holding the bytes keeps them from being collected. If they are transferred or shrunk, their length says so. */
class BufferSpace implements AddressSpace {
  readonly id = OWN_SPACE;
  private readonly length: number;

  constructor(private readonly bytes: Uint8Array) {
    this.length = bytes.length;
  }

  get isReachable(): boolean {
    return this.bytes.length >= this.length;
  }
}

export class RxeDriver implements Provider {
  readonly name = 'soft';
  readonly limits = LIMITS;

  constructor(private readonly host: NicHost) {}

  port(): PortAttributes {
    return { number: PORT_NUMBER, state: 'active', mtu: this.host.nic.port.mtu };
  }

  gids(): readonly (Gid | undefined)[] {
    return this.host.nic.port.gids;
  }

  counters(): CounterValues {
    return this.host.nic.totals();
  }

  createPd(): ProviderPd {
    return new PdDriver(this.host);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): ProviderCq {
    return new CqDriver(this.host, new RxeCq(this.host.nic, ownMemory, size, onNotify, onEvent));
  }

  hold(waiting: boolean): void {
    this.host.hold(waiting);
  }

  destroy(): void {
    this.host.close();
  }
}

class PdDriver implements ProviderPd {
  private readonly pd: ProtectionDomain;

  constructor(private readonly host: NicHost) {
    this.pd = host.nic.createPd();
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    const segments = [{ address: addressOf(bytes), length: bytes.length }];
    const region = this.host.nic.createRegion(this.pd, { space: new BufferSpace(bytes), segments, iova, access });
    return { lkey: region.key, rkey: region.key, destroy: () => region.destroy() };
  }

  createWindow(type: 1 | 2): ProviderWindow {
    return this.host.nic.createWindow(this.pd, type);
  }

  createAddressHandle(path: Path): ProviderAddressHandle {
    return this.host.nic.createAddressHandle(this.pd, path);
  }

  createSrq(size: number, maxSge: number, onEvent: EventListener): ProviderSrq {
    return new SrqDriver(new RxeSrq(this.host.nic, ownMemory, this.pd, size, maxSge, onEvent));
  }

  createQp(request: QpRequest): ProviderQp {
    const device = new RxeQp(this.host.nic, ownMemory, {
      ...request,
      pd: this.pd,
      sendCq: (request.sendCq as CqDriver).device,
      receiveCq: (request.receiveCq as CqDriver).device,
      srq: (request.srq as SrqDriver | undefined)?.device,
      signalAll: false,
    });
    return new QpDriver(this.host, device);
  }

  destroy(): void {
    this.pd.destroy();
  }
}

class CqDriver implements ProviderCq {
  private reader: RingReader;

  constructor(
    private readonly host: NicHost,
    readonly device: RxeCq,
  ) {
    this.reader = new RingReader(device.ring);
  }

  get size(): number {
    return this.device.ring.mask;
  }

  poll(into: readonly WorkCompletion[]): number {
    const count = this.drain(into);
    if (count > 0) return count;
    this.host.poll();
    return this.drain(into);
  }

  arm(solicitedOnly: boolean): void {
    this.device.cq.arm(solicitedOnly);
  }

  resize(size: number): void {
    this.device.resize(size);
    this.reader = new RingReader(this.device.ring);
  }

  destroy(): void {
    this.device.destroy();
  }

  private drain(into: readonly WorkCompletion[]): number {
    const { reader } = this;
    let count = 0;
    while (count < into.length) {
      const at = reader.read();
      if (at < 0) break;
      readCompletion(reader.ring.view, at, into[count++]);
      reader.release();
    }
    reader.publish();
    return count;
  }
}

function pushReceive(writer: RingWriter, work: ReceiveWork): boolean {
  const at = writer.claim();
  if (at >= 0) writeReceive(writer.ring.view, at, work);
  return at >= 0;
}

class SrqDriver implements ProviderSrq {
  private writer: RingWriter;

  constructor(readonly device: RxeSrq) {
    this.writer = new RingWriter(device.ring);
  }

  get size(): number {
    return this.device.ring.mask;
  }

  get limit(): number {
    return this.device.srq.limit;
  }

  setLimit(limit: number): void {
    this.device.modify({ limit });
  }

  resize(size: number): void {
    this.device.modify({ size });
    this.writer = new RingWriter(this.device.ring);
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.writer, work);
  }

  ringReceive(): void {
    this.writer.publish();
  }

  destroy(): void {
    this.device.destroy();
  }
}

class QpDriver implements ProviderQp {
  readonly number: number;
  readonly capacity: QpCapacity;
  private readonly sends: RingWriter;
  private readonly receives: RingWriter | undefined;

  constructor(
    private readonly host: NicHost,
    private readonly device: RxeQp,
  ) {
    this.number = device.qp.number;
    this.capacity = device.capacity;
    this.sends = new RingWriter(device.sends.ring);
    this.receives = device.receives && new RingWriter(device.receives.ring);
  }

  get state(): QpState {
    return this.device.qp.attributes.state;
  }

  modify(changes: QpChanges): void {
    this.device.qp.modify(changes);
    this.host.transmit();
  }

  query(): QpAttributes {
    return this.device.qp.query();
  }

  pushSend(work: SendWork, inline: readonly Uint8Array[]): boolean {
    const at = this.sends.claim();
    if (at >= 0) writeSend(this.sends.ring, at, this.device.qp.type === 'ud', work, inline);
    return at >= 0;
  }

  ringSend(): void {
    this.sends.publish();
    this.wake();
  }

  pushReceive(work: ReceiveWork): boolean {
    return pushReceive(this.receives as RingWriter, work);
  }

  ringReceive(): void {
    this.receives?.publish();
    if (this.state === 'error') this.wake();
  }

  attach(group: Gid): void {
    this.host.nic.multicast.attach(this.device.qp, group);
  }

  detach(group: Gid): void {
    this.host.nic.multicast.detach(this.device.qp, group);
  }

  destroy(): void {
    this.host.nic.multicast.detachAll(this.device.qp);
    this.device.destroy();
    this.host.transmit();
  }

  private wake(): void {
    this.device.qp.wake();
    this.host.transmit();
  }
}

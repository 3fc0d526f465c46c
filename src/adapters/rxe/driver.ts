/** Our own driver for the rxe rings: a provider of the verbs API, for a NIC in the same process. */
import type { Path, QpAttributes, QpCapacity, QpChanges, QpState } from '../../model/attributes.js';
import type { EventListener } from '../../model/codes.js';
import type { Gid } from '../../model/gid.js';
import { LIMITS } from '../../model/limits.js';
import type { IndirectMemory, Mapping } from '../../model/mapping.js';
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
import type { ProtectionDomain } from '../../nic/resources.js';
import type { AddressSpace, Segment } from '../../nic/seam.js';
import { addressOf } from '../../os/memory.js';
import { BufferSpace, HostedDriver, type NicHost } from '../../providers/hosted-driver.js';
import { type RingMemory, RxeCq, RxeQp, type RxeQpRequest, RxeSrq } from './device.js';
import { pushReceive, pushSend, takeCompletions } from './driver-rings.js';
import { Ring, RingReader, RingWriter, ringBytes } from './layout.js';

const ownMemory: RingMemory = {
  allocate: (shape) => new Ring(new ArrayBuffer(ringBytes(shape)), shape),
  free: () => {},
};

export class RxeDriver extends HostedDriver implements Provider {
  readonly name = 'soft';
  readonly limits = LIMITS;

  constructor(
    host: NicHost,
    private readonly memory = ownMemory,
  ) {
    super(host);
  }

  createPd(): PdDriver {
    return new PdDriver(this.host, this.memory);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): CqDriver {
    return new CqDriver(this.host, new RxeCq(this.host.nic, this.host.run, this.memory, size, onNotify, onEvent));
  }
}

export class PdDriver implements ProviderPd {
  private readonly pd: ProtectionDomain;

  constructor(
    private readonly host: NicHost,
    private readonly memory: RingMemory,
  ) {
    this.pd = host.nic.createPd(host.run);
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    return this.registerIn(new BufferSpace(bytes), { address: addressOf(bytes), length: bytes.length }, iova, access);
  }

  registerIn(space: AddressSpace, segment: Segment, iova: bigint, access: number): ProviderRegion {
    return this.map({ space, segments: [segment], iova, access });
  }

  registerIndirect(memory: IndirectMemory, access: number): ProviderRegion {
    return this.map({ ...memory, iova: 0n, access });
  }

  createWindow(type: 1 | 2): ProviderWindow {
    return this.host.nic.createWindow(this.pd, type);
  }

  createAddressHandle(path: Path): ProviderAddressHandle {
    return this.host.nic.createAddressHandle(this.pd, path);
  }

  createSrq(size: number, maxSge: number, onEvent: EventListener): SrqDriver {
    return new SrqDriver(new RxeSrq(this.host.nic, this.memory, this.pd, size, maxSge, onEvent));
  }

  createQp(request: Omit<QpRequest, 'type'> & Pick<RxeQpRequest, 'type' | 'onStateChange'>): QpDriver {
    const device = new RxeQp(this.host.nic, this.memory, {
      ...request,
      pd: this.pd,
      sendCq: (request.sendCq as CqDriver).device,
      receiveCq: (request.receiveCq as CqDriver).device,
      srq: (request.srq as SrqDriver | undefined)?.device,
      signalAll: false,
      isGenerous: true,
    });
    return new QpDriver(this.host, device);
  }

  destroy(): void {
    this.pd.destroy();
  }

  private map(mapping: Mapping): ProviderRegion {
    const region = this.host.nic.createRegion(this.pd, mapping);
    return { lkey: region.lkey, rkey: region.key, destroy: () => region.destroy() };
  }
}

export class CqDriver implements ProviderCq {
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
    const count = takeCompletions(this.reader, into);
    if (count > 0) return count;
    this.host.poll();
    return takeCompletions(this.reader, into);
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
}

export class SrqDriver implements ProviderSrq {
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

export class QpDriver implements ProviderQp {
  readonly number: number;
  readonly capacity: QpCapacity;
  private readonly sends: RingWriter;
  private readonly receives: RingWriter | undefined;

  constructor(
    private readonly host: NicHost,
    readonly device: RxeQp,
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
    return pushSend(this.sends, this.device.qp.type === 'ud', work, inline);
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

/** Our own driver for virtio-rdma: a provider of the verbs API, on the host or in a guest. */
import { type Mtu, mtuOfCode, type Path, PORT_NUMBER, type PortAttributes } from '../../../model/attributes.js';
import { EVENT_TYPES, type EventListener, type EventType } from '../../../model/codes.js';
import { COUNTER_NAMES, type CounterValues, nameCounters } from '../../../model/counters.js';
import { checkRange } from '../../../model/errors.js';
import type { Feature } from '../../../model/features.js';
import { Gid } from '../../../model/gid.js';
import type { DeviceLimits } from '../../../model/limits.js';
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
} from '../../../model/provider.js';
import { addressOf } from '../../../os/memory.js';
import { encodePath } from '../fields.js';
import { OwnEvent, PortState } from '../layout.js';
import type { Bus } from './bus.js';
import { CqDriver } from './completion-queue.js';
import { Control } from './control.js';
import { QpDriver, SrqDriver } from './queue-pair.js';

const FEATURES: readonly Feature[] = [
  'rc',
  'uc',
  'ud',
  'immediate',
  'read',
  'atomic',
  'atomic_write',
  'invalidate',
  'window_type_1',
  'window_type_2',
  'zero_based',
  'inline',
  'solicited',
  'srq',
  'srq_limit',
  'srq_resize',
  'cq_resize',
  'multicast',
  'query',
  'drain',
  'events',
  'counters',
];

/** While what it returns is held, the memory of `bytes` stays where it is. */
export type Pin = (bytes: Uint8Array) => unknown;

export class VirtioDriver implements Provider {
  readonly name = 'virtio';
  readonly features = FEATURES;
  readonly limits: DeviceLimits;
  readonly maxRegionBytes: number;
  readonly control: Control;
  readonly cqs = new Map<number, CqDriver>();
  readonly srqs = new Map<number, SrqDriver>();
  readonly qps = new Map<number, QpDriver>();
  /** What keeps each region's memory. */
  readonly pins = new Map<number, unknown>();
  private readonly gidCount: number;
  /** Read again after each change. */
  private gidTable: readonly (Gid | undefined)[] | undefined = undefined;
  private readonly listeners: EventListener[] = [];

  constructor(
    readonly bus: Bus,
    readonly pin: Pin,
    /** A poll has found nothing, and the peer may need this thread or its core. */
    readonly onVainPoll: () => void,
  ) {
    const control = new Control(bus, this);
    this.control = control;
    bus.listener = this;
    const device = control.call('QUERY_DEVICE', {});
    const port = control.call('QUERY_PORT', { port: PORT_NUMBER });
    this.maxRegionBytes = Number(device.max_mr_size);
    this.limits = Object.freeze({
      maxPd: device.max_pd,
      maxRegion: device.max_mr,
      maxWindow: device.max_mw,
      maxCq: device.max_cq,
      maxQp: device.max_qp,
      maxSrq: device.max_srq,
      maxAddressHandle: device.max_ah,
      maxConnectionId: 0,
      maxMulticastGroup: device.max_mcast_grp,
      maxMulticastAttach: device.max_mcast_qp_attach,
      maxCqSize: device.max_cqe,
      maxQueueSize: Math.min(device.max_qp_wr, bus.queueSize),
      maxSge: device.max_sge,
      maxInline: control.call('QUERY_EXTENSIONS', {}).max_inline_data,
      maxReadAtomic: Math.min(device.max_qp_rd_atom, device.max_qp_init_rd_atom),
      maxMessageSize: port.max_msg_sz,
    });
    this.gidCount = port.gid_tbl_len;
  }

  port(): PortAttributes {
    const { state, active_mtu } = this.control.call('QUERY_PORT', { port: PORT_NUMBER });
    return {
      number: PORT_NUMBER,
      state: state === PortState.Active ? 'active' : 'down',
      mtu: mtuOfCode(active_mtu) as Mtu,
    };
  }

  gids(): readonly (Gid | undefined)[] {
    this.gidTable ??= Array.from({ length: this.gidCount }, (_, index) => {
      const gid = new Gid(this.control.call('QUERY_GID', { port: PORT_NUMBER, index }).gid);
      return gid.equals(Gid.ZERO) ? undefined : gid;
    });
    return this.gidTable;
  }

  counters(): CounterValues {
    const { counters } = this.control.call('QUERY_COUNTERS', {});
    return nameCounters(Float64Array.from(COUNTER_NAMES, (_, index) => Number(counters.readBigUInt64LE(8 * index))));
  }

  createPd(): ProviderPd {
    return new PdDriver(this);
  }

  createCq(size: number, onNotify: () => void, onEvent: EventListener): ProviderCq {
    return new CqDriver(this, size, onNotify, onEvent);
  }

  watch(listener: EventListener): void {
    this.listeners.push(listener);
  }

  causeOf(qpn: number): string | undefined {
    return this.qps.get(qpn)?.cause;
  }

  hold(waiting: boolean): void {
    this.bus.hold(waiting);
  }

  destroy(): void {
    this.control.isGone = true;
    this.bus.close();
  }

  onInterrupt(): void {
    this.control.collect();
    for (const cq of this.cqs.values()) cq.onInterrupt();
  }

  /** The type of an event says what kind of object its handle names. */
  onEvent(code: number, handle: number): void {
    const type = EVENT_TYPES[code];
    if (type === 'gid_change') this.gidTable = undefined;
    if (code === OwnEvent.CqNotice) this.cqs.get(handle)?.onNotice();
    else if (code === OwnEvent.QpFailed) this.qps.get(handle)?.onFailed();
    else if (type === 'cq_err') this.cqs.get(handle)?.onEvent(type);
    else if (type === 'srq_err' || type === 'srq_limit_reached') this.srqs.get(handle)?.onEvent(type);
    else if (handle !== 0) this.qps.get(handle)?.request.onEvent(type);
    else this.raise(type);
  }

  onGone(): void {
    if (this.control.isGone) return;
    this.control.isGone = true;
    for (const qp of this.qps.values()) qp.flush();
    this.raise('device_fatal');
  }

  private raise(type: EventType): void {
    for (const listener of this.listeners) listener(type);
  }
}

class PdDriver implements ProviderPd {
  private readonly pdn: number;
  private readonly control: Control;

  constructor(private readonly driver: VirtioDriver) {
    this.control = driver.control;
    this.pdn = this.control.call('CREATE_PD', {}).pdn;
  }

  register(bytes: Uint8Array, iova: bigint, access: number): ProviderRegion {
    const { bus, pins, maxRegionBytes } = this.driver;
    const length = checkRange('the length of a region', bytes.length, 1, maxRegionBytes);
    const pin = this.driver.pin(bytes);
    const pages = BigUint64Array.from(bus.pagesOf(bytes), BigInt);
    const request = {
      pdn: this.pdn,
      access_flags: access,
      start: addressOf(bytes),
      length,
      npages: pages.length,
      iova,
    };
    const { mrn, lkey, rkey } = this.control.call('REG_USER_MR_EX', request, pages);
    pins.set(mrn, pin);
    const destroy = (): void => {
      this.control.release('DEREG_MR', { mrn, is_user_mr: 1 });
      pins.delete(mrn);
    };
    return { lkey: lkey | 0, rkey: rkey | 0, destroy };
  }

  createWindow(type: 1 | 2): ProviderWindow {
    const { mwn, rkey } = this.control.call('ALLOC_MW', { pdn: this.pdn, type });
    return { key: rkey | 0, destroy: () => this.control.release('DEALLOC_MW', { mwn }) };
  }

  createAddressHandle(path: Path): ProviderAddressHandle {
    const { ahn } = this.control.call('CREATE_AH', { pdn: this.pdn, attr: encodePath(path) });
    return { number: ahn, destroy: () => this.control.release('DESTROY_AH', { ahn }) };
  }

  createSrq(size: number, maxSge: number, onEvent: EventListener): ProviderSrq {
    return new SrqDriver(this.driver, this.pdn, size, maxSge, onEvent);
  }

  createQp(request: QpRequest): ProviderQp {
    return new QpDriver(this.driver, this.pdn, request);
  }

  destroy(): void {
    this.control.release('DESTROY_PD', { pdn: this.pdn });
  }
}

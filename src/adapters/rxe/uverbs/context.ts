import { hookContextOf, hookRequestsOf, watchesPosts } from '../../../host/hooks.js';
import { type Command, unsupported } from '../../../host/uverbs/command.js';
import { Context, type CqInit, type QpInit, type SrqInit } from '../../../host/uverbs/context.js';
import { RingKind, type RingListing } from '../../../host/uverbs/ring-directory.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import type { QpChanges } from '../../../model/attributes.js';
import type { AddressHandle } from '../../../nic/queues/address-handle.js';
import { RxeCq, RxeQp, RxeSrq } from '../device.js';
import type { Ring } from '../layout.js';
import { RXE_CREATED_ADDRESS_HANDLE, RXE_CREATED_QP, RXE_MAPPING } from './abi.js';
import { SharedRings } from './shared-rings.js';

/** The device makes the rings, and the stock provider maps them. */
export class RxeContext extends Context<RxeCq, RxeSrq, RxeQp> {
  override readonly hasExtendedCqs = true;
  private readonly rings = new SharedRings(this.file);

  createCq({ size, flags, tag, onNotify, onEvent }: CqInit, command: Command): RxeCq {
    if (flags !== 0) throw unsupported('timestamps, nor a way to ignore an overrun');
    hookContextOf(command.call, tag, {});
    const cq = new RxeCq(this.nic, this.run, this.rings, size, onNotify, onEvent);
    command.providerResponse = this.announce(cq);
    return cq;
  }

  createSrq({ pd, size, maxSge, onEvent }: SrqInit, command: Command): RxeSrq {
    const srq = new RxeSrq(this.nic, this.rings, pd, size, Math.max(1, maxSge), onEvent);
    command.providerResponse = this.announce(srq);
    return srq;
  }

  createQp(init: QpInit<RxeCq, RxeSrq>, command: Command): RxeQp {
    const { rings } = this;
    const qp = new RxeQp(this.nic, rings, { survivesLongDatagrams: true, ...init });
    const mappings = { rq_mi: rings.mappingOf(qp.receives?.ring), sq_mi: rings.mappingOf(qp.sends.ring) };
    command.providerResponse = RXE_CREATED_QP.encode(mappings);
    return qp;
  }

  override modifyQp(userQp: UserQp<RxeQp>, changes: QpChanges, command: Command): void {
    super.modifyQp(userQp, changes, command);
    if (watchesPosts(command.call)) hookRequestsOf(command.call, userQp.events.tag);
  }

  sizeOf({ ring }: RxeCq | RxeSrq): number {
    return ring.mask;
  }

  map(offset: number): number {
    return offset;
  }

  /** Lists a queue's ring, which is new or has been replaced, and returns what tells the provider where to map it. */
  announce(queue: RxeCq | RxeSrq): Buffer {
    const kind = queue instanceof RxeCq ? RingKind.Completions : RingKind.SharedReceives;
    this.directory.set(queue, { ...this.placeOf(queue.ring), kind });
    return RXE_MAPPING.encode(this.rings.mappingOf(queue.ring));
  }

  override describeAddressHandle({ number }: AddressHandle): Buffer {
    return RXE_CREATED_ADDRESS_HANDLE.encode({ ah_num: number });
  }

  override onQpCreated({ device }: UserQp<RxeQp>): void {
    const { sends, receives } = device;
    const { sendCq, receiveCq, srq } = device.request;
    const qpn = device.qp.number;
    this.directory.set(sends, { kind: RingKind.Sends, qpn, cq: sendCq, ...this.placeOf(sends.ring) });
    const place = receives && this.placeOf(receives.ring);
    this.directory.set(device, { kind: RingKind.Receives, qpn, cq: receiveCq, srq, ...place });
  }

  private placeOf(ring: Ring): RingListing {
    return { address: this.rings.offsetOf(ring), count: ring.mask + 1, entryBytes: 2 ** ring.log2EntryBytes };
  }
}

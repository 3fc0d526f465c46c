import { type Command, unsupported } from '../../../host/uverbs/command.js';
import { Context, type CqInit, type QpInit, type SrqInit } from '../../../host/uverbs/context.js';
import type { UserQp } from '../../../host/uverbs/user-qp.js';
import type { AddressHandle } from '../../../nic/queues/address-handle.js';
import { RxeCq, RxeQp, RxeSrq } from '../device.js';
import { RXE_CREATED_ADDRESS_HANDLE, RXE_CREATED_QP, RXE_MAPPING } from './abi.js';
import { writeLedger } from './ledger.js';
import { SharedRings } from './shared-rings.js';

/** The device makes the rings, and the stock provider maps them. */
export class RxeContext extends Context<RxeCq, RxeSrq, RxeQp> {
  private readonly rings = new SharedRings(this.file);

  createCq({ size, flags, onNotify, onEvent }: CqInit, command: Command): RxeCq {
    if (flags !== 0) throw unsupported('timestamps, nor a way to ignore an overrun');
    const cq = new RxeCq(this.nic, this.run, this.rings, size, onNotify, onEvent);
    command.providerResponse = this.mappingOf(cq);
    return cq;
  }

  createSrq({ pd, size, maxSge, onEvent }: SrqInit, command: Command): RxeSrq {
    const srq = new RxeSrq(this.nic, this.rings, pd, size, maxSge, onEvent);
    command.providerResponse = this.mappingOf(srq);
    return srq;
  }

  createQp(init: QpInit<RxeCq, RxeSrq>, command: Command): RxeQp {
    const { rings } = this;
    const qp = new RxeQp(this.nic, rings, init);
    const mappings = { rq_mi: rings.mappingOf(qp.receives?.ring), sq_mi: rings.mappingOf(qp.sends.ring) };
    command.providerResponse = RXE_CREATED_QP.encode(mappings);
    return qp;
  }

  sizeOf({ ring }: RxeCq | RxeSrq): number {
    return ring.mask;
  }

  map(offset: number): number {
    return offset;
  }

  mappingOf({ ring }: RxeCq | RxeSrq): Buffer {
    return RXE_MAPPING.encode(this.rings.mappingOf(ring));
  }

  override describeAddressHandle({ number }: AddressHandle): Buffer {
    return RXE_CREATED_ADDRESS_HANDLE.encode({ ah_num: number });
  }

  override onQpCreated({ handle, device }: UserQp<RxeQp>): void {
    const { rings } = this;
    const { qp, sends, receives, request } = device;
    writeLedger(this.file.fd, handle, {
      qpn: qp.number,
      sends: rings.offsetOf(sends.ring),
      receives: rings.offsetOf((receives ?? (request.srq as RxeSrq)).ring),
      sendCq: rings.offsetOf(request.sendCq.ring),
      receiveCq: rings.offsetOf(request.receiveCq.ring),
    });
  }

  override onQpDestroyed({ handle }: UserQp<RxeQp>): void {
    writeLedger(this.file.fd, handle, {});
  }

  /** A ring has moved. */
  updateLedger(): void {
    for (const userQp of this.qps.values()) this.onQpCreated(userQp);
  }
}

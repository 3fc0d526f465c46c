import { Opcode, Status, StatusDetail } from '../../model/codes.js';
import { SendWork } from '../../model/work.js';
import { MEMORY_GONE } from '../causes.js';
import type { DmaClient, NumberedWork } from '../port.js';

/** Whoever has a request's packets in flight. */
export interface Carrier {
  fail(request: SrdRequest, status: Status, cause: string): void;
}

/** A request, from its fetch to its completion. It goes out as one or two parts, each a range of its packets. */
export class SrdRequest extends SendWork implements NumberedWork, DmaClient {
  next: SrdRequest | undefined = undefined;
  /** Its packets have no range of PSNs. */
  readonly firstPsn = 0;
  packets = 0;
  mtu = 0;
  carrier: Carrier | undefined = undefined;
  /** Its place in its requester's list. */
  place = 0;
  /** In the order of posting. */
  serial = 0;
  /** The packets of the present part that have not been sent yet. */
  index = 0;
  end = 0;
  /** The part that follows once all of the present one is acknowledged. */
  laterIndex = 0;
  laterEnd = 0;
  /** Its PSNs that have no verdict yet. */
  openPsns = 0;
  /** It is in its flow's line, or waits to get there. */
  isWaiting = false;
  rnrRetries = 0;

  /** With `endsFirst`, a write's last packet arrives before the others. */
  divide(endsFirst: boolean): void {
    const { packets, opcode } = this;
    const last = packets - 1;
    // The peer's completion must follow all the data.
    if (opcode === Opcode.WriteWithImmediate && last > 0) this.setParts(0, last, last, packets);
    else if (opcode === Opcode.Write && endsFirst) this.setParts(last, packets, 0, last);
    else this.setParts(0, packets, 0, 0);
  }

  /** False if there is none. */
  beginLaterPart(): boolean {
    this.setParts(this.laterIndex, this.laterEnd, 0, 0);
    return this.index < this.end;
  }

  /** Only the last packet takes a receive. */
  repeatLastPacket(): void {
    this.setParts(this.packets - 1, this.packets, 0, 0);
  }

  /** The bytes of `count` packets from `index` on. */
  bytesOf(index: number, count: number): number {
    return Math.min(count * this.mtu, this.length - index * this.mtu);
  }

  setFailure(status: Status, cause: string, detail = StatusDetail.None): void {
    if (this.status !== Status.Success) return;
    this.status = status;
    this.cause = cause;
    this.detail = detail;
  }

  onMemoryFault(): void {
    this.carrier?.fail(this, Status.LocalProtection, MEMORY_GONE);
  }

  private setParts(index: number, end: number, laterIndex: number, laterEnd: number): void {
    this.index = index;
    this.end = end;
    this.laterIndex = laterIndex;
    this.laterEnd = laterEnd;
  }
}

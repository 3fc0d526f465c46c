import { FLOW_PSNS, type Psn, psnAdd, psnDistance, slotOf } from '../../wire/psn.js';
import type { SrdRequest } from './request.js';

/** In the place of a serial number: the packet counts as lost, and is to be sent again. */
const LOST = -1;

/** A packet counts as lost once one that was sent this much later has been answered. */
const REORDERING = 3;

/** The PSNs of a flow that have no verdict yet. Each is a packet of a request, and is in flight or lost. */
export class OpenPsns {
  oldest: Psn;
  next: Psn;
  inFlight = 0;
  lost = 0;
  private readonly requests = new Array<SrdRequest | undefined>(FLOW_PSNS).fill(undefined);
  /** Which packet of its request each is. */
  private readonly indices = new Int32Array(FLOW_PSNS);
  /** In which order they were last sent. */
  private readonly serials = new Float64Array(FLOW_PSNS);
  private readonly wasResent = new Uint8Array(FLOW_PSNS);
  private sent = 0;
  private latestAnswered = 0;

  constructor(first: Psn) {
    this.oldest = first;
    this.next = first;
  }

  /** How many more may be opened. */
  get room(): number {
    return FLOW_PSNS - psnDistance(this.oldest, this.next);
  }

  /** Nothing unless the PSN is open. */
  requestAt(psn: Psn): SrdRequest | undefined {
    return psnDistance(this.oldest, psn) >>> 0 < FLOW_PSNS ? this.requests[slotOf(psn)] : undefined;
  }

  indexAt(psn: Psn): number {
    return this.indices[slotOf(psn)];
  }

  /** Gives the request's next packets their PSNs, as in flight. Returns the first. */
  open(request: SrdRequest, count: number): Psn {
    const first = this.next;
    for (let done = 0; done < count; done++) {
      const slot = slotOf(first + done);
      this.requests[slot] = request;
      this.indices[slot] = request.index++;
      this.serials[slot] = this.sent++;
      this.wasResent[slot] = 0;
    }
    request.openPsns += count;
    this.inFlight += count;
    this.next = psnAdd(first, count);
    return first;
  }

  /** How many from the open `psn` on, up to `most`, are successive packets of one request, and with `onlyLost` also lost. */
  runAt(psn: Psn, most: number, onlyLost: boolean): number {
    const request = this.requestAt(psn);
    const index = this.indexAt(psn);
    let count = 1;
    for (; count < most; count++) {
      const at = psnAdd(psn, count);
      if (this.requestAt(at) !== request || this.indexAt(at) !== index + count) break;
      if (onlyLost && this.serials[slotOf(at)] !== LOST) break;
    }
    return count;
  }

  /** There must be one. */
  firstLost(): Psn {
    let psn = this.oldest;
    while (this.requests[slotOf(psn)] === undefined || this.serials[slotOf(psn)] !== LOST) psn = psnAdd(psn, 1);
    return psn;
  }

  resend(psn: Psn, count: number): void {
    for (let done = 0; done < count; done++) {
      this.serials[slotOf(psn + done)] = this.sent++;
      this.wasResent[slotOf(psn + done)] = 1;
    }
    this.lost -= count;
    this.inFlight += count;
  }

  /** An answer to a packet that was sent twice may be to either copy, and so says nothing of the others. */
  answer(psn: Psn): void {
    const slot = slotOf(psn);
    if (this.wasResent[slot] === 0) this.latestAnswered = Math.max(this.latestAnswered, this.serials[slot]);
    this.close(psn);
  }

  abandon(request: SrdRequest): void {
    for (let psn = this.oldest; request.openPsns > 0; psn = psnAdd(psn, 1))
      if (this.requests[slotOf(psn)] === request) this.close(psn);
  }

  /** Takes those for lost that later ones have overtaken. */
  findLosses(): void {
    const oldest = slotOf(this.oldest);
    // The usual case: the oldest is the earliest in flight, and nothing has overtaken it.
    if (this.wasResent[oldest] === 0 && this.serials[oldest] > this.latestAnswered - REORDERING) return;
    this.loseUpTo(this.latestAnswered - REORDERING);
  }

  loseAll(): void {
    this.loseUpTo(this.sent);
  }

  private loseUpTo(serial: number): void {
    for (let psn = this.oldest; psn !== this.next; psn = psnAdd(psn, 1)) {
      const slot = slotOf(psn);
      if (this.requests[slot] === undefined || this.serials[slot] === LOST || this.serials[slot] > serial) continue;
      this.serials[slot] = LOST;
      this.inFlight--;
      this.lost++;
    }
  }

  private close(psn: Psn): void {
    const { requests } = this;
    const slot = slotOf(psn);
    (requests[slot] as SrdRequest).openPsns--;
    requests[slot] = undefined;
    if (this.serials[slot] === LOST) this.lost--;
    else this.inFlight--;
    while (this.oldest !== this.next && requests[slotOf(this.oldest)] === undefined)
      this.oldest = psnAdd(this.oldest, 1);
  }
}

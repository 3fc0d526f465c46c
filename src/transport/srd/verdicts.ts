import type { Gid } from '../../model/gid.js';
import { FLOW_PSNS, type Psn, psnDistance, slotOf } from '../../wire/psn.js';
import type { DmaClient } from '../port.js';
import type { FlowName } from './port.js';

/** No syndrome that we send is 0. */
export const UNDECIDED = 0;

/** The receiving end of a flow: the syndrome that each of its open PSNs has got. It hears of faults in the copies for its reads. */
export class Verdicts implements FlowName, DmaClient {
  wasHeard = true;
  private readonly syndromes = new Uint8Array(FLOW_PSNS);

  constructor(
    readonly peer: Gid,
    readonly peerQpn: number,
    readonly nonce: number,
    private oldest: Psn,
    private readonly reads: { failRead(flow: Verdicts, psn: Psn): void },
  ) {}

  onMemoryFault(psn: Psn): void {
    this.reads.failRead(this, psn);
  }

  /** The sender has done with all before `oldest`. */
  advanceTo(oldest: Psn): void {
    const distance = psnDistance(this.oldest, oldest);
    if (distance <= 0) return;
    this.set(this.oldest, Math.min(distance, FLOW_PSNS), UNDECIDED);
    this.oldest = oldest;
  }

  covers(psn: Psn, count: number): boolean {
    const place = psnDistance(this.oldest, psn);
    return place >= 0 && place + count <= FLOW_PSNS;
  }

  at(psn: Psn): number {
    return this.covers(psn, 1) ? this.syndromes[slotOf(psn)] : UNDECIDED;
  }

  areUndecided(psn: Psn, count: number): boolean {
    for (let done = 0; done < count; done++) if (this.syndromes[slotOf(psn + done)] !== UNDECIDED) return false;
    return true;
  }

  /** The range must be covered. */
  set(psn: Psn, count: number, syndrome: number): void {
    for (let done = 0; done < count; done++) this.syndromes[slotOf(psn + done)] = syndrome;
  }
}

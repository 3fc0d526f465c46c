import { Counter } from '../../model/counters.js';
import { Verdict } from '../../transport/responder.js';
import { UnreliableResponder } from '../../transport/unreliable-responder.js';
import { psnAdd } from '../../wire/psn.js';
import type { EthernetFrame } from './frame.js';

/** Each frame lands whole in one receive, and its completion says what the NIC found in it. */
export class RawResponder extends UnreliableResponder {
  /** Takes a receive for the next frame, unless it holds one. False if none is posted. */
  reserveReceive(): boolean {
    return this.holdsReceive || this.takeReceive();
  }

  onFrame({ packet, outer }: EthernetFrame, hash: number, flowTag: number): void {
    if (!this.obtainReceive()) {
      this.port.noteLoss('a frame: no receive was posted');
      return;
    }
    this.port.counters[Counter.ReceivedPackets]++;
    this.port.counters[Counter.ReceivedBytes] += packet.payloadLength;
    // A memory fault is traced to its frame by this count.
    const number = this.expectedPsn;
    this.expectedPsn = psnAdd(number, 1);
    this.beginMessage(number);
    const verdict = this.findInReceive(packet.payloadLength);
    if (verdict !== Verdict.Done) {
      this.applyVerdict(packet, verdict);
      return;
    }
    this.copyIn(packet, number);
    const completion = this.completeReceive(packet, number);
    completion.frameFlags = outer.flags;
    completion.hash = hash;
    completion.flowTag = flowTag;
  }
}

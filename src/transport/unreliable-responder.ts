import { CompletionFlag } from '../model/codes.js';
import { Counter } from '../model/counters.js';
import { GRH_BYTES } from '../model/grh.js';
import { frameLength } from '../wire/codec.js';
import { writeGrh } from '../wire/ip.js';
import { Trait } from '../wire/opcodes.js';
import type { Packet } from '../wire/packet.js';
import { type Psn, psnAdd } from '../wire/psn.js';
import { NO_RECEIVE, wrongQkey } from './causes.js';
import { Responder, Verdict } from './responder.js';

/** UC: a message with a gap or a fault is dropped in silence, and the receive that it had begun serves the next. */
export class UnreliableResponder extends Responder {
  onRequest(packet: Packet): void {
    if (packet.psn !== this.expectedPsn) this.port.counters[Counter.OutOfSequenceRequest]++;
    if (this.message !== 0 && packet.traits & Trait.First)
      this.port.noteLoss('an unfinished message: the next one has begun, so its last packets were lost');
    if (packet.psn !== this.expectedPsn || packet.traits & Trait.First) this.message = 0;
    this.expectedPsn = psnAdd(packet.psn, 1);
    this.applyVerdict(packet, this.place(packet));
  }

  onMemoryFault(psn: Psn): void {
    this.port.fail(this.failReceiveAt(psn) ? undefined : 'qp_access_err');
  }

  /** Only a fault of the receive itself is this side's error. */
  protected applyVerdict(packet: Packet, verdict: Verdict): void {
    if (verdict === Verdict.Done) return;
    this.message = 0;
    if (verdict === Verdict.ReceiveTooShort || verdict === Verdict.ReceiveUnusable) {
      this.port.setCause(this.cause);
      this.failReceiveFor(verdict);
      this.port.fail();
    } else {
      this.port.noteDrop(packet, this.cause);
      // A shared receive cannot go back to its queue, and other queue pairs may be waiting for it.
      if (verdict === Verdict.AccessViolation && this.port.hasSharedReceives) this.failReceiveFor(verdict);
    }
  }
}

const grh = new DataView(new ArrayBuffer(GRH_BYTES));

/** UD: each packet is a message, and lands behind its routing header. */
export class DatagramResponder extends UnreliableResponder {
  override onRequest(packet: Packet): void {
    const { attributes, portCounters } = this.port;
    if (packet.qkey === (attributes.qkey | 0)) {
      this.applyVerdict(packet, this.placeDatagram(packet));
    } else {
      portCounters[Counter.BadQkey]++;
      this.port.noteDrop(packet, wrongQkey(packet.qkey, attributes.qkey));
    }
  }

  private placeDatagram(packet: Packet): Verdict {
    if (!this.obtainReceive()) return this.withCause(Verdict.NoReceive, NO_RECEIVE);
    // Senders number their packets as they like, so a fault is traced by a count of our own.
    const number = this.expectedPsn;
    this.expectedPsn = psnAdd(number, 1);
    this.beginMessage(number);

    const length = GRH_BYTES + packet.payloadLength;
    if (this.isReceiveShorterThan(length)) return this.refuseLong(length);
    const headerVerdict = this.findInReceive(GRH_BYTES);
    if (headerVerdict !== Verdict.Done) return headerVerdict;
    writeGrh(grh, packet, frameLength(packet));
    this.storeIn(grh, number);

    const verdict = this.findInReceive(packet.payloadLength);
    if (verdict !== Verdict.Done) return verdict;
    this.copyIn(packet, number);
    const completion = this.completeReceive(packet, number);
    completion.flags |= CompletionFlag.Grh;
    completion.source = packet.source;
    completion.sourceQpn = packet.sourceQpn;
    return Verdict.Done;
  }

  /** A receive that is not failed serves the next datagram. */
  private refuseLong(length: number): Verdict {
    const { port } = this;
    const verdict = this.findInReceive(length);
    if (port.longDatagrams === 'fatal') return verdict;
    if (port.longDatagrams === 'reported') {
      port.setCause(this.cause);
      this.failReceiveFor(Verdict.InvalidRequest);
    }
    return Verdict.InvalidRequest;
  }
}

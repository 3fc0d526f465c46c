import type { Status } from '../../model/codes.js';
import { hex } from '../../model/text.js';
import type { ReceiveWork } from '../../model/work.js';
import type { PendingCompletion } from '../../transport/port.js';
import type { ReliableResponder } from '../../transport/reliable-responder.js';
import { Verdict } from '../../transport/responder.js';
import type { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { CompletionQueue } from './completion-queue.js';
import { QueuePair } from './queue-pair.js';
import type { SharedReceiveQueue } from './shared-receive-queue.js';

/** The receiving end of XRC. Each request names a shared receive queue, and runs in the domain of that queue. */
export class XrcTarget extends QueuePair {
  /** The queue that the receive under way came from. */
  private receiveSrq: SharedReceiveQueue | undefined = undefined;

  override takeReceive(into: ReceiveWork): boolean {
    this.receiveSrq = this.srq;
    return super.takeReceive(into);
  }

  override completeReceive(work: ReceiveWork, status: Status, firstPsn: Psn, lastPsn: Psn): PendingCompletion {
    const { receiveSrq } = this;
    // The queue, and its completion queue, may have been destroyed in the middle of the message.
    this.receiveCq =
      receiveSrq && this.nic.srqs.get(receiveSrq.number) === receiveSrq
        ? (receiveSrq.xrc?.cq as CompletionQueue)
        : undefined;
    return super.completeReceive(work, status, firstPsn, lastPsn);
  }

  override get hasSharedReceives(): boolean {
    return true;
  }

  protected override onRequest(packet: Packet): void {
    if (this.selectSrq(packet)) {
      super.onRequest(packet);
    } else {
      const cause = `its XRC domain has no shared receive queue ${hex(packet.remoteSrq)}`;
      (this.responder as ReliableResponder).reject(packet, Verdict.InvalidRequest, cause);
    }
  }

  protected override onRequestBurst(burst: Packet): boolean {
    return this.selectSrq(burst) && super.onRequestBurst(burst);
  }

  private selectSrq({ remoteSrq }: Packet): boolean {
    const srq = this.nic.srqs.get(remoteSrq);
    if (srq?.xrc?.domain !== this.pd) return false;
    this.srq = srq;
    this.keys = srq.keys;
    return true;
  }
}

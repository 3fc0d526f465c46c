import { isReceiving } from '../../model/attributes.js';
import { Counter } from '../../model/counters.js';
import { QueuePair } from '../queues/queue-pair.js';
import type { EthernetFrame } from './frame.js';
import type { RawResponder } from './raw-responder.js';
import type { Rss } from './rss.js';

/**
 * It sends and receives whole Ethernet frames. With no send queue it is what the verbs call a work queue, and with
 * `rss` and no queue at all it stands for a table of those.
 */
export class RawQueuePair extends QueuePair {
  rss: Rss | undefined = undefined;
  declare protected readonly responder: RawResponder;

  spreadBy(rss: Rss): void {
    this.rss = rss;
    rss.table.users++;
  }

  /** A work queue has no state between reset and ready. */
  makeReady(): void {
    this.modify({ state: 'init', port: this.attributes.port });
    this.modify({ state: 'rtr' });
  }

  /** Whether a frame would find a receive. */
  get hasReceive(): boolean {
    return this.isOpen && this.responder.reserveReceive();
  }

  onFrame(frame: EthernetFrame, hash: number, flowTag: number): void {
    if (this.isOpen) this.responder.onFrame(frame, hash, flowTag);
    else this.refuseFrame();
  }

  override destroy(): void {
    super.destroy();
    if (this.rss) this.rss.table.users--;
  }

  private refuseFrame(): void {
    this.portCounters[Counter.Foreign]++;
    this.noteLoss(
      isReceiving(this.attributes.state) ? 'a frame: the port is down' : 'a frame: it is not in RTR or RTS',
    );
  }

  private get isOpen(): boolean {
    return isReceiving(this.attributes.state) && this.run.portState === 'active';
  }
}

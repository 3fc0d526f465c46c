import type { FrameCopy } from '../../links/frame-copy.js';
import type { RingWriter } from '../../links/rings.js';
import type { DmaClient, LatenessCheck, SignatureError } from '../../transport/port.js';
import type { SendWindow } from '../../transport/send-window.js';
import { Packet } from '../../wire/packet.js';
import type { Psn } from '../../wire/psn.js';
import type { Run } from '../run.js';

/** The way from this NIC to one destination. The outbox calls `post` for each packet of a batch, then `dispatch`. */
export interface Route extends LatenessCheck {
  /** The most payload that a packet may carry on it. No path MTU can be larger. */
  readonly segmentBytes: number;
  /** Bounds what all reliable queue pairs together have in flight on it. */
  readonly window: SendWindow;
  /** Encodes the packet if it leaves the NIC, and plans the copy of its payload. */
  post(outgoing: OutgoingPacket): void;
  /** The packet's payload could not be read, so its frame must not arrive. */
  withdraw(outgoing: OutgoingPacket): void;
  /** The batch's copies are done. A route that sends many frames at once does so at the first of these calls. */
  dispatch(outgoing: OutgoingPacket): void;
  /** Sends a frame that has passed the fault rules of `run`, at once. */
  sendFrame(frame: FrameCopy, run: Run): void;
}

/** A packet or a burst of the batch that is being put together. */
export class OutgoingPacket implements DmaClient {
  readonly packet = new Packet();
  route: Route | undefined = undefined;
  sender: DmaClient | undefined = undefined;
  run: Run | undefined = undefined;
  /** Where its route has put its frame: at this offset of `ring`, or from this index on in the batch of datagrams. */
  frame = -1;
  ring: RingWriter | undefined = undefined;
  /** Its payload could not be read. */
  isLost = false;

  onMemoryFault(psn: Psn): void {
    if (!this.isLost) this.sender?.onMemoryFault(psn);
    this.isLost = true;
  }

  onSignatureError(error: SignatureError): void {
    this.sender?.onSignatureError?.(error);
  }
}

import type { FrameCopy } from '../../links/frame-copy.js';
import type { CaughtUp } from '../../transport/port.js';
import { SendWindow } from '../../transport/send-window.js';
import { MAX_PAYLOAD_BYTES } from '../../wire/codec.js';
import type { Nic } from '../nic.js';
import type { Run } from '../run.js';
import type { OutgoingPacket, Route } from './route.js';

/** There is no socket to overrun, but this keeps a round of all queue pairs short. */
const WINDOW_BYTES = 64 << 20;

/**
 * Within the NIC. A packet reaches the same state machines as any other, but with no encoding and no ICRC, and its
 * payload is copied straight to its place.
 */
export class LoopbackRoute implements Route {
  readonly segmentBytes = MAX_PAYLOAD_BYTES;
  readonly window: SendWindow;

  constructor(private readonly nic: Nic) {
    this.window = new SendWindow(WINDOW_BYTES, nic.engine.timers, this);
  }

  afterCatchUp(callback: CaughtUp): void {
    this.nic.engine.catchUp.afterwards(() => callback(0));
  }

  post(outgoing: OutgoingPacket): void {
    this.nic.engine.outbox.bounce(outgoing);
  }

  withdraw(): void {}

  dispatch({ packet, run, isLost }: OutgoingPacket): void {
    if (!isLost) this.nic.demultiplexer.deliver(packet, run);
  }

  sendFrame(frame: FrameCopy, run: Run): void {
    const { demultiplexer } = this.nic;
    demultiplexer.unpack(frame, run, (packet) => demultiplexer.deliver(packet, run));
  }
}

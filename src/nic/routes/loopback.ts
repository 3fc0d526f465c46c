import type { FrameCopy } from '../../links/frame-copy.js';
import type { CaughtUp } from '../../transport/port.js';
import { SendWindow } from '../../transport/send-window.js';
import { MAX_PAYLOAD_BYTES } from '../../wire/codec.js';
import { Trait } from '../../wire/opcodes.js';
import { isInOwnSpace } from '../memory/dma.js';
import type { Nic } from '../nic.js';
import type { Run } from '../run.js';
import type { OutgoingPacket, Route } from './route.js';

/** There is no socket to overrun, but this keeps a round of all queue pairs short. */
const WINDOW_BYTES = 64 << 20;

/**
 * Within the NIC. A packet or a burst reaches the same state machines as any other, but with no encoding and no ICRC, and its
 * payload is copied straight to its place.
 */
export class LoopbackRoute implements Route {
  readonly segmentBytes = MAX_PAYLOAD_BYTES;
  readonly window: SendWindow;

  constructor(private readonly nic: Nic) {
    this.window = new SendWindow(WINDOW_BYTES, nic.engine.timers, this, WINDOW_BYTES);
  }

  afterCatchUp(callback: CaughtUp): void {
    this.nic.engine.catchUp.afterwards(() => callback(0));
  }

  post(outgoing: OutgoingPacket): void {
    const { dma, outbox } = this.nic.engine;
    // A key cannot be invalidated twice, as it would be if the burst had to come again.
    const mayStay = outgoing.packet.count > 1 && !(outgoing.packet.traits & Trait.Invalidate);
    if (!mayStay || !dma.delegate?.mayTake(outgoing.packet.payloadLength)) outbox.bounce(outgoing);
  }

  withdraw(): void {}

  dispatch(outgoing: OutgoingPacket): void {
    const { demultiplexer, engine } = this.nic;
    const { packet } = outgoing;
    if (!isInOwnSpace(packet.payload)) {
      if (demultiplexer.deliverWhole(packet)) return;
      engine.outbox.bounce(outgoing);
      engine.dma.finish();
    }
    if (!outgoing.isLost) demultiplexer.deliver(packet, outgoing.run);
  }

  sendFrame(frame: FrameCopy, run: Run): void {
    const { demultiplexer } = this.nic;
    demultiplexer.unpack(frame, run, (packet) => demultiplexer.deliver(packet, run));
  }
}

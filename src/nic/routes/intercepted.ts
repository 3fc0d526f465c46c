import type { FrameCopy } from '../../links/frame-copy.js';
import type { CaughtUp } from '../../transport/port.js';
import type { Outbox } from '../datapath/outbox.js';
import type { Interceptor } from '../faults/interceptor.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { Run } from '../run.js';
import type { OutgoingPacket, Route } from './route.js';

/** Wraps the route of a run that has faults or a capture. What the run's interceptor lets through goes on by `inner`. */
export class InterceptedRoute implements Route {
  constructor(
    private readonly inner: Route,
    private readonly outbox: Outbox,
    private readonly interceptor: Interceptor,
    /** The connection manager has none. */
    private readonly sender: QueuePair | undefined,
  ) {}

  get segmentBytes(): number {
    return this.inner.segmentBytes;
  }

  get window(): Route['window'] {
    return this.inner.window;
  }

  afterCatchUp(callback: CaughtUp): void {
    this.inner.afterCatchUp(callback);
  }

  post(outgoing: OutgoingPacket): void {
    this.outbox.bounce(outgoing);
  }

  withdraw(): void {}

  dispatch(outgoing: OutgoingPacket): void {
    const { segmenter } = this.outbox;
    if (outgoing.isLost) return;
    for (let packet = segmenter.first(outgoing.packet); packet; packet = segmenter.next())
      this.interceptor.send(packet, this, this.sender);
  }

  sendFrame(frame: FrameCopy, run: Run): void {
    this.inner.sendFrame(frame, run);
  }
}

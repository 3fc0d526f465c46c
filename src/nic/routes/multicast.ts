import type { FrameCopy } from '../../links/frame-copy.js';
import type { CaughtUp } from '../../transport/port.js';
import type { Run } from '../run.js';
import type { DatagramRoute } from './datagram.js';
import type { OutgoingPacket, Route } from './route.js';

/** To a group: as a datagram to its members on the network, and by loopback to those on this NIC. */
export class MulticastRoute implements Route {
  readonly segmentBytes: number;
  readonly window: Route['window'];

  constructor(
    private readonly datagrams: DatagramRoute,
    private readonly loopback: Route,
  ) {
    this.segmentBytes = datagrams.segmentBytes;
    this.window = datagrams.window;
  }

  afterCatchUp(callback: CaughtUp): void {
    this.loopback.afterCatchUp(callback);
  }

  post(outgoing: OutgoingPacket): void {
    this.datagrams.post(outgoing);
    this.loopback.post(outgoing);
  }

  withdraw(outgoing: OutgoingPacket): void {
    this.datagrams.withdraw(outgoing);
  }

  dispatch(outgoing: OutgoingPacket): void {
    this.datagrams.dispatch();
    this.loopback.dispatch(outgoing);
  }

  sendFrame(frame: FrameCopy, run: Run): void {
    this.datagrams.sendFrame(frame);
    this.loopback.sendFrame(frame, run);
  }
}

import type { FrameCopy } from '../../links/frame-copy.js';
import type { Frames } from '../../links/frames.js';
import type { Link } from '../../links/link.js';
import { Counter } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import type { CaughtUp } from '../../transport/port.js';
import { SendWindow } from '../../transport/send-window.js';
import { encodeFrame, frameLength } from '../../wire/codec.js';
import type { Nic } from '../nic.js';
import { PeerProbe } from './peer-probe.js';
import type { OutgoingPacket, Route } from './route.js';

/** RoCEv2 on the NIC's link, to one peer. */
export class DatagramRoute implements Route {
  readonly segmentBytes: number;
  readonly window: SendWindow;
  private readonly probe: PeerProbe;

  constructor(
    private readonly nic: Nic,
    private readonly link: Link,
    peer: Gid,
    /** The routes to all peers share it, so that one system call sends a whole batch. */
    private readonly frames: Frames,
  ) {
    this.segmentBytes = link.mtu;
    this.window = new SendWindow(link.bufferBytes, nic.engine.timers, this);
    this.probe = new PeerProbe(nic.engine, link, peer);
  }

  afterCatchUp(callback: CaughtUp): void {
    this.probe.afterCatchUp(callback);
  }

  post(outgoing: OutgoingPacket): void {
    const { frames } = this;
    const { segmenter } = this.nic.engine.outbox;
    outgoing.frame = frames.count;
    for (let packet = segmenter.first(outgoing.packet); packet; packet = segmenter.next()) {
      const { offset } = frames.append(frameLength(packet), packet.source, packet.destination, packet);
      this.nic.engine.outbox.gather(outgoing, packet, frames.arena, encodeFrame(frames.arena.view, offset, packet));
    }
  }

  withdraw({ frame, packet }: OutgoingPacket): void {
    for (const lost of this.frames.items.slice(frame, frame + packet.count)) lost.length = 0;
  }

  dispatch(): void {
    if (this.frames.count === 0) return;
    this.send(this.frames);
    this.frames.clear();
  }

  sendFrame(frame: FrameCopy): void {
    this.send(frame.toFrames());
  }

  private send(frames: Frames): void {
    const { counters } = this.nic;
    counters[Counter.WireSent] += frames.count;
    const errors = counters[Counter.SendError];
    this.link.send(frames, counters);
    if (counters[Counter.SendError] !== errors)
      this.nic.demultiplexer.explainToAll(`a packet is lost: ${this.link.refusal}`);
  }
}

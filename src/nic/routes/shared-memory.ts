import type { FrameCopy } from '../../links/frame-copy.js';
import { FrameMark, RING_WINDOW_BYTES, type RingWriter } from '../../links/rings.js';
import type { SharedMemoryLinks } from '../../links/shared-memory.js';
import { Counter } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import { isMarked } from '../../model/marking.js';
import { sharedHeap } from '../../os/shared-heap.js';
import type { CaughtUp } from '../../transport/port.js';
import { SendWindow } from '../../transport/send-window.js';
import { encodeFrame, frameLength } from '../../wire/codec.js';
import { Service } from '../../wire/opcodes.js';
import type { Nic } from '../nic.js';
import type { DatagramRoute } from './datagram.js';
import type { OutgoingPacket, Route } from './route.js';

/** Through a ring, to a NIC on this host. Peers come and go, so whenever there is no ring it sends datagrams. */
export class SharedMemoryRoute implements Route {
  readonly segmentBytes: number;
  private readonly ringWindow: SendWindow;
  private overruns = 0;

  constructor(
    private readonly nic: Nic,
    private readonly links: SharedMemoryLinks,
    private readonly peer: Gid,
    private readonly datagrams: DatagramRoute,
  ) {
    this.segmentBytes = datagrams.segmentBytes;
    this.ringWindow = new SendWindow(RING_WINDOW_BYTES, nic.engine.timers, this, RING_WINDOW_BYTES / 4);
  }

  get window(): SendWindow {
    return this.links.ringTo(this.peer) ? this.ringWindow : this.datagrams.window;
  }

  afterCatchUp(callback: CaughtUp): void {
    this.datagrams.afterCatchUp((overruns) => callback(overruns + this.overruns));
  }

  post(outgoing: OutgoingPacket): void {
    const ring = this.links.ringTo(this.peer);
    if (ring === undefined) {
      outgoing.route = this.datagrams;
      this.datagrams.post(outgoing);
      return;
    }
    const { packet } = outgoing;
    const frameBytes = frameLength(packet);
    const at = this.append(ring, frameBytes, packet.count);
    outgoing.ring = ring;
    outgoing.frame = at;
    if (at < 0) return;
    const payloadAt = encodeFrame(ring.view, at, packet);
    // Only on RC does the memory stay as it is until the peer has had the payload.
    const mayRefer = packet.count > 1 && (packet.opcode & Service.Mask) === Service.Rc;
    if (mayRefer && ring.references.add(sharedHeap, packet.payload, payloadAt)) ring.mark(at, FrameMark.Referenced);
    else this.nic.engine.outbox.gather(outgoing, packet, ring, payloadAt);
    if (packet.count > 1) ring.setBurstMtu(at, packet.mtu);
    if (isMarked(packet)) ring.setMarking(at, frameBytes, packet);
  }

  withdraw({ ring, frame }: OutgoingPacket): void {
    if (frame >= 0) ring?.mark(frame, FrameMark.Withdrawn);
  }

  dispatch({ ring }: OutgoingPacket): void {
    if (ring?.isEmptyBatch === false) ring.commit();
  }

  sendFrame(frame: FrameCopy): void {
    const ring = this.links.ringTo(this.peer);
    if (ring === undefined) {
      this.datagrams.sendFrame(frame);
      return;
    }
    const { bytes } = frame;
    const at = this.append(ring, bytes.length, 1);
    if (at < 0) return;
    ring.bytes.set(bytes, at);
    if (isMarked(frame)) ring.setMarking(at, bytes.length, frame);
    if (frame.flippedBit >= 0) ring.mark(at, FrameMark.Damaged);
    ring.commit();
  }

  /** A full ring loses the frame, as a full socket does. */
  private append(ring: RingWriter, length: number, packets: number): number {
    const at = ring.append(length);
    this.nic.counters[at < 0 ? Counter.SendError : Counter.SharedSent] += packets;
    if (at < 0) this.noteOverrun();
    return at;
  }

  private noteOverrun(): void {
    const { demultiplexer } = this.nic;
    this.overruns++;
    if (demultiplexer.explainingRuns.size > 0)
      demultiplexer.explainToAll(`a packet is lost: the NIC at ${this.peer} has fallen behind, and its ring is full`);
  }
}

import type { Link } from '../../links/link.js';
import { FrameMark, HARMED, type RingReader } from '../../links/rings.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Gid } from '../../model/gid.js';
import type { Arena } from '../../os/memory.js';
import { decodeFrame } from '../../wire/codec.js';
import { Packet } from '../../wire/packet.js';
import type { Demultiplexer } from './demultiplexer.js';

/** After so much from one ring, the writer gets its room back and its acknowledgements. */
export const ENOUGH_RING_BYTES = 64 << 10;

/** Turns frames that have arrived into packets. Their payload stays where it is until the caller has settled. */
export class Inbox {
  private readonly packet = new Packet();

  constructor(
    private readonly link: Link,
    private readonly counters: Counters,
    private readonly demultiplexer: Demultiplexer,
  ) {}

  /** False if there were none. */
  takeDatagrams(): boolean {
    const frames = this.link.receive(this.counters);
    if (frames === undefined) return false;
    this.counters[Counter.WireReceived] += frames.count;
    for (let index = 0; index < frames.count; index++) {
      const frame = frames.items[index];
      const { offset, length, source, destination } = frame;
      this.packet.flowInfo = frame.flowInfo;
      this.packet.hopLimit = frame.hopLimit;
      if (length === 0) this.demultiplexer.onUnreadable(source);
      else if (this.decode(frames.arena, offset, length, source, 0)) this.deliver(destination);
    }
    return true;
  }

  /** False if it was empty. */
  takeFrom(ring: RingReader): boolean {
    let taken = 0;
    while (taken < ENOUGH_RING_BYTES) {
      const size = ring.openBatch();
      if (size === 0) break;
      taken += size;
      for (let at = ring.next(); at >= 0; at = ring.next()) {
        const harm = ring.marks & HARMED;
        ring.readMarking(this.packet);
        this.packet.count = 1;
        if (harm === 0) this.takeFrame(ring, at);
        else if (harm === FrameMark.Damaged) this.drop(Counter.BadIcrc, ring.source);
        this.counters[Counter.SharedReceived] += this.packet.count;
      }
    }
    return taken > 0;
  }

  private takeFrame(ring: RingReader, at: number): void {
    const { packet } = this;
    const inHeap = ring.marks & FrameMark.Referenced ? ring.references.take() : -1;
    if (!this.decode(ring, at, ring.length, ring.source, ring.burstMtu)) return;
    if (inHeap >= 0) {
      const { heap } = ring.references;
      if (heap === undefined || inHeap + packet.payloadLength > heap.bytes.length) {
        this.drop(Counter.Malformed, ring.source);
        return;
      }
      packet.payload.setWithin(heap, inHeap, packet.payloadLength);
    }
    this.deliver(this.link.address);
  }

  /** False if it is malformed. */
  private decode(arena: Arena, offset: number, length: number, source: Gid, burstMtu: number): boolean {
    const { packet } = this;
    const payloadAt = decodeFrame(arena.view, offset, length, packet, burstMtu);
    packet.source = source;
    if (payloadAt < 0) this.drop(Counter.Malformed, source);
    else packet.payload.setWithin(arena, payloadAt, packet.payloadLength);
    return payloadAt >= 0;
  }

  private deliver(destination: Gid): void {
    this.packet.destination = destination;
    this.demultiplexer.deliver(this.packet, undefined);
  }

  private drop(counter: Counter, source: Gid): void {
    this.counters[counter]++;
    this.demultiplexer.onUnreadable(source);
  }
}

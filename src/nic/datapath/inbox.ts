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
      if (length > 0) this.take(frames.arena, offset, length, source, destination, 0);
      else this.demultiplexer.onUnreadable(source);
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
        if (harm === 0) this.take(ring, at, ring.length, ring.source, this.link.address, ring.burstMtu);
        else if (harm === FrameMark.Damaged) this.drop(Counter.BadIcrc, ring.source);
        this.counters[Counter.SharedReceived] += this.packet.count;
      }
    }
    return taken > 0;
  }

  private take(arena: Arena, offset: number, length: number, source: Gid, destination: Gid, burstMtu: number): void {
    const { packet } = this;
    const payloadAt = decodeFrame(arena.view, offset, length, packet, burstMtu);
    if (payloadAt < 0) {
      this.drop(Counter.Malformed, source);
      return;
    }
    packet.source = source;
    packet.destination = destination;
    packet.payload.setWithin(arena, payloadAt, packet.payloadLength);
    this.demultiplexer.deliver(packet, undefined);
  }

  private drop(counter: Counter, source: Gid): void {
    this.counters[counter]++;
    this.demultiplexer.onUnreadable(source);
  }
}

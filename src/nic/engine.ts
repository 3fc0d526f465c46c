import type { Link } from '../links/link.js';
import { Fifo } from '../model/collections.js';
import { Counter, type Counters } from '../model/counters.js';
import type { Clock } from '../model/environment.js';
import { decodeFrame } from '../wire/codec.js';
import { Packet } from '../wire/packet.js';
import { Dma } from './dma.js';
import { Outbox, type Receiver, TURN_PACKETS } from './outbox.js';
import { Publisher } from './publisher.js';
import { Timers } from './timers.js';

export interface Transmitter {
  /** It is in line for a turn. */
  isReady: boolean;
  /** Posts up to `budget` packets to the outbox, and returns how many. */
  transmit(budget: number): number;
}

/** Enough for a request within the NIC to be answered, and to let the next one go, in one call. */
const BATCHES_PER_CALL = 4;

/** The data path. It does a bounded amount of work when it is called, and nothing otherwise. */
export class Engine {
  readonly dma = new Dma();
  readonly publisher = new Publisher();
  readonly timers: Timers;
  readonly outbox: Outbox;
  private readonly ready = new Fifo<Transmitter>();
  private readonly inbound = new Packet();

  constructor(
    private readonly link: Link,
    readonly clock: Clock,
    private readonly counters: Counters,
    private readonly receiver: Receiver,
  ) {
    this.timers = new Timers(clock);
    this.outbox = new Outbox(link, this.dma, counters);
  }

  /** Whether it should be called again without waiting for a packet or a timer. */
  get hasWork(): boolean {
    return this.ready.size > 0;
  }

  wake(transmitter: Transmitter): void {
    if (!transmitter.isReady) this.ready.push(transmitter);
    transmitter.isReady = true;
  }

  /** Receives, then fires timers, so that our own lateness is not taken for the peer's. True if frames arrived. */
  step(): boolean {
    this.clock.refresh();
    const hasReceived = this.receive();
    this.timers.fire();
    this.sendBatches();
    return hasReceived;
  }

  /** The part of a step that a doorbell needs. */
  transmit(): void {
    this.clock.refresh();
    this.sendBatches();
  }

  /** Finishes the copies, and shows drivers the results. */
  settle(): void {
    this.dma.finish();
    this.publisher.publish();
  }

  private receive(): boolean {
    const { inbound, counters } = this;
    const frames = this.link.receive(counters);
    if (frames === undefined) return false;
    const { view, address } = frames.arena;
    counters[Counter.WireReceived] += frames.count;
    for (let index = 0; index < frames.count; index++) {
      const frame = frames.items[index];
      const payloadAt = frame.length === 0 ? -1 : decodeFrame(view, frame.offset, frame.length, inbound);
      if (payloadAt < 0) {
        if (frame.length > 0) counters[Counter.Malformed]++;
        this.receiver.onUnreadable(frame.source);
        continue;
      }
      inbound.source = frame.source;
      inbound.destination = frame.destination;
      inbound.payload.setOwn(address + payloadAt, inbound.payloadLength);
      this.receiver.deliver(inbound, undefined);
    }
    this.settle();
    return true;
  }

  private sendBatches(): void {
    const { ready, outbox } = this;
    for (let batch = 0; batch < BATCHES_PER_CALL && ready.size > 0; batch++) {
      while (ready.size > 0 && outbox.hasRoomForTurn) {
        const transmitter = ready.shift() as Transmitter;
        transmitter.isReady = false;
        if (transmitter.transmit(TURN_PACKETS) === TURN_PACKETS) this.wake(transmitter);
      }
      outbox.dispatch(this.receiver);
      this.settle();
    }
    this.publisher.publish();
  }
}

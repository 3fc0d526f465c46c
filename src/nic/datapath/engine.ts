import type { Link } from '../../links/link.js';
import type { SharedMemoryLinks } from '../../links/shared-memory.js';
import { Fifo } from '../../model/collections.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Clock } from '../../model/environment.js';
import { Dma } from '../memory/dma.js';
import { CatchUp } from './catch-up.js';
import type { Demultiplexer } from './demultiplexer.js';
import { Inbox } from './inbox.js';
import { Outbox, TURN_PACKETS } from './outbox.js';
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

/** While only rings are busy, the sockets are polled once in this time. */
const SOCKET_POLL_MS = 1;

/** The data path. It does a bounded amount of work when it is called, and nothing otherwise. */
export class Engine {
  readonly dma = new Dma();
  readonly publisher = new Publisher();
  readonly timers: Timers;
  readonly outbox: Outbox;
  readonly catchUp: CatchUp;
  private readonly ready = new Fifo<Transmitter>();
  private readonly inbox: Inbox;
  private nextSocketPoll = 0;
  /** Datagrams sent and received as of the last poll of the sockets, and whether there had been any since the one before. */
  private datagramsSeen = 0;
  private usesDatagrams = true;

  constructor(
    private readonly link: Link,
    private readonly memoryLinks: SharedMemoryLinks | undefined,
    readonly clock: Clock,
    private readonly counters: Counters,
    demultiplexer: Demultiplexer,
  ) {
    this.timers = new Timers(clock);
    this.outbox = new Outbox(link.address, this.dma);
    this.catchUp = new CatchUp(this, counters);
    this.inbox = new Inbox(link, counters, demultiplexer);
  }

  /** Whether it should be called again without waiting for a packet or a timer. */
  get hasWork(): boolean {
    return this.ready.size > 0 || this.catchUp.isUnderWay;
  }

  wake(transmitter: Transmitter): void {
    if (!transmitter.isReady) this.ready.push(transmitter);
    transmitter.isReady = true;
  }

  get mayUseRings(): boolean {
    return this.memoryLinks !== undefined;
  }

  /** Whether peers write to rings of ours, which are cheap to poll. */
  get hasRings(): boolean {
    return this.memoryLinks !== undefined && this.memoryLinks.readers.length > 0;
  }

  /** Asks the peers on shared memory to wake the event loop with their next frame. False if one has come already. */
  trySleep(): boolean {
    return this.memoryLinks?.trySleep() ?? true;
  }

  stayAwake(): void {
    this.memoryLinks?.stayAwake();
  }

  /** Peers on shared memory stop copying from memory that was sent from, so that it may change. */
  resolveReferences(): void {
    this.memoryLinks?.resolveReferences();
  }

  /** The event loop has found the link readable. */
  expectDatagrams(): void {
    this.usesDatagrams = true;
  }

  /** Receives, fires timers and sends. True if frames arrived. */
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
    const { inbox, memoryLinks, catchUp } = this;
    const pollsSockets = this.clock.now >= this.nextSocketPoll || this.link.probes?.isPending || catchUp.isUnderWay;
    if (pollsSockets) this.pollSockets();
    const isCatchingUp = catchUp.isUnderWay;
    if (isCatchingUp) catchUp.begin();
    const hadDatagrams = (pollsSockets || this.usesDatagrams || !this.hasRings) && inbox.takeDatagrams();
    if (hadDatagrams) {
      this.usesDatagrams = true;
      this.settle();
    }
    let hadRingFrames = false;
    for (let index = 0; memoryLinks !== undefined && index < memoryLinks.readers.length; index++) {
      const ring = memoryLinks.readers[index];
      if (!inbox.takeFrom(ring)) continue;
      this.dma.finish();
      ring.release();
      this.publisher.publish();
      hadRingFrames = true;
    }
    if (isCatchingUp) catchUp.noteInput(hadDatagrams, hadRingFrames);
    return hadDatagrams || hadRingFrames;
  }

  /** Does the event loop's part, for a caller that polls and never returns to it. */
  private pollSockets(): void {
    const { probes } = this.link;
    const datagrams = this.counters[Counter.WireSent] + this.counters[Counter.WireReceived];
    this.usesDatagrams = datagrams !== this.datagramsSeen;
    this.datagramsSeen = datagrams;
    this.nextSocketPoll = this.clock.now + SOCKET_POLL_MS;
    for (let reply = probes?.accept(); reply; reply = probes?.accept()) this.catchUp.afterwards(reply);
    this.memoryLinks?.pollSockets();
  }

  private sendBatches(): void {
    const { ready, outbox } = this;
    for (let batch = 0; batch < BATCHES_PER_CALL && ready.size > 0; batch++) {
      while (ready.size > 0 && outbox.hasRoomForTurn) {
        const transmitter = ready.shift() as Transmitter;
        transmitter.isReady = false;
        if (transmitter.transmit(TURN_PACKETS) === TURN_PACKETS) this.wake(transmitter);
      }
      outbox.dispatch();
      this.settle();
    }
    this.publisher.publish();
  }
}

import { RING_BYTES } from '../../links/rings.js';
import { Counter, type Counters } from '../../model/counters.js';
import type { Engine } from './engine.js';
import { ENOUGH_RING_BYTES } from './inbox.js';

/** Busy peers never let a ring or a socket run empty. But after so much, all that was in it has been read. */
const RING_READS = RING_BYTES / ENOUGH_RING_BYTES;
const SOCKET_DATAGRAMS = 16_384;

/** Finds the moment at which the engine has read all that had arrived, and has answered it. */
export class CatchUp {
  /** Those who asked before the reading began, and those who must wait for the next. */
  private served: (() => void)[] = [];
  private queued: (() => void)[] = [];
  private ringReadsLeft = 0;
  private lastDatagram = 0;

  constructor(
    private readonly engine: Engine,
    private readonly counters: Counters,
  ) {}

  get isUnderWay(): boolean {
    return this.served.length + this.queued.length > 0;
  }

  afterwards(callback: () => void): void {
    this.queued.push(callback);
  }

  /** Call this before reading. */
  begin(): void {
    if (this.served.length > 0) return;
    this.served = this.queued.splice(0);
    this.ringReadsLeft = RING_READS;
    this.lastDatagram = this.counters[Counter.WireReceived] + SOCKET_DATAGRAMS;
  }

  /** And this after it, with what it has found. */
  noteInput(hadDatagrams: boolean, hadRingFrames: boolean): void {
    const { engine } = this;
    this.ringReadsLeft = hadRingFrames ? this.ringReadsLeft - 1 : 0;
    if (!hadDatagrams) this.lastDatagram = 0;
    if (this.ringReadsLeft > 0 || this.counters[Counter.WireReceived] < this.lastDatagram) return;
    const callbacks = this.served.splice(0);
    // Turns come in order, so by this one every responder that the input has woken has had its own.
    const transmit = (): number => {
      for (const callback of callbacks) engine.publisher.afterwards(callback);
      return 0;
    };
    engine.wake({ isReady: false, transmit });
  }
}

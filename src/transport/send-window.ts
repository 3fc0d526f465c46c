import { Fifo } from '../model/collections.js';
import type { LatenessCheck, Timer, TimerSource } from './port.js';

/** What Linux may charge a socket for a queued datagram: its buffer rounded up to a power of two, and bookkeeping. */
export const bufferCost = (payloadLength: number): number => 2 * payloadLength + 1024;

/** A window that stays shut this long is held by packets that were lost, or that nobody will answer. */
const STALL_MS = 50;

/**
 * Bounds what all queue pairs together have in flight to one peer, so that they do not overrun its socket. When it is
 * full they take turns, first come first served.
 */
export class SendWindow {
  inFlight = 0;
  /** A charge from an earlier epoch has been written off. */
  epoch = 0;
  private readonly waiting = new Fifo<WindowShare>();
  private granted: WindowShare | undefined = undefined;
  private releases = 0;
  private readonly stall: Timer;

  constructor(
    readonly capacity: number,
    timers: TimerSource,
    route: LatenessCheck,
    /** How far a burst may pass the capacity, so that a window that is nearly full cuts no message in two. */
    private readonly overshoot = 0,
  ) {
    this.stall = timers.create(() => {
      const { releases } = this;
      route.afterCatchUp(() => {
        if (this.releases !== releases) return;
        this.epoch++;
        this.release(this.inFlight);
      });
    });
  }

  get isFull(): boolean {
    return this.inFlight >= this.capacity;
  }

  /** The most packets of this cost that a burst may have now. Each quarter of the window needs an acknowledgement. */
  longestBurst(cost: number): number {
    const room = Math.min(this.capacity + this.overshoot - this.inFlight, this.capacity >> 2);
    return ((room + cost - 1) / cost) | 0;
  }

  /** Whether `share` may send now. If not, it is woken when it may. */
  admits(share: WindowShare): boolean {
    const isItsTurn = this.granted === undefined ? this.waiting.size === 0 : this.granted === share;
    if (isItsTurn && !this.isFull) return true;
    if (!share.isWaiting) this.waiting.push(share);
    share.isWaiting = true;
    if (!this.stall.running) this.stall.start(STALL_MS);
    return false;
  }

  endTurn(share: WindowShare): void {
    if (this.granted === share) this.granted = undefined;
    this.grantNext();
  }

  release(cost: number): void {
    this.inFlight -= cost;
    this.releases = (this.releases + 1) & 0x3fffffff;
    if (this.waiting.size === 0) {
      this.stall.stop();
    } else {
      this.stall.start(STALL_MS);
      this.grantNext();
    }
  }

  private grantNext(): void {
    while (this.waiting.size > 0 && this.granted === undefined && !this.isFull) {
      const share = this.waiting.shift() as WindowShare;
      share.isWaiting = false;
      if (share.hasLeft) continue;
      this.granted = share;
      share.wake();
    }
  }
}

/** One queue pair's part of a window. */
export class WindowShare {
  isWaiting = false;
  hasLeft = false;
  private charged = 0;
  private epoch = 0;

  constructor(
    readonly window: SendWindow,
    readonly wake: () => void,
  ) {}

  charge(cost: number): void {
    this.dropWrittenOff();
    this.charged += cost;
    this.window.inFlight += cost;
  }

  /** `packets` of the `outstanding` ones have left the network. */
  release(packets: number, outstanding: number): void {
    this.dropWrittenOff();
    const cost = packets >= outstanding ? this.charged : ((this.charged / outstanding) * packets) | 0;
    this.charged -= cost;
    if (cost > 0) this.window.release(cost);
  }

  releaseAll(): void {
    this.release(1, 1);
  }

  leave(): void {
    this.hasLeft = true;
    this.releaseAll();
    this.window.endTurn(this);
  }

  private dropWrittenOff(): void {
    if (this.epoch !== this.window.epoch) this.charged = 0;
    this.epoch = this.window.epoch;
  }
}

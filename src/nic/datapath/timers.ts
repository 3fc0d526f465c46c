import { listOfObjects } from '../../model/collections.js';
import type { Clock } from '../../model/environment.js';
import type { Timer } from '../../transport/port.js';

const NEVER = Number.POSITIVE_INFINITY;

/** Timers are put off and stopped with every acknowledgement, so neither of those touches the heap. */
export class HeapTimer implements Timer {
  deadline = NEVER;
  /** When the heap will look at it: never after the deadline. */
  key = NEVER;
  position = -1;

  constructor(
    private readonly timers: Timers,
    readonly onExpiry: () => void,
  ) {}

  get running(): boolean {
    return this.deadline !== NEVER;
  }

  start(milliseconds: number): void {
    this.deadline = this.timers.clock.now + milliseconds;
    if (this.deadline < this.key) this.timers.schedule(this);
  }

  startAt(deadline: number): void {
    this.deadline = deadline;
    this.timers.schedule(this);
  }

  stop(): void {
    this.deadline = NEVER;
  }

  /** For the control path, where the clock may not have been read for a long time. */
  startFromNow(milliseconds: number): void {
    this.timers.clock.refresh();
    this.start(milliseconds);
  }

  /** Stops it, and lets go of it now. */
  dispose(): void {
    this.stop();
    if (this.position >= 0) this.timers.schedule(this);
  }
}

export class Timers {
  /** No timer expires before this. It is a field, since a getter that is not inlined allocates the number. */
  nextCheck = NEVER;
  private readonly heap = listOfObjects<HeapTimer>();

  constructor(readonly clock: Clock) {}

  create(onExpiry: () => void): HeapTimer {
    return new HeapTimer(this, onExpiry);
  }

  fire(): void {
    const { heap, clock } = this;
    while (heap.length > 0 && heap[0].key <= clock.now) {
      const timer = heap[0];
      const hasExpired = timer.deadline <= clock.now;
      if (hasExpired) timer.stop();
      this.schedule(timer);
      if (hasExpired) timer.onExpiry();
    }
  }

  /** Moves a timer to where its deadline belongs: out of the heap, if it is stopped. */
  schedule(timer: HeapTimer): void {
    const { heap } = this;
    timer.key = timer.deadline;
    if (timer.running) {
      if (timer.position < 0) timer.position = heap.push(timer) - 1;
      this.sift(timer, timer.position);
    } else {
      const last = heap.pop() as HeapTimer;
      if (last !== timer) this.sift(last, timer.position);
      timer.position = -1;
    }
    this.nextCheck = heap.length > 0 ? heap[0].key : NEVER;
  }

  private sift(timer: HeapTimer, start: number): void {
    const { heap } = this;
    let at = start;
    while (at > 0 && heap[(at - 1) >> 1].key > timer.key) at = this.swapIn(at, (at - 1) >> 1);
    for (let child = 2 * at + 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && heap[child + 1].key < heap[child].key) child++;
      if (heap[child].key >= timer.key) break;
      at = this.swapIn(at, child);
    }
    heap[at] = timer;
    timer.position = at;
  }

  /** Fills the hole at `hole` from `from`, which becomes the hole. */
  private swapIn(hole: number, from: number): number {
    this.heap[hole] = this.heap[from];
    this.heap[hole].position = hole;
    return from;
  }
}

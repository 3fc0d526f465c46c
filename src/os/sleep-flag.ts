import { trySyscall } from './addon.js';
import { fence, loadAcquire } from './ordering.js';

const FUTEX_WAKE = 1;
const ALL_THREADS = 0x7fffffff;

/** For consumers that sleep on the futex which is the first of `words`. */
export const wakeFutex = (words: Int32Array): number => trySyscall('futex', words, FUTEX_WAKE, ALL_THREADS);

/**
 * A shared word by which the consumer of a ring sleeps without missing work, and its producer makes a system call only
 * to wake it. Each side stores and then loads, with a fence between, so at least one of them sees the other's store.
 */
export class SleepFlag {
  constructor(
    private readonly words: Int32Array,
    private readonly index: number,
  ) {}

  /** The consumer asks to be woken. It must look for work once more after this, and may sleep if there is none. */
  set(): void {
    Atomics.store(this.words, this.index, 1);
  }

  /** The consumer polls, so nobody need wake it. */
  clear(): void {
    this.words[this.index] = 0;
  }

  /** The producer calls this after it has published work. True if it is the one to wake the consumer. */
  take(): boolean {
    fence();
    return loadAcquire(this.words, this.index) !== 0 && Atomics.exchange(this.words, this.index, 0) !== 0;
  }
}

import type { Fifo } from '../model/collections.js';
import { SleepFlag, wakeFutex } from '../os/sleep-flag.js';
import type { PollerWait } from '../os/wait-policy.js';
import { WaitingWord } from './shim-protocol.js';

/** A process as one that polls completion queues, and whose shim may sleep between its polls. */
export class Poller {
  private hasProgress = false;
  private readonly asleep: SleepFlag;

  constructor(
    /** `struct waiting`. It is empty once the process has gone. */
    private readonly words: Int32Array,
    /** Those that are to be woken. Waking one in the middle of a batch could cost the engine its core. */
    private readonly due: Fifo<Poller>,
  ) {
    this.asleep = new SleepFlag(words, WaitingWord.Asleep);
  }

  /** Its threads that sleep and have not been woken. */
  get sleepers(): number {
    return this.words[WaitingWord.Asleep] === 1 ? this.words[WaitingWord.Sleepers] : 0;
  }

  /** Whether it has polled since the last time that this was asked. */
  takeHasPolled(): boolean {
    const hasPolled = this.words[WaitingWord.HasPolled] === 1;
    this.words[WaitingWord.HasPolled] = 0;
    return hasPolled;
  }

  noteProgress(): void {
    if (!this.hasProgress) this.due.push(this);
    this.hasProgress = true;
  }

  wake(): void {
    const { words } = this;
    this.hasProgress = false;
    words[WaitingWord.Progress]++;
    if (words.length > 0 && this.asleep.take()) wakeFutex(words);
  }

  setWait(wait: PollerWait): void {
    const { words } = this;
    words[WaitingWord.WorkNanoseconds] = wait.workNanoseconds;
    words[WaitingWord.Yields] = wait.yields;
    words[WaitingWord.YieldsAtDoorbell] = wait.yieldsAtDoorbell ? 1 : 0;
    words[WaitingWord.SleepNanoseconds] = wait.sleepNanoseconds;
    words[WaitingWord.FirstSleepNanoseconds] = wait.firstSleepNanoseconds;
    words[WaitingWord.LongestSleepNanoseconds] = wait.longestSleepNanoseconds;
    words[WaitingWord.ReplyNanoseconds] = wait.replyNanoseconds;
    words[WaitingWord.Rounds] = wait.rounds;
  }
}

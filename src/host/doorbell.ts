import { SharedMemory, unmap } from '../os/memory.js';
import { SleepFlag } from '../os/sleep-flag.js';
import { Waker } from '../os/waker.js';
import { DoorbellWord } from './shim-protocol.js';
import type { CallLog } from './stacks/call-log.js';

const lowestBit = (bits: number): number => 31 - Math.clz32(bits & -bits);

/** The page on which a process marks the queue pairs that it has posted to. It wakes us only if we sleep. */
export class Doorbell {
  readonly memory = SharedMemory.create('verbwire-doorbell', 4 * DoorbellWord.End);
  readonly waker: Waker;
  /** It is being polled, so the process makes no system call to ring it. */
  isPolled = false;
  onClose: (() => void) | undefined = undefined;
  private readonly mapping = this.memory.map(0, 4 * DoorbellWord.End);
  private readonly words = new Int32Array(this.mapping);
  private readonly sleeping = new SleepFlag(this.words, DoorbellWord.Sleeping);
  private isClosed = false;

  /** A record in `log` rings it too. */
  constructor(
    onWake: (doorbell: Doorbell) => void,
    private readonly log?: CallLog,
  ) {
    this.waker = new Waker(() => onWake(this));
    this.sleeping.set();
  }

  /** The view is empty once the doorbell is closed. */
  wordsFrom(first: DoorbellWord): Int32Array {
    return this.words.subarray(first);
  }

  /** Calls `onRung` for each slot that was rung since the last time. False if none was. */
  collect(onRung: (slot: number) => void): boolean {
    const { words } = this;
    const hasLogged = this.log?.drain() === true;
    if (this.isClosed || words[DoorbellWord.Top] === 0) return hasLogged;
    for (let top = Atomics.exchange(words, DoorbellWord.Top, 0); top !== 0; top &= top - 1) {
      const group = lowestBit(top);
      for (let middle = Atomics.exchange(words, DoorbellWord.Middle + group, 0); middle !== 0; middle &= middle - 1) {
        const word = 32 * group + lowestBit(middle);
        for (let rung = Atomics.exchange(words, DoorbellWord.Rung + word, 0); rung !== 0; rung &= rung - 1) {
          onRung(32 * word + lowestBit(rung));
        }
      }
    }
    return true;
  }

  /** As the shim does. */
  ring(slot: number): void {
    const { words } = this;
    words[DoorbellWord.Rung + (slot >> 5)] |= 1 << slot;
    words[DoorbellWord.Middle + (slot >> 10)] |= 1 << (slot >> 5);
    words[DoorbellWord.Top] |= 1 << (slot >> 10);
  }

  stayAwake(): void {
    this.isPolled = true;
    if (!this.isClosed) this.sleeping.clear();
  }

  /** Asks to be woken by the next ring. False if one has come already. */
  trySleep(): boolean {
    const { words } = this;
    this.isPolled = false;
    if (this.isClosed) return true;
    this.sleeping.set();
    if (Atomics.load(words, DoorbellWord.Top) === 0 && !this.log?.hasUnread) return true;
    this.stayAwake();
    return false;
  }

  setAllowed(slot: number, isAllowed: boolean): void {
    if (this.isClosed) return;
    const word = DoorbellWord.Allowed + (slot >> 5);
    const bit = 1 << (slot & 31);
    this.words[word] = isAllowed ? this.words[word] | bit : this.words[word] & ~bit;
  }

  close(): void {
    this.isClosed = true;
    this.onClose?.();
    this.waker.close();
    this.memory.close();
    unmap(this.mapping);
  }
}

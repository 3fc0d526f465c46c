/**
 * One copy between two stock programs. A program that polls has a core and nothing to do, so its shim is offered the
 * copy, which the NIC has checked. If it does not take it at once, or the system forbids it, the NIC copies twice.
 */

import { readlinkSync } from 'node:fs';
import type { Extents } from '../model/extents.js';
import { TWO_TO_32 } from '../model/work.js';
import type { CopyDelegate } from '../nic/memory/dma.js';
import { trySyscall } from '../os/addon.js';
import { SystemClock } from '../os/clock.js';
import { AS_PROTECTED } from '../os/copy.js';
import { readProc, unlessGone } from '../os/proc.js';
import { Backoff, type WaitPolicy } from '../os/wait-policy.js';
import { OFFER_PARTS, OfferState, OfferWord } from './shim-protocol.js';

/** Below this, a second copy takes less time than the offer. */
const LEAST_BYTES = 16_384;
const TAKE_MS = 0.004;
/** A copy that lasts longer has lost its core, perhaps to us. */
const SPIN_MS = 0.1;
/** Then its thread may be stopped, as in a debugger. */
const CANCEL_MS = 5;
const GIVE_UP_MS = 1000;

const pidNamespaceOf = (pid: number | 'self'): string => readlinkSync(`/proc/${pid}/ns/pid`);

/** Nothing is stopped or frozen in the middle of the system call, so such a process has not begun it. */
const isHalted = (pid: number): boolean => /^$|\) [TtZX] [^)]*$/.test(readProc(`${pid}/stat`));

/** A process's `struct copy_offer`. */
class Taker {
  readonly backoff = new Backoff();

  constructor(
    readonly pid: number,
    readonly words: Int32Array,
  ) {}

  /** Returns how many bytes the list has. */
  list(at: OfferWord, extents: Extents): number {
    const { words } = this;
    let total = 0;
    for (let index = 0, word = at; index < extents.count; index++, word += 4) {
      const address = extents.address(index);
      words[word] = address % TWO_TO_32;
      words[word + 1] = address / TWO_TO_32;
      words[word + 2] = extents.length(index);
      total += extents.length(index);
    }
    return total;
  }
}

export class CopyOffers implements CopyDelegate {
  private readonly takers = new Map<number, Taker>();
  private readonly clock = new SystemClock();
  private readonly backoff = new Backoff();

  constructor(private readonly policy: WaitPolicy) {}

  /** Returns how to remove the process. Its id must mean the same process to its peers as to us. */
  add(pid: number, words: Int32Array): () => void {
    const taker = new Taker(pid, words);
    if (pid > 0 && unlessGone(() => pidNamespaceOf(pid) === pidNamespaceOf('self'))) this.takers.set(pid, taker);
    return () => this.takers.get(pid) === taker && this.takers.delete(pid);
  }

  mayTake(length: number): boolean {
    return length >= LEAST_BYTES && !this.policy.isCrowded && this.backoff.mayTry();
  }

  copy(from: Extents, to: Extents): boolean {
    const sender = this.ownerOf(from);
    const receiver = this.ownerOf(to);
    const isCopied =
      sender !== undefined &&
      receiver !== undefined &&
      (this.offer(sender, from, receiver, to, true) || this.offer(receiver, to, sender, from, false));
    if (sender === undefined || receiver === undefined || isCopied) this.backoff.note(isCopied);
    return isCopied;
  }

  private ownerOf(extents: Extents): Taker | undefined {
    if (extents.count > OFFER_PARTS) return undefined;
    const pid = extents.space(0) % AS_PROTECTED;
    for (let index = 1; index < extents.count; index++)
      if (extents.space(index) % AS_PROTECTED !== pid) return undefined;
    return this.takers.get(pid);
  }

  private offer(taker: Taker, local: Extents, peer: Taker, remote: Extents, isWrite: boolean): boolean {
    const { words, backoff } = taker;
    if (words[OfferWord.State] === OfferState.Taken || !backoff.mayTry()) return false;
    const length = taker.list(OfferWord.Local, local);
    taker.list(OfferWord.Remote, remote);
    words[OfferWord.LocalCount] = local.count;
    words[OfferWord.RemoteCount] = remote.count;
    words[OfferWord.Peer] = peer.pid;
    words[OfferWord.IsWrite] = isWrite ? 1 : 0;
    Atomics.store(words, OfferWord.State, OfferState.Open);
    const isCopied = this.isTaken(words) && this.isDone(taker) && words[OfferWord.Copied] === length;
    backoff.note(isCopied);
    return isCopied;
  }

  private isTaken(words: Int32Array): boolean {
    const { clock } = this;
    clock.refresh();
    const end = clock.now + TAKE_MS;
    while (words[OfferWord.State] === OfferState.Open && clock.now < end) clock.refresh();
    return Atomics.compareExchange(words, OfferWord.State, OfferState.Open, OfferState.None) !== OfferState.Open;
  }

  /** A copy must never land after its completion, so one that was taken is awaited, or else emptied. */
  private isDone({ words, pid }: Taker): boolean {
    const { clock } = this;
    const began = clock.now;
    while (Atomics.load(words, OfferWord.State) === OfferState.Taken) {
      clock.refresh();
      const waited = clock.now - began;
      if (waited > CANCEL_MS) words.fill(0, OfferWord.Local);
      if (waited > CANCEL_MS && (isHalted(pid) || waited > GIVE_UP_MS)) return false;
      if (waited > SPIN_MS) trySyscall('sched_yield');
    }
    return true;
  }
}

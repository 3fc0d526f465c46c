/** The program's end of the way to a NIC's thread. */

import { once } from 'node:events';
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from 'node:worker_threads';
import { invalid, VerbsError } from '../../../model/errors.js';
import { trySyscall } from '../../../os/addon.js';
import { SleepFlag } from '../../../os/sleep-flag.js';
import type { NicOptions } from '../../../providers/nic-options.js';
import { RingWriter } from '../layout.js';
import type { Objects, Queue } from './objects.js';
import {
  CALLBACKS,
  type Call,
  DEVICE,
  type Id,
  type Notice,
  pack,
  QueueWord,
  ReplyState,
  resultOf,
  type Start,
  type Started,
  sharedWords,
  unpack,
  Word,
} from './protocol.js';

const ONE = BigUint64Array.of(1n);

type Callback = (...args: unknown[]) => void;
type ArgumentsOf<Member> = Member extends (...args: infer Arguments) => unknown ? Arguments : [];
type ResultOf<Member> = Member extends (...args: never) => infer Result ? Result : Member;

export class NicThread {
  readonly listeners = new Map<Id, (detail: never) => void>();
  private readonly doorbells: RingWriter;
  private readonly waker: number;
  private readonly sleeping: SleepFlag;
  private noticesTaken = 0;
  private isDelivering = false;

  private constructor(
    private readonly words: Int32Array,
    private readonly calls: MessagePort,
    private readonly notices: MessagePort,
    { doorbells, waker }: Started,
  ) {
    this.doorbells = new RingWriter(doorbells);
    this.waker = waker;
    this.sleeping = new SleepFlag(words, Word.Sleeping);
    notices.on('message', (notice) => this.deliver(notice)).unref();
  }

  static async start(given: NicOptions): Promise<NicThread> {
    const [calls, notices] = [new MessageChannel(), new MessageChannel()];
    const entries: [string, unknown][] = Object.entries(given);
    const callbacks = new Map(entries.filter(([, value]) => typeof value === 'function') as [string, Callback][]);
    const words = sharedWords(Word.Count);
    const options = Object.fromEntries(entries.filter(([name]) => !callbacks.has(name)));
    const workerData: Start = {
      options,
      callbackNames: [...callbacks.keys()],
      words,
      calls: calls.port2,
      notices: notices.port2,
    };
    const settings = { workerData, transferList: [calls.port2, notices.port2], execArgv: [], trackUnmanagedFds: false };
    const worker = sending(() => new Worker(new URL('main.js', import.meta.url), settings));
    const [reply] = await once(worker, 'message');
    worker.unref();
    const thread = new NicThread(words, calls.port1, notices.port1, resultOf(reply) as Started);
    thread.listeners.set(CALLBACKS, ([name, args]: Call) => callbacks.get(name)?.(...args));
    return thread;
  }

  /** Sleeps until the NIC's thread has answered. */
  call<Name extends keyof Objects>(name: Name, ...args: Parameters<Objects[Name]>): ReturnType<Objects[Name]> {
    const { words, calls } = this;
    sending(() => calls.postMessage([name, pack(args)]));
    while (Atomics.compareExchange(words, Word.Reply, ReplyState.Sent, ReplyState.Awaited) === ReplyState.Awaited) {
      Atomics.wait(words, Word.Reply, ReplyState.Awaited);
    }
    const reply = receiveMessageOnPort(calls);
    if (!reply) throw new VerbsError('EIO', "the NIC's thread has ended");
    return resultOf(reply.message) as ReturnType<Objects[Name]>;
  }

  ring({ id, words }: Queue): void {
    const { doorbells } = this;
    if (Atomics.exchange(words, QueueWord.Rung, 1) === 1) return;
    doorbells.ring.view.setInt32(doorbells.claim(), id, true);
    doorbells.publish();
    if (this.sleeping.take()) trySyscall('write', this.waker, ONE, ONE.byteLength);
  }

  /** For a program that does not return to the event loop. It costs next to nothing if there are none. */
  takeNotices(): void {
    while (!this.isDelivering && this.noticesTaken !== Atomics.load(this.words, Word.Notices)) {
      const notice = receiveMessageOnPort(this.notices);
      if (!notice) return;
      this.deliver(notice.message);
    }
  }

  /** Waits until the NIC has sent what is posted and finished its step, and hears what it has to say. */
  catchUp(): void {
    if (Atomics.load(this.words, Word.Reply) !== ReplyState.Never) this.call('use', DEVICE, 'name', []);
    this.takeNotices();
  }

  hold(waiting: boolean): void {
    if (waiting) this.notices.ref();
    else this.notices.unref();
  }

  /** The thread ends when it has nothing left to listen to. */
  close(): void {
    this.calls.close();
    this.notices.close();
  }

  private deliver([id, detail]: Notice): void {
    this.noticesTaken = (this.noticesTaken + 1) | 0;
    this.isDelivering = true;
    try {
      this.listeners.get(id)?.(unpack(detail) as never);
    } finally {
      this.isDelivering = false;
    }
  }
}

/** An object of the NIC's thread. */
export class Handle<T> {
  constructor(
    readonly thread: NicThread,
    readonly id: Id,
  ) {}

  /** Calls a method, or reads a property. The events that this raises are heard before it returns. */
  use<Name extends keyof T & string>(name: Name, ...args: ArgumentsOf<T[Name]>): ResultOf<T[Name]> {
    try {
      return this.thread.call('use', this.id, name, args) as ResultOf<T[Name]>;
    } finally {
      this.thread.takeNotices();
    }
  }

  destroy(): void {
    this.thread.call('destroy', this.id);
    this.thread.takeNotices();
    this.thread.listeners.delete(this.id);
  }
}

/** A function in the place of a number would otherwise be reported in terms of cloning. */
function sending<T>(send: () => T): T {
  try {
    return send();
  } catch (error) {
    if ((error as Error).name !== 'DataCloneError') throw error;
    throw invalid(`an argument is not plain data: ${(error as Error).message}`);
  }
}

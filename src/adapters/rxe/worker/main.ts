/** The entry point of a NIC's own thread. */

import { parentPort, workerData } from 'node:worker_threads';
import { SleepFlag } from '../../../os/sleep-flag.js';
import { Waker } from '../../../os/waker.js';
import { EmbeddedNic } from '../../../providers/embedded.js';
import { RingReader } from '../layout.js';
import { Objects } from './objects.js';
import {
  CALLBACKS,
  type Call,
  DOORBELLS,
  type Id,
  pack,
  ReplyState,
  replyOf,
  type Start,
  type Started,
  sharedRing,
  unpack,
  Word,
} from './protocol.js';

const { options, callbackNames, words, calls, notices } = workerData as Start;

function notify(id: Id, detail?: unknown): void {
  notices.postMessage([id, pack(detail)]);
  Atomics.add(words, Word.Notices, 1);
}

function release(state: ReplyState): void {
  Atomics.store(words, Word.Reply, state);
  Atomics.notify(words, Word.Reply);
}

function serve(): Started {
  const callbacks = callbackNames.map((name) => [name, (...args: unknown[]) => notify(CALLBACKS, [name, args])]);
  const host = new EmbeddedNic({ ...options, ...Object.fromEntries(callbacks) });
  const objects = new Objects(host, notify);
  const doorbells = new RingReader(sharedRing(DOORBELLS));

  const answerDoorbells = (): void => {
    if (doorbells.unread === 0) return;
    for (let at = doorbells.read(); at >= 0; at = doorbells.read()) {
      const id = doorbells.ring.view.getInt32(at, true);
      doorbells.release();
      doorbells.publish();
      objects.answerDoorbell(id);
    }
    host.transmit();
  };

  const sleeping = new SleepFlag(words, Word.Sleeping);
  sleeping.set();
  const waker = new Waker(() => {
    sleeping.set();
    answerDoorbells();
  });

  // What was posted before a call takes effect before it, as it does in one thread.
  calls.on('message', ([name, args]: Call) => {
    answerDoorbells();
    calls.postMessage(replyOf(() => Reflect.apply(objects[name as keyof Objects], objects, unpack(args) as unknown[])));
    release(ReplyState.Sent);
  });
  calls.on('close', () => waker.close());

  return { doorbells: doorbells.ring, waker: waker.fd };
}

process.on('exit', () => release(ReplyState.Never));
parentPort?.postMessage(replyOf(serve));

import { closeSync, readSync } from 'node:fs';
import { mlx5FlushersOf } from '../../adapters/mlx5/uverbs/remains.js';
import { ReceiveAt, Ring, RingAt, RingReader, RingWriter, ringBytes, SendAt } from '../../adapters/rxe/layout.js';
import { readLedger } from '../../adapters/rxe/uverbs/ledger.js';
import { CompletionOpcode, EVENT_TYPES, Status } from '../../model/codes.js';
import { writeCompletion } from '../../model/uverbs-completion.js';
import { WorkCompletion } from '../../model/work.js';
import { trySyscall } from '../../os/addon.js';
import { SharedMemory } from '../../os/memory.js';
import { Watcher } from '../../os/watch.js';
import { ASYNC_EVENT } from '../uverbs/abi.js';

const FLUSH_EVERY_MS = 10;

interface Remains {
  readonly memory: SharedMemory;
  readonly eventPipe: number;
  readonly watcher: Watcher;
}

/** Maps each ring of a context once, however many queue pairs share it. */
function ringsOf(memory: SharedMemory): (offset: number) => Ring {
  const rings = new Map<number, Ring>();
  return (offset) => {
    const header = Buffer.alloc(RingAt.Producer);
    readSync(memory.fd, header, 0, header.length, offset);
    const shape = {
      log2EntryBytes: header.readUInt32LE(RingAt.Log2EntryBytes),
      mask: header.readUInt32LE(RingAt.IndexMask),
    };
    const ring = rings.get(offset) ?? new Ring(memory.map(offset, ringBytes(shape)), shape);
    rings.set(offset, ring);
    return ring;
  };
}

/** Completes what is posted to `queue` as flushed, as far as `cq` has room. */
function flush(queue: Ring, idAt: number, cq: Ring, completion: WorkCompletion): void {
  const reader = new RingReader(queue);
  const writer = new RingWriter(cq);
  for (let left = Math.min(reader.unread, cq.mask - cq.used); left > 0; left--) {
    completion.id.read(queue.view, reader.read() + idAt, true);
    writeCompletion(cq.view, writer.claim(), completion, true);
    reader.release();
  }
  reader.publish();
  writer.publish();
}

function flushersOf(memory: SharedMemory): (() => void)[] {
  const ringAt = ringsOf(memory);
  return readLedger(memory.fd).flatMap((entry) =>
    (
      [
        [entry.sends, SendAt.Id, entry.sendCq, CompletionOpcode.Send],
        [entry.receives, ReceiveAt.Id, entry.receiveCq, CompletionOpcode.Receive],
      ] as const
    ).map(([queue, idAt, cq, opcode]) => {
      const completion = Object.assign(new WorkCompletion(), { status: Status.Flushed, qpn: entry.qpn, opcode });
      return flush.bind(undefined, ringAt(queue), idAt, ringAt(cq), completion);
    }),
  );
}

/**
 * A program that polls its completion queue makes no call that could fail, so it would never notice that the daemon
 * has died. Its launcher therefore holds on to each context, and then does what a failing card does.
 */
export class Undertaker {
  private readonly contexts = new Set<Remains>();

  /** Keeps the two descriptors until the program closes the context. */
  adopt(memoryFd: number, eventPipe: number): void {
    const watcher = new Watcher(eventPipe, () => {
      this.release(remains);
      remains.memory.close();
    });
    const remains = { memory: new SharedMemory(memoryFd), eventPipe, watcher };
    this.contexts.add(remains);
  }

  /** Raises the fatal event, and from now on flushes whatever is posted. */
  bury(): void {
    const fatal = ASYNC_EVENT.encode({ event_type: EVENT_TYPES.indexOf('device_fatal') });
    const flushers = [...this.contexts].flatMap((remains) => {
      trySyscall('write', remains.eventPipe, fatal, fatal.length);
      this.release(remains);
      try {
        return [...flushersOf(remains.memory), ...mlx5FlushersOf(remains.memory.fd)];
      } catch {
        // The program has scribbled on its rings.
        return [];
      }
    });
    setInterval(() => {
      for (const flusher of flushers) flusher();
    }, FLUSH_EVERY_MS).unref();
  }

  private release(remains: Remains): void {
    this.contexts.delete(remains);
    remains.watcher.stop();
    closeSync(remains.eventPipe);
  }
}

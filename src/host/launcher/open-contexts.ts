import { closeSync } from 'node:fs';
import { CompletionOpcode, EVENT_TYPES, Status } from '../../model/codes.js';
import { StagedCompletion } from '../../nic/datapath/publisher.js';
import { trySyscall } from '../../os/addon.js';
import { spaceOfMemoryFile } from '../../os/copy.js';
import { closeAll } from '../../os/local-socket.js';
import { SharedMemory } from '../../os/memory.js';
import { Watcher } from '../../os/watch.js';
import { ASYNC_EVENT } from '../uverbs/abi.js';
import type { Family, RingFlushing } from '../uverbs/family.js';
import { type ListedRing, RingKind, readDirectory } from '../uverbs/ring-directory.js';

const FLUSH_EVERY_MS = 10;

interface OpenContext {
  /** Its family's first device in /dev/infiniband. */
  readonly node: string;
  /** The context's file, its pipe of asynchronous events, and perhaps the program's /proc/PID/mem. */
  readonly fds: readonly number[];
  readonly watcher: Watcher;
}

/** One function for each work queue, which completes what is posted as flushed, as far as its CQ has room. */
function flushersOf(family: RingFlushing, [file, , memory]: readonly number[]): (() => void)[] {
  const space = { id: spaceOfMemoryFile(memory), isReachable: memory !== undefined };
  const rings = readDirectory(new SharedMemory(file), space);
  const cqs = new Map<number, ReturnType<RingFlushing['openCq']>>();
  for (const [row, ring] of rings) if (ring.kind === RingKind.Completions) cqs.set(row, family.openCq(ring));
  const opened = new Set<ListedRing>();
  return [...rings.values()].flatMap((queue) => {
    const { qpn, userIndex } = queue;
    const cq = cqs.get(queue.cq);
    // A shared ring is flushed in the name of the first queue pair that uses it.
    const ring = rings.get(queue.srq) ?? queue;
    if (!cq || ring.count === 0 || opened.has(ring)) return [];
    opened.add(ring);
    const takeRequest = family.openWorkQueue({ ...ring, userIndex });
    const isSend = ring.kind === RingKind.Sends;
    const opcode = isSend ? CompletionOpcode.Send : CompletionOpcode.Receive;
    const completion = Object.assign(new StagedCompletion(), { status: Status.Flushed, qpn, isSend, opcode });
    return () => {
      for (let left = ring.count; left > 0 && cq.hasRoom() && takeRequest(completion.id); left--) cq.write(completion);
      cq.publish();
    };
  });
}

/**
 * A program that polls its completion queue makes no call that could fail, so it would never notice that the daemon
 * has died. Its launcher therefore holds on to each context, and then does what a failing card does.
 */
export class OpenContexts {
  private readonly contexts = new Set<OpenContext>();

  /** Keeps the descriptors until the program closes the context. */
  add(node: string, fds: readonly number[]): void {
    const watcher = new Watcher(fds[1], () => {
      this.contexts.delete(context);
      watcher.stop();
      closeAll(fds);
    });
    const context = { node, fds, watcher };
    this.contexts.add(context);
  }

  /** Raises the fatal event, and from now on flushes whatever is posted. */
  failAll(family: Family): void {
    const fatal = ASYNC_EVENT.encode({ event_type: EVENT_TYPES.indexOf('device_fatal') });
    const flushers = [...this.contexts].flatMap(({ node, fds, watcher }) => {
      trySyscall('write', fds[1], fatal, fatal.length);
      watcher.stop();
      closeSync(fds[1]);
      try {
        return node === family.node ? flushersOf(family.flushing, fds) : [];
      } catch {
        // The program has overwritten the directory.
        return [];
      }
    });
    setInterval(() => {
      for (const flush of flushers) flush();
    }, FLUSH_EVERY_MS).unref();
  }
}

/** After the daemon's death, the launcher takes over the rings of the ledger, and fails whatever is posted to them. */
import { openSync } from 'node:fs';
import { Status } from '../../../model/codes.js';
import type { AddressSpace } from '../../../model/mapping.js';
import { ReceiveWork } from '../../../model/work.js';
import { StagedCompletion } from '../../../nic/datapath/publisher.js';
import { spaceOfMemoryFile } from '../../../os/copy.js';
import { CompletionEntries } from '../completion-entries.js';
import { CompletionRing } from '../completion-ring.js';
import type { RingPlace } from '../driver-memory.js';
import { ReceiveRing } from '../receive-ring.js';
import { SendRing } from '../send-ring.js';
import { type Row, RowKind, readRows } from './ledger.js';

/** Gives the counter of the next request that is posted, or -1. */
type Taker = () => number;

const ignoreFault = (): void => {};

function sendTaker(row: Row & RingPlace): Taker {
  const ring = new SendRing(row, ignoreFault);
  ring.posted = ring.fetched = ring.retired = row.progress;
  return () => {
    const counter = ring.fetched;
    ring.refresh();
    if (ring.next() < 0) return -1;
    ring.retire();
    return counter;
  };
}

function receiveTaker(row: Row & RingPlace): Taker {
  const ring = new ReceiveRing({ ...row, isLinked: row.kind === RowKind.SharedReceives }, ignoreFault);
  const work = new ReceiveWork();
  ring.posted = ring.taken = row.progress;
  ring.head = row.head;
  return () => (ring.take(work) ? work.id.low : -1);
}

function takeOver(row: Row & RingPlace): CompletionEntries {
  const ring = new CompletionRing(row, { ignoresOverrun: row.ignoresOverrun !== 0, onNotify: undefined });
  ring.resumeFrom(row.progress);
  return new CompletionEntries(ring, { now: 0 }, true);
}

function flusherOf(row: Row & RingPlace, cq: CompletionEntries): () => void {
  const isSend = row.kind === RowKind.Sends;
  const take = isSend ? sendTaker(row) : receiveTaker(row);
  const completion = Object.assign(new StagedCompletion(), { status: Status.Flushed, qpn: row.qpn, isSend });
  return () => {
    for (let left = cq.ring.place.count; left > 0 && cq.ring.reserve(1); left--) {
      const counter = take();
      if (counter < 0) break;
      completion.id.set(row.userIndex, counter);
      cq.write(completion);
    }
    cq.publish();
  };
}

/** There are none if the context is not one of mlx5. */
export function mlx5FlushersOf(contextFile: number): (() => void)[] {
  const rows = readRows(contextFile);
  const [first] = rows.values();
  if (!first) return [];
  // Unlike a process id, this descriptor can never come to mean another program.
  const space: AddressSpace = { id: spaceOfMemoryFile(openSync(`/proc/${first.pid}/mem`, 'r+')), isReachable: true };
  const cqs = new Map<number, CompletionEntries>();
  for (const [number, row] of rows) if (row.kind === RowKind.Completions) cqs.set(number, takeOver({ ...row, space }));
  return [...rows.values()].flatMap((row) => {
    const cq = cqs.get(row.cq);
    return cq && row.kind !== RowKind.Completions && row.count > 0 ? flusherOf({ ...row, space }, cq) : [];
  });
}

import { CompletionOpcode, Status, StatusDetail } from '../../model/codes.js';
import { Batch, Fifo } from '../../model/collections.js';
import { Gid } from '../../model/gid.js';
import type { Stack } from '../../model/stack.js';
import { Word64, WorkCompletion } from '../../model/work.js';
import { type Psn, psnDistance } from '../../wire/psn.js';
import type { CompletionQueue } from '../queues/completion-queue.js';
import type { QueuePair } from '../queues/queue-pair.js';
import type { DeviceCompletion } from '../seam.js';

const NO_REQUEST = new Word64();

export class StagedCompletion extends WorkCompletion implements DeviceCompletion {
  qp: QueuePair | undefined = undefined;
  cq: CompletionQueue | undefined = undefined;
  /** What the PSNs below belong to: the queue pair, or a DC target's channel. */
  psnSpace: object | undefined = undefined;
  isSend = false;
  solicited = false;
  report: object | undefined = undefined;
  firstPsn: Psn = 0;
  lastPsn: Psn = 0;
  source = Gid.ZERO;
  detail = StatusDetail.None;
  isUnsolicited = false;
  frameFlags = 0;
  hash = 0;
  flowTag = 0;
  postedAt: Stack | undefined = undefined;
}

const newCompletion = (): StagedCompletion => new StagedCompletion();

/** It has consumed ring entries, whose slots the driver cannot see as free yet. */
export interface Publishable {
  isDirty: boolean;
  publish(): void;
}

/** Holds back completions and freed ring slots until the copies behind them are done, then shows them all at once. */
export class Publisher {
  private readonly staged = new Batch(newCompletion);
  private readonly dirtyQueues = new Fifo<Publishable>();
  private readonly dirtyCqs = new Fifo<CompletionQueue>();
  private readonly callbacks = new Fifo<() => void>();

  stage(qp: QueuePair, isSend: boolean, id: Word64, status: Status): StagedCompletion {
    const completion = this.staged.add();
    completion.qp = qp;
    completion.psnSpace = qp;
    completion.cq = isSend ? qp.sendCq : qp.receiveCq;
    completion.qpn = qp.number;
    completion.isSend = isSend;
    completion.id.copy(id);
    completion.status = status;
    completion.opcode = CompletionOpcode.Receive;
    completion.flags = 0;
    completion.length = 0;
    completion.immediate = 0;
    completion.sourceQpn = 0;
    completion.solicited = false;
    completion.detail = StatusDetail.None;
    completion.isUnsolicited = false;
    completion.report = undefined;
    completion.frameFlags = 0;
    completion.postedAt = undefined;
    return completion;
  }

  /** A completion that ends no request, and only carries an adapter's `report`. */
  stageReport(qp: QueuePair, isSend: boolean, report: object): StagedCompletion {
    const completion = this.stage(qp, isSend, NO_REQUEST, Status.Success);
    completion.psnSpace = undefined;
    completion.report = report;
    return completion;
  }

  touch(queue: Publishable): void {
    if (!queue.isDirty) this.dirtyQueues.push(queue);
    queue.isDirty = true;
  }

  /** Runs `action` once the completions staged so far can be seen. */
  afterwards(action: () => void): void {
    this.callbacks.push(action);
  }

  /** Fails the staged completion that covers `psn`, and flushes later ones. False if none covers it. */
  failStaged(psnSpace: object, isSend: boolean, psn: Psn): boolean {
    let isCovered = false;
    for (const completion of this.staged.items.slice(0, this.staged.count)) {
      if (completion.psnSpace !== psnSpace || completion.isSend !== isSend || psnDistance(psn, completion.lastPsn) < 0)
        continue;
      const covers = psnDistance(completion.firstPsn, psn) >= 0;
      if (completion.status === Status.Success) completion.status = covers ? Status.LocalProtection : Status.Flushed;
      isCovered ||= covers;
    }
    return isCovered;
  }

  publish(): void {
    const { staged, dirtyQueues, dirtyCqs } = this;
    for (let index = 0; index < staged.count; index++) {
      const completion = staged.items[index];
      const { qp, cq } = completion;
      if (cq === undefined) continue;
      if (!cq.write(completion)) qp?.onOverrun();
      if (!cq.isDirty) dirtyCqs.push(cq);
      cq.isDirty = true;
    }
    staged.count = 0;
    // Slots first: a program that sees a completion may post again at once.
    while (dirtyQueues.size > 0) {
      const queue = dirtyQueues.shift() as Publishable;
      queue.isDirty = false;
      queue.publish();
    }
    while (dirtyCqs.size > 0) dirtyCqs.shift()?.publish();
    while (this.callbacks.size > 0) this.callbacks.shift()?.();
  }
}

import { randomInt } from 'node:crypto';
import type { Word64, WorkCompletion } from '../model/work.js';
import { Completion, CompletionError } from './completion.js';
import type { ProcessRef } from './waiters.js';

/** The high half of the id of every request that has a promise. It is random, so callers' ids do not collide. */
const MARK = randomInt(2 ** 24, 2 ** 30);

interface Pending {
  readonly owner: object;
  resolve(completion: Completion): void;
  reject(error: Error): void;
}

/** The requests of one completion queue that were made as promises. */
export class PromisedRequests {
  private readonly pending = new Map<number, Pending>();
  private next = 0;

  constructor(private readonly processRef: ProcessRef) {}

  get size(): number {
    return this.pending.size;
  }

  /** The id that `add` will wait for. */
  nextId(into: Word64): void {
    while (this.pending.has(this.next)) this.advance();
    into.set(MARK, this.next);
  }

  add(owner: object): Promise<Completion> {
    return new Promise((resolve, reject) => {
      this.pending.set(this.next, { owner, resolve, reject });
      this.advance();
      this.processRef.add(1);
    });
  }

  /** Settles the completion's promise. False if the completion is the caller's own. */
  settle(record: WorkCompletion): boolean {
    if (record.id.high !== MARK) return false;
    const pending = this.take(record.id.low);
    const completion = Completion.of(record);
    completion.record.id.set(0, 0);
    if (completion.ok) pending?.resolve(completion);
    else pending?.reject(new CompletionError(completion));
    return true;
  }

  /** Rejects those of one owner, or all. */
  rejectAll(error: Error, owner?: object): void {
    for (const [id, pending] of this.pending) if (!owner || pending.owner === owner) this.take(id)?.reject(error);
  }

  private take(id: number): Pending | undefined {
    const pending = this.pending.get(id);
    if (this.pending.delete(id)) this.processRef.add(-1);
    return pending;
  }

  private advance(): void {
    this.next = (this.next + 1) % 2 ** 30;
  }
}

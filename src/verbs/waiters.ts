import type { Provider } from '../model/provider.js';

export interface WaitOptions {
  /** Ends the wait, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal;
}

const SETTLED = Promise.resolve();

/** As `queueMicrotask`, for which Node makes a costly `AsyncResource` each time. */
export const inMicrotask = (action: () => void): void => void SETTLED.then(action);

/** Keeps the process alive for as long as any promise of a device is pending. */
export class ProcessRef {
  private pending = 0;

  constructor(private readonly provider: Provider) {}

  add(change: 1 | -1): void {
    this.pending += change;
    if (this.pending === (change > 0 ? 1 : 0)) this.provider.hold(change > 0);
  }
}

export interface Waiter<T, Detail> {
  readonly detail: Detail;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** Pending promises, oldest first. Each leaves when it is settled or aborted. */
export class Waiters<T, Detail = undefined> {
  readonly all = new Set<Waiter<T, Detail>>();

  constructor(private readonly processRef: ProcessRef) {}

  get oldest(): Waiter<T, Detail> | undefined {
    return this.all.values().next().value;
  }

  add(detail: Detail, signal: AbortSignal | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = (): void => waiter.reject(signal?.reason);
      const leaving =
        <Value>(settle: (value: Value) => void) =>
        (value: Value): void => {
          this.all.delete(waiter);
          this.processRef.add(-1);
          signal?.removeEventListener('abort', abort);
          settle(value);
        };
      const waiter: Waiter<T, Detail> = { detail, resolve: leaving(resolve), reject: leaving(reject) };
      signal?.addEventListener('abort', abort);
      this.all.add(waiter);
      this.processRef.add(1);
    });
  }

  rejectAll(error: unknown): void {
    for (const waiter of this.all) waiter.reject(error);
  }
}

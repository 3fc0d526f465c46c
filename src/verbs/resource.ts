import { VerbsError } from '../model/errors.js';
import type { Destroyable } from '../model/provider.js';
import { showSummaries } from './summary.js';

/**
 * Objects close in any order. A closed one refuses further calls at once, but goes on serving the objects that depend
 * on it, and is destroyed after the last of them.
 */
export abstract class Resource implements Disposable {
  /** @internal Called when the last child has gone. */
  onUnused: (() => void) | undefined = undefined;
  private isClosed = false;
  private isDestroyed = false;
  private readonly children = new Set<Resource>();

  /** @internal */
  protected constructor(
    private readonly kind: string,
    private readonly destroyable: Destroyable,
    private readonly parents: readonly Resource[],
  ) {
    for (const parent of parents) parent.children.add(this);
  }

  /** Whether it refuses calls, even if it still serves others. */
  get closed(): boolean {
    return this.isClosed;
  }

  /**
   * Rejects its pending promises with `ECANCELED`, and destroys it once nothing depends on it, as `ibv_destroy_qp`,
   * `ibv_dereg_mr` and their kin do. Closing twice does nothing.
   */
  close(): void {
    if (this.isClosed) return;
    this.onClose();
    this.isClosed = true;
    this.destroyIfUnused();
  }

  /** As `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** @internal */
  checkOpen(): void {
    if (this.isClosed) throw new VerbsError('EBADF', `the ${this.kind} is closed`);
  }

  /** @internal For queries, which a closed object answers for as long as its children keep it. */
  checkAlive(): void {
    if (this.isDestroyed) this.checkOpen();
  }

  /** @internal */
  destroyIfUnused(): void {
    if (!this.isClosed || this.isDestroyed || this.children.size > 0 || !this.tryDestroy(this.destroyable)) return;
    this.isDestroyed = true;
    for (const parent of this.parents) {
      parent.children.delete(this);
      parent.destroyIfUnused();
      parent.noteIfUnused();
    }
  }

  /** @internal */
  noteIfUnused(): void {
    if (this.children.size === 0) this.onUnused?.();
  }

  /** @internal */
  protected async *untilClosed<T>(next: () => Promise<T>): AsyncIterator<T> {
    try {
      while (!this.closed) yield await next();
    } catch (error) {
      if (!this.closed) throw error;
    }
  }

  /** @internal The kinds of the open objects that depend on this one, directly or not. */
  openDescendants(): string[] {
    const found = new Set(this.children);
    for (const { children } of found) for (const child of children) found.add(child);
    return [...found].filter(({ closed }) => !closed).map(({ kind }) => kind);
  }

  /** @internal */
  protected closeWithChildren(): void {
    for (const child of [...this.children].reverse()) child.closeWithChildren();
    this.close();
  }

  /** @internal */
  protected onClose(): void {}

  /** @internal */
  protected tryDestroy(destroyable: Destroyable): boolean {
    destroyable.destroy();
    return true;
  }
}

showSummaries(Resource);

export const cancelled = (kind: string): VerbsError => new VerbsError('ECANCELED', `the ${kind} was closed`);

import { NumberTable } from '../model/collections.js';
import { type ErrorCode, VerbsError } from '../model/errors.js';
import type { Steps } from './call.js';

/** Handles are unique across clients, so that a stray one names nobody's object. Ring entries hold 24 bits of one. */
const anyHandles = new NumberTable<unknown>(1, 0xffffff);

/** The objects of one kind that one file can name. */
export class Handles<T> {
  private readonly own = new Map<number, T>();

  constructor(
    private readonly kind: string,
    private readonly numbers: NumberTable<T> = anyHandles as NumberTable<T>,
  ) {}

  get size(): number {
    return this.own.size;
  }

  add(object: T): number {
    const handle = this.numbers.add(object);
    this.own.set(handle, object);
    return handle;
  }

  get(handle: number, code: ErrorCode = 'ENOENT'): T {
    const object = this.own.get(handle);
    if (object === undefined)
      throw new VerbsError(
        code,
        `${handle} is not the handle of a ${this.kind} of this context; was it destroyed, or made in another?`,
      );
    return object;
  }

  find(handle: number): T | undefined {
    return this.own.get(handle);
  }

  handleOf(object: T): number | undefined {
    for (const [handle, own] of this.own) if (own === object) return handle;
    return undefined;
  }

  /** The handle stays if the object refuses. */
  destroy(this: Handles<T & { destroy(): void }>, handle: number): T {
    const object = this.get(handle);
    object.destroy();
    this.own.delete(handle);
    this.numbers.delete(handle);
    return object;
  }

  *destroyAll(this: Handles<T & { destroy(): void }>): Steps {
    for (const handle of this.own.keys()) yield void this.destroy(handle);
  }

  values(): Iterable<T> {
    return this.own.values();
  }
}

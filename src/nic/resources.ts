import { VerbsError } from '../model/errors.js';
import type { AddressSpace } from '../model/mapping.js';
import type { Run } from './run.js';

/** Counts the objects of one kind against their limit. */
export class Quota {
  used = 0;

  constructor(
    private readonly kind: string,
    private readonly limit: number,
  ) {}

  get isFull(): boolean {
    return this.used >= this.limit;
  }

  /** Refuses if there is no room for one more. */
  check(): void {
    if (this.isFull) throw new VerbsError('ENOMEM', `the device already has its ${this.limit} ${this.kind}`);
  }
}

/** An object of the NIC. It counts against a quota, and cannot be destroyed while another depends on it. */
export abstract class Resource {
  users = 0;
  isDestroyed = false;

  protected constructor(
    private quota: Quota,
    private parents: readonly Resource[] = [],
  ) {
    quota.check();
    quota.used++;
    for (const parent of parents) parent.users++;
  }

  protected changeQuota(quota: Quota): void {
    if (quota === this.quota) return;
    quota.check();
    quota.used++;
    this.quota.used--;
    this.quota = quota;
  }

  protected changeParents(parents: readonly Resource[]): void {
    for (const parent of this.parents) parent.users--;
    this.parents = parents;
    for (const parent of parents) parent.users++;
  }

  destroy(): void {
    if (this.users > 0) throw new VerbsError('EBUSY', `${this.users} other objects still use this one`);
    this.isDestroyed = true;
    this.quota.used--;
    this.changeParents([]);
  }
}

export class ProtectionDomain extends Resource {
  /** That of its newest region. */
  space: AddressSpace | undefined = undefined;

  constructor(
    quota: Quota,
    readonly run: Run,
  ) {
    super(quota);
  }
}

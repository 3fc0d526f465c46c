import type { EventListener } from '../model/codes.js';
import type { ReceiveWork } from '../model/work.js';
import { type ProtectionDomain, type Quota, Resource } from './resources.js';
import type { ReceiveSource } from './seam.js';

export class SharedReceiveQueue extends Resource {
  /** When fewer receives than this remain, one event is raised and the limit goes back to 0. */
  limit = 0;

  constructor(
    quota: Quota,
    readonly pd: ProtectionDomain,
    public source: ReceiveSource,
    private readonly onEvent: EventListener,
  ) {
    super(quota, [pd]);
  }

  take(into: ReceiveWork): boolean {
    if (!this.source.take(into)) return false;
    if (this.limit > 0 && this.source.unread < this.limit) {
      this.limit = 0;
      this.onEvent('srq_limit_reached');
    }
    return true;
  }
}

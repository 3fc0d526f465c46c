import type { EventListener } from '../../model/codes.js';
import { hex } from '../../model/text.js';
import type { ReceiveWork } from '../../model/work.js';
import type { Publishable } from '../datapath/publisher.js';
import type { QueuePairKeys } from '../memory/keys.js';
import type { Nic } from '../nic.js';
import { PostedReceives } from '../observation/posts.js';
import { type ProtectionDomain, Resource } from '../resources.js';
import { keysFor } from '../sanitizer/checked-keys.js';
import type { ReceiveSource } from '../seam.js';
import type { CompletionQueue } from './completion-queue.js';

/** What makes a shared receive queue one of XRC. An XRC domain is made as a protection domain is. */
export interface XrcBinding {
  readonly domain: ProtectionDomain;
  readonly cq: CompletionQueue;
}

export class SharedReceiveQueue extends Resource implements Publishable {
  /** What XRC requests name it by. */
  readonly number: number;
  readonly keys: QueuePairKeys;
  /** Absent unless its run wants stacks. */
  readonly postedReceives: PostedReceives | undefined;
  /** When fewer receives than this remain, one event is raised and the limit goes back to 0. */
  limit = 0;
  isDirty = false;

  constructor(
    private readonly nic: Nic,
    readonly pd: ProtectionDomain,
    public source: ReceiveSource,
    readonly onEvent: EventListener,
    readonly xrc: XrcBinding | undefined,
  ) {
    super(nic.quotas.srq, xrc ? [pd, xrc.domain, xrc.cq] : [pd]);
    this.number = nic.srqs.add(this);
    this.keys = keysFor(nic.keys, pd, pd, { name: `shared receive queue ${hex(this.number)}` });
    this.postedReceives = pd.run.group.wantsStacks ? new PostedReceives() : undefined;
  }

  take(into: ReceiveWork): boolean {
    this.nic.engine.publisher.touch(this);
    if (!this.source.take(into)) return false;
    this.postedReceives?.onTaken(into);
    // Its receives complete in any order, so none can wait for that.
    this.source.retire();
    if (this.limit > 0 && this.source.unread < this.limit) {
      this.limit = 0;
      this.onEvent('srq_limit_reached');
    }
    return true;
  }

  publish(): void {
    this.source.publish();
  }

  override destroy(): void {
    super.destroy();
    this.nic.srqs.delete(this.number);
  }
}

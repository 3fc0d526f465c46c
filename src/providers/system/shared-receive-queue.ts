import type { EventListener } from '../../model/codes.js';
import { checkRange } from '../../model/errors.js';
import type { ProviderSrq } from '../../model/provider.js';
import type { ReceiveWork } from '../../model/work.js';
import type { GivensOf, ValuesOf } from '../../os/struct.js';
import { SRQ_ATTRIBUTES, SRQ_REQUEST } from './abi.js';
import { ReceiveChain } from './chain.js';
import type { SystemPd } from './domain.js';
import { created, destroyed, type Pointer, succeeded } from './foreign.js';
import type { SystemProvider } from './provider.js';

/** `enum ibv_srq_attr_mask` */
const enum Change {
  Size = 1,
  Limit = 2,
}

export class SystemSrq implements ProviderSrq {
  readonly pointer: Pointer;
  readonly receives: ReceiveChain;
  private readonly device: SystemProvider;

  constructor(pd: SystemPd, size: number, maxSge: number, onEvent: EventListener) {
    const { context, events, limits } = pd.device;
    this.device = pd.device;
    this.checkSize(size);
    checkRange('maxSge', maxSge, 0, limits.maxSge);
    const request = SRQ_REQUEST.encode({ attr: { max_wr: size, max_sge: Math.max(maxSge, 1) } });
    this.pointer = created('ibv_create_srq', context.verbs.ibv_create_srq(pd.pointer, request));
    this.receives = new ReceiveChain(
      { verb: 'ibv_post_srq_recv', post: context.operations.post_srq_recv, queue: this.pointer, maxSge },
      SRQ_REQUEST.read(request).attr.max_wr,
    );
    events.listeners.set(this.pointer, onEvent);
  }

  get size(): number {
    return this.receives.depth;
  }

  get limit(): number {
    return this.query().srq_limit;
  }

  setLimit(limit: number): void {
    this.modify({ srq_limit: checkRange('the limit', limit, 0, this.size) }, Change.Limit);
  }

  resize(size: number): void {
    this.checkSize(size);
    this.modify({ max_wr: size }, Change.Size);
    this.receives.depth = this.query().max_wr;
  }

  pushReceive(work: ReceiveWork): boolean {
    return this.receives.push(work);
  }

  ringReceive(): void {
    this.receives.post();
  }

  destroy(): void {
    destroyed('ibv_destroy_srq', this.device.context.verbs.ibv_destroy_srq(this.pointer));
    this.device.events.listeners.delete(this.pointer);
  }

  private checkSize(size: number): void {
    checkRange('the size of a shared receive queue', size, 1, this.device.limits.maxQueueSize);
  }

  private query(): ValuesOf<typeof SRQ_ATTRIBUTES> {
    const answer = SRQ_ATTRIBUTES.encode({});
    succeeded('ibv_query_srq', this.device.context.verbs.ibv_query_srq(this.pointer, answer));
    return SRQ_ATTRIBUTES.read(answer);
  }

  private modify(attributes: GivensOf<typeof SRQ_ATTRIBUTES>, change: Change): void {
    const { verbs } = this.device.context;
    succeeded('ibv_modify_srq', verbs.ibv_modify_srq(this.pointer, SRQ_ATTRIBUTES.encode(attributes), change));
  }
}

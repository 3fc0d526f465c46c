import { checkRange, VerbsError } from '../model/errors.js';
import type { ProviderReceiveQueue, ProviderSrq } from '../model/provider.js';
import type { ReceiveWork, Word64 } from '../model/work.js';
import { setWord } from './arguments.js';
import type { Device } from './device.js';
import { checkRequest, encodeList, isList, refusalAt } from './encoding.js';
import type { ProtectionDomain } from './protection-domain.js';
import type { Local, ReceiveRequest } from './requests.js';
import { Resource } from './resource.js';

/** How many of `requests` to post: `count`, or else all. */
export function batchLength<T>(requests: T | readonly T[], count: number | undefined): number {
  const length = isList(requests) ? requests.length : 1;
  return count === undefined ? length : checkRange('count', count, 0, length);
}

/** Posts to a queue pair's own receive queue, or to a shared one. */
export class ReceivePoster {
  constructor(
    private readonly queue: ProviderReceiveQueue,
    private readonly work: ReceiveWork,
    private readonly sgeLimitName: string,
    private readonly maxSge: number,
    private readonly describeSize: () => string,
  ) {}

  post(requests: ReceiveRequest | readonly ReceiveRequest[], count: number | undefined): void {
    const length = batchLength(requests, count);
    let index = 0;
    try {
      for (; index < length; index++) {
        const request = isList(requests) ? requests[index] : requests;
        checkRequest(request);
        setWord('id', request.id ?? 0, this.work.id);
        this.push(request.local);
      }
    } catch (error) {
      throw refusalAt(index, length, error);
    } finally {
      if (index > 0) this.queue.ringReceive();
    }
  }

  postWithId(local: Local | undefined, ids: { nextId(into: Word64): void }): void {
    ids.nextId(this.work.id);
    this.push(local);
    this.queue.ringReceive();
  }

  private push(local: Local | undefined): void {
    encodeList(local, this.sgeLimitName, this.maxSge, this.work.list);
    if (!this.queue.pushReceive(this.work))
      throw new VerbsError('ENOMEM', `the receive queue is full: ${this.describeSize()}`);
  }
}

export interface SrqOptions {
  /** At least this many receives fit. Default 1024. */
  readonly size?: number;
  /** Default 1. */
  readonly maxSge?: number;
}

/** Receives for several queue pairs. Each completes on the queue of the queue pair that took it. */
export class SharedReceiveQueue extends Resource {
  /** @internal */
  readonly provider: ProviderSrq;
  /** @internal */
  readonly device: Device;
  private readonly poster: ReceivePoster;

  /** @internal */
  constructor(pd: ProtectionDomain, { size = Math.min(1024, pd.device.limits.maxQueueSize), maxSge = 1 }: SrqOptions) {
    const provider = pd.provider.createSrq(size, maxSge, (type) => pd.device.raise({ type, source: this }));
    super('shared receive queue', provider, [pd]);
    this.provider = provider;
    this.device = pd.device;
    this.poster = new ReceivePoster(
      provider,
      pd.device.scratch.receive,
      'maxSge',
      maxSge,
      () => `its size is ${provider.size}`,
    );
  }

  /** How many receives fit: `ibv_query_srq`. */
  get size(): number {
    this.checkAlive();
    return this.provider.size;
  }

  /** What `setLimit` set, or 0 when it is not armed. */
  get limit(): number {
    this.checkAlive();
    return this.provider.limit;
  }

  /** Raises one `srq_limit_reached` event, when fewer than `limit` receives remain: `ibv_modify_srq`. */
  setLimit(limit: number): void {
    this.checkOpen();
    this.device.checkHas('srq_limit');
    this.provider.setLimit(limit);
  }

  /** Makes room for at least `size` receives: `ibv_modify_srq`. Needs the feature `srq_resize`. */
  resize(size: number): void {
    this.checkOpen();
    this.device.checkHas('srq_resize');
    this.provider.resize(size);
  }

  /** Posts one request, an array, or the first `count` of an array: `ibv_post_srq_recv`. */
  postReceive(requests: ReceiveRequest | readonly ReceiveRequest[], count?: number): void {
    this.checkOpen();
    this.poster.post(requests, count);
  }
}

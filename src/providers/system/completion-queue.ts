import type { EventListener } from '../../model/codes.js';
import { checkRange, VerbsError } from '../../model/errors.js';
import type { ProviderCq } from '../../model/provider.js';
import { CompletionAt, readCompletion } from '../../model/uverbs-completion.js';
import type { WorkCompletion } from '../../model/work.js';
import { Arena } from '../../os/memory.js';
import { stepRunning } from '../running.js';
import { CQ } from './abi.js';
import { created, destroyed, type Pointer, structAt, succeeded } from './foreign.js';
import type { Operations } from './libibverbs.js';
import type { SystemProvider } from './provider.js';

const COMPLETIONS_PER_CALL = 256;

const polled = new Arena(COMPLETIONS_PER_CALL * CompletionAt.End);
const polledPointer = BigInt(polled.address);

export class SystemCq implements ProviderCq {
  readonly pointer: Pointer;
  size: number;
  private readonly operations: Operations;

  constructor(
    private readonly device: SystemProvider,
    size: number,
    onNotify: () => void,
    onEvent: EventListener,
  ) {
    const { context, events } = device;
    this.checkSize(size);
    this.pointer = created(
      'ibv_create_cq',
      context.verbs.ibv_create_cq(context.pointer, size, null, events.channel, 0),
    );
    this.size = structAt(CQ, this.pointer).cqe;
    this.operations = context.operations;
    events.notices.set(this.pointer, onNotify);
    events.listeners.set(this.pointer, onEvent);
  }

  poll(into: readonly WorkCompletion[]): number {
    let count = 0;
    for (let found = COMPLETIONS_PER_CALL; found === COMPLETIONS_PER_CALL && count < into.length; ) {
      found = this.operations.poll_cq(this.pointer, Math.min(into.length - count, found), polledPointer);
      if (found < 0) throw new VerbsError('EIO', `the device has failed: ibv_poll_cq returns ${found}`);
      for (let index = 0; index < found; index++) {
        const completion = into[count++];
        readCompletion(polled.view, index * CompletionAt.End, completion);
        const qp = this.device.queuePairs.get(completion.qpn);
        qp?.noteCompletion(completion);
        // libmlx5 has no id for an entry that it did not write, and reports stale memory, which may be a promise's id.
        if (qp?.directSendCq === this) completion.id.set(0, 0);
      }
    }
    if (count === 0) stepRunning();
    return count;
  }

  arm(solicitedOnly: boolean): void {
    succeeded('ibv_req_notify_cq', this.operations.req_notify_cq(this.pointer, solicitedOnly ? 1 : 0));
  }

  resize(size: number): void {
    this.checkSize(size);
    succeeded('ibv_resize_cq', this.device.context.verbs.ibv_resize_cq(this.pointer, size));
    this.size = structAt(CQ, this.pointer).cqe;
  }

  destroy(): void {
    const { context, events } = this.device;
    destroyed('ibv_destroy_cq', context.verbs.ibv_destroy_cq(this.pointer));
    events.notices.delete(this.pointer);
    events.listeners.delete(this.pointer);
  }

  private checkSize(size: number): void {
    checkRange('the size of a completion queue', size, 1, this.device.limits.maxCqSize);
  }
}

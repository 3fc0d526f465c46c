import { PORT_NUMBER } from '../../../model/attributes.js';
import { type EventListener, Status } from '../../../model/codes.js';
import { checkRange, invalid } from '../../../model/errors.js';
import type { ProviderCq } from '../../../model/provider.js';
import { WorkCompletion } from '../../../model/work.js';
import { LITTLE, readCompletion } from '../entries.js';
import { CompletionAt, completionQueueOf, DescriptorFlag, wrap } from '../layout.js';
import type { VirtioDriver } from './driver.js';
import type { DriverQueue } from './virtqueue.js';

/** Its completions wait in the buffers that are posted and, past those, in the device. */
export class CqDriver implements ProviderCq {
  readonly cqn: number;
  private readonly queue: DriverQueue;
  private buffers = 0;
  private inDevice = 0;
  /** The used index at the time of arming, or -1. */
  private armedAt = -1;
  private isArmedInDevice = false;
  /** The device asked for buffers, so it has completions that we cannot see. */
  private hasBacklog = false;
  /** Flushed completions, which the driver generates once the device has gone. */
  private readonly flushed: WorkCompletion[] = [];

  constructor(
    private readonly driver: VirtioDriver,
    size: number,
    private readonly onNotify: () => void,
    readonly onEvent: EventListener,
  ) {
    const { buffers, cqe } = this.divide(size);
    this.cqn = driver.control.call('CREATE_CQ', { cqe }).cqn;
    this.queue = driver.bus.queue(completionQueueOf(this.cqn));
    this.queue.layOut(CompletionAt.End, DescriptorFlag.Write);
    this.growTo(buffers, cqe);
    driver.cqs.set(this.cqn, this);
  }

  get size(): number {
    return this.buffers + this.inDevice;
  }

  poll(into: readonly WorkCompletion[]): number {
    const count = this.drain(into);
    if (count > 0) return count;
    this.driver.onVainPoll();
    const { control } = this.driver;
    control.collect();
    if (control.isGone) return this.drain(into) || this.drainFlushed(into);
    // The device fills the buffers that it has before it answers any command.
    if (this.hasBacklog) control.release('QUERY_PKEY', { port: PORT_NUMBER });
    this.hasBacklog = false;
    return this.drain(into);
  }

  /** Waiting for any completion takes no command: the virtqueue's own interrupt does it. */
  arm(solicitedOnly: boolean): void {
    if (!solicitedOnly) {
      if (this.armedAt < 0) this.armedAt = this.queue.expectInterrupt();
    } else if (!this.isArmedInDevice) {
      this.isArmedInDevice = true;
      this.driver.control.release('REQ_NOTIFY_CQ', { cqn: this.cqn, solicited_only: 1 });
    }
  }

  resize(size: number): void {
    const { buffers, cqe } = this.divide(size);
    const held = wrap(this.queue.usedIndex - this.queue.lastUsed);
    if (size < held) throw invalid(`the queue holds ${held} entries, so it cannot shrink to ${size}`);
    this.driver.control.call('RESIZE_CQ', { cqn: this.cqn, cqe });
    this.growTo(buffers, cqe);
  }

  destroy(): void {
    this.armedAt = -1;
    this.driver.control.release('DESTROY_CQ', { cqn: this.cqn });
    this.driver.cqs.delete(this.cqn);
  }

  onInterrupt(): void {
    if (this.armedAt < 0 || this.armedAt === this.queue.usedIndex) return;
    this.armedAt = -1;
    this.onNotify();
  }

  onNotice(): void {
    this.isArmedInDevice = false;
    this.onNotify();
  }

  /** Completes a request that the device never will. */
  flush(qpn: number, entries: DataView, idAt: number): void {
    const completion = new WorkCompletion();
    completion.id.read(entries, idAt, LITTLE);
    completion.qpn = qpn;
    completion.status = Status.Flushed;
    this.flushed.push(completion);
    this.onNotify();
  }

  /** A buffer that is posted cannot be taken back, so their number never falls. */
  private divide(size: number): { buffers: number; cqe: number } {
    const { bus, limits } = this.driver;
    checkRange('the size of a completion queue', size, 1, limits.maxCqSize);
    const buffers = Math.max(1, this.buffers, Math.min(size - 1, bus.queueSize));
    return { buffers, cqe: Math.max(1, size - buffers) };
  }

  private growTo(buffers: number, cqe: number): void {
    this.refill(buffers - this.buffers);
    this.buffers = buffers;
    this.inDevice = cqe;
  }

  private refill(count: number): void {
    for (let left = count; left > 0; left--) this.queue.offerEntry(CompletionAt.End);
    if (this.queue.publish()) this.hasBacklog = true;
  }

  private drain(into: readonly WorkCompletion[]): number {
    const { queue } = this;
    let count = 0;
    while (count < into.length) {
      const slot = queue.takeUsed();
      if (slot < 0) break;
      readCompletion(queue.entries.view, queue.entryAt(slot), into[count++]);
    }
    if (count > 0) this.refill(count);
    return count;
  }

  private drainFlushed(into: readonly WorkCompletion[]): number {
    const taken = this.flushed.splice(0, into.length);
    for (const [index, completion] of taken.entries()) into[index].copy(completion);
    return taken.length;
  }
}

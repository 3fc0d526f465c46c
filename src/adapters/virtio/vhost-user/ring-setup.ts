import { invalid } from '../../../model/errors.js';
import type { EventFd } from '../../../os/event-fd.js';
import { Watcher } from '../../../os/watch.js';
import type { VirtioDevice } from '../device/device.js';
import { Rings } from '../device/virtqueue.js';
import { mapParts, type RingParts, ringBytes } from '../layout.js';

const ALIGNMENTS: RingParts<number> = { descriptors: 16, available: 2, used: 4 };

/** What the front end has said of one virtqueue. The queue runs while it has a kick descriptor and is enabled. */
export class RingSetup {
  size = 0;
  base = 0;
  addresses: RingParts<number> | undefined = undefined;
  hasEventIndex = false;
  isEnabled = false;
  private readonly descriptors: Partial<Record<'kick' | 'call' | 'error', EventFd>> = {};
  private watcher: Watcher | undefined = undefined;

  constructor(
    private readonly device: VirtioDevice,
    private readonly index: number,
  ) {}

  get isRunning(): boolean {
    return this.device.queues[this.index].rings !== undefined;
  }

  setDescriptor(role: 'kick' | 'call' | 'error', descriptor: EventFd | undefined): void {
    if (role === 'kick') this.watcher?.stop();
    this.descriptors[role]?.close();
    this.descriptors[role] = descriptor;
    if (role !== 'kick' || !descriptor) return;
    this.watcher = new Watcher(descriptor.fd, () => {
      if (!descriptor.clear()) this.watcher?.stop();
      this.device.kick(this.index);
    });
  }

  /** Starts or stops the queue, as its settings now ask. */
  update(): void {
    const shouldRun = this.isEnabled && this.descriptors.kick !== undefined;
    if (shouldRun && !this.isRunning) this.device.start(this.index, this.findRings(), this.base);
    if (!shouldRun && this.isRunning) this.base = this.device.stop(this.index);
  }

  stop(): void {
    this.setDescriptor('kick', undefined);
    this.update();
  }

  /** Finds a running queue again, after the memory table has changed. */
  relocate(): void {
    if (this.isRunning) this.device.queues[this.index].rings = this.findRings();
  }

  reportError(): void {
    this.descriptors.error?.signal();
  }

  close(): void {
    this.stop();
    this.setDescriptor('call', undefined);
    this.setDescriptor('error', undefined);
  }

  private findRings(): Rings {
    const { addresses, size, index } = this;
    if (!addresses || size === 0) throw invalid(`virtqueue ${index} is started before it has a size and an address`);
    const parts = mapParts(addresses, (address, part) => {
      const buffer = this.device.memory.ringAt(address, ringBytes(size)[part], ALIGNMENTS[part]);
      if (!buffer) throw invalid(`the ${part} part of virtqueue ${index} is misaligned, or not in shared RAM`);
      return buffer;
    });
    return new Rings(parts, size, this.hasEventIndex, () => this.descriptors.call?.signal());
  }
}

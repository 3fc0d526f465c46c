import type { AttachmentHost } from '../../../host/daemon/attachments.js';
import { Poll, type Polled } from '../../../host/poll.js';
import { invalid } from '../../../model/errors.js';
import type { EventFd } from '../../../os/event-fd.js';
import { Watcher } from '../../../os/watch.js';
import type { VirtioDevice } from '../device/device.js';
import { Rings } from '../device/virtqueue.js';
import { mapParts, type RingParts, RingWord, ringBytes } from '../layout.js';

const ALIGNMENTS: RingParts<number> = { descriptors: 16, available: 2, used: 4 };

/** What the front end has said of one virtqueue. The queue runs while it is started and enabled. */
export class RingSetup implements Polled {
  size = 0;
  base = 0;
  addresses: RingParts<number> | undefined = undefined;
  hasEventIndex = false;
  isEnabled = false;
  private readonly descriptors: Partial<Record<'kick' | 'call' | 'error', EventFd>> = {};
  /** It has a kick descriptor, or is polled. */
  private isStarted = false;
  private stopListening: (() => void) | undefined = undefined;
  private polledIndex = -1;

  constructor(
    private readonly device: VirtioDevice,
    private readonly index: number,
    private readonly host: AttachmentHost,
  ) {}

  get isRunning(): boolean {
    return this.device.queues[this.index].rings !== undefined;
  }

  /** Without a kick descriptor the ring is polled. */
  setDescriptor(role: 'kick' | 'call' | 'error', descriptor: EventFd | undefined): void {
    if (role === 'kick') this.stopListening?.();
    this.descriptors[role]?.close();
    this.descriptors[role] = descriptor;
    if (role !== 'kick') return;
    this.isStarted = true;
    this.stopListening = descriptor ? this.listenTo(descriptor) : Poll.watch(this.host, this);
  }

  /** Starts or stops the queue, as its settings now ask. A front end may give those in any order. */
  update(): void {
    const shouldRun = this.isEnabled && this.isStarted && this.addresses !== undefined && this.size > 0;
    if (shouldRun && !this.isRunning) this.device.start(this.index, this.findRings(), this.base);
    if (!shouldRun && this.isRunning) this.base = this.device.stop(this.index);
  }

  stop(): void {
    this.stopListening?.();
    this.stopListening = undefined;
    this.descriptors.kick?.close();
    this.descriptors.kick = undefined;
    this.isStarted = false;
    this.polledIndex = -1;
    this.update();
  }

  look(): boolean {
    const { rings, isLive } = this.device.queues[this.index];
    const index = rings && isLive ? Atomics.load(rings.available, RingWord.Index) : -1;
    const hasMoved = index >= 0 && index !== this.polledIndex;
    this.polledIndex = index;
    if (hasMoved) this.device.kick(this.index);
    return hasMoved;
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

  private listenTo(kick: EventFd): () => void {
    const watcher = new Watcher(kick.fd, () => {
      if (!kick.clear()) watcher.stop();
      this.device.kick(this.index);
    });
    return () => watcher.stop();
  }

  private findRings(): Rings {
    const { addresses, size, index } = this;
    const parts = mapParts(addresses as RingParts<number>, (address, part) => {
      const buffer = this.device.memory.ringAt(address, ringBytes(size)[part], ALIGNMENTS[part]);
      if (!buffer) throw invalid(`the ${part} part of virtqueue ${index} is misaligned, or not in shared RAM`);
      return buffer;
    });
    return new Rings(parts, size, this.hasEventIndex, () => this.descriptors.call?.signal());
  }
}

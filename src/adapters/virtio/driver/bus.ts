import { Arena } from '../../../os/memory.js';
import { PAGE } from '../layout.js';
import type { DriverQueue } from './virtqueue.js';

/** A device that takes longer to answer is given up. */
export const ANSWER_MS = 30_000;

/** Memory that the device can reach. It begins on a page, but its pages may lie anywhere. */
export class DmaArea extends Arena {
  constructor(
    readonly buffer: ArrayBuffer,
    private readonly pages: readonly number[],
  ) {
    super(buffer);
  }

  physicalAddress(offset: number): number {
    return this.pages[Math.floor(offset / PAGE)] + (offset % PAGE);
  }
}

export interface BusListener {
  /** Some queue may have used buffers. */
  onInterrupt(): void;
  onGone(): void;
}

/** How the driver reaches a device that is ready, with event indices agreed on: over vhost-user, or over PCI. */
export interface Bus {
  readonly queueSize: number;
  listener: BusListener | undefined;
  queue(index: number): DriverQueue;
  /** It is zero, and lasts until the bus is closed. */
  allocate(length: number): DmaArea;
  /** The guest-physical address of each page that the bytes touch. */
  pagesOf(bytes: NodeJS.TypedArray): number[];
  /** Blocks the thread until there may have been an interrupt, which the listener does not hear. False if the device has gone. */
  block(): boolean;
  /** While true, the bus keeps the process alive. */
  hold(waiting: boolean): void;
  close(): void;
}

import { STATUS_NAMES, Status } from '../../../model/codes.js';
import { VerbsError } from '../../../model/errors.js';
import { Frame, type PacketQueue } from '../../../model/packet-frame.js';
import { Arena } from '../../../os/memory.js';
import type { CreateDriver } from './backend.js';
import { type Backend, type Defer, flowsFor } from './backend.js';
import { type ReceiverOptions, type Settings, settle } from './options.js';

/** Buffers go back to the device once this many are free. */
const REFILL_BATCH = 32;

class ReceiveQueue {
  /** The buffer of the next packet. */
  head = 0;

  constructor(
    readonly queue: PacketQueue,
    readonly offset: number,
    /** How many buffers are not posted. */
    public free: number,
  ) {}

  refill(): void {
    if (this.free < REFILL_BATCH) return;
    this.queue.post(this.free);
    this.free = 0;
  }
}

/** Polls raw Ethernet packets, a frame of up to 256 at a time. It allocates nothing for them. */
export class Receiver implements Disposable {
  /** The mode that it runs in. */
  readonly mode: 'ibv' | 'dv';
  /** Where the packets lie. */
  readonly buffer: Uint8Array;
  private readonly frame = new Frame();
  private readonly receiveQueues: readonly ReceiveQueue[];
  private readonly size: number;
  private readonly bufferSize: number;
  private isClosed = false;
  private isExhausted = false;

  /** @internal */
  constructor(
    private readonly backend: Backend,
    { queues, size, bufferSize, mac }: Settings,
    private readonly undo: () => void,
  ) {
    const memory = new Arena(new SharedArrayBuffer(queues * size * bufferSize));
    const key = backend.register(memory);
    this.mode = backend.mode;
    this.buffer = memory.bytes;
    this.size = size;
    this.bufferSize = bufferSize;
    this.receiveQueues = Array.from({ length: queues }, (_, index) => {
      const offset = index * size * bufferSize;
      const buffers = { address: memory.address + offset, key, count: size, bytes: bufferSize };
      return new ReceiveQueue(backend.createQueue(buffers), offset, size);
    });
    for (const receives of this.receiveQueues) receives.refill();
    backend.listen(flowsFor(mac));
  }

  /** Whether a poll has found that the last packet of `replay` was taken. */
  get ended(): boolean {
    return this.isExhausted;
  }

  /** Takes back the last frame's buffers, and returns the next frame, which is empty if no queue has packets. */
  poll(): Frame {
    if (this.isClosed) throw new VerbsError('EBADF', 'the receiver is closed');
    this.receiveQueues[this.frame.queue].refill();
    if (this.readAny()) return this.frame;
    this.backend.advance();
    // Asked first, since reading one queue can bring the last packets to another.
    const { hasEnded } = this.backend;
    if (!this.readAny()) this.isExhausted = hasEnded;
    return this.frame;
  }

  /** Closing twice does nothing. */
  close(): void {
    this.isClosed = true;
    this.undo();
  }

  /** As `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** The queues take turns. */
  private readAny(): boolean {
    const { frame, receiveQueues } = this;
    for (let left = receiveQueues.length; left > 0; left--) {
      frame.queue = (frame.queue + 1) & (receiveQueues.length - 1);
      const receives = receiveQueues[frame.queue];
      if (receives.queue.failure !== Status.Success) throw this.failureOf(receives);
      receives.queue.read(frame);
      if (frame.count > 0) return this.locate(receives);
      if (receives.queue.failure !== Status.Success) throw this.failureOf(receives);
    }
    return false;
  }

  private locate(receives: ReceiveQueue): true {
    const { size, bufferSize } = this;
    const { count, offsets } = this.frame;
    const { head, offset } = receives;
    for (let index = 0; index < count; index++) offsets[index] = offset + ((head + index) & (size - 1)) * bufferSize;
    receives.head = (head + count) & (size - 1);
    receives.free += count;
    return true;
  }

  private failureOf({ queue: { failure } }: ReceiveQueue): VerbsError {
    const why = failure === Status.LocalLength ? `: a packet is longer than bufferSize, ${this.bufferSize}` : '';
    return new VerbsError('EIO', `queue ${this.frame.queue} has stopped with ${STATUS_NAMES[failure]}${why}`);
  }
}

export type { ReceiverOptions };

/** @internal */
export async function openReceiver(
  options: ReceiverOptions,
  loadDriver: () => Promise<CreateDriver>,
): Promise<Receiver> {
  const settings = settle(options);
  const steps: (() => void)[] = [];
  const defer: Defer = (step) => steps.push(step);
  const undo = (): void => {
    while (steps.length > 0) steps.pop()?.();
  };
  try {
    const backend =
      settings.provider === 'soft'
        ? (await import('./soft.js')).openBackend(settings, defer, await loadDriver())
        : (await import('./system.js')).openBackend(settings, defer);
    return new Receiver(backend, settings, undo);
  } catch (error) {
    undo();
    throw error;
  }
}

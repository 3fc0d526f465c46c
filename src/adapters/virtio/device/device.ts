import { EVENT_TYPES, type EventType } from '../../../model/codes.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import { CONTROL_QUEUE, QUEUE_COUNT } from '../layout.js';
import { ControlQueue } from './control-queue.js';
import { type DeviceResources, Guest } from './guest.js';
import { GuestMemory } from './guest-memory.js';
import { type Rings, Virtqueue } from './virtqueue.js';

/** After this long, the NIC's other users get their turn before the next command. */
const TURN_MS = 2;

export interface DeviceHost extends DeviceResources {
  runEngine(): void;
  /** The guest has broken a rule of the rings. Its objects are gone, and the device needs a reset. */
  onFailure(why: string): void;
}

/** One guest's virtio-rdma device, whatever the transport. It touches the guest only while its control queue runs. */
export class VirtioDevice {
  readonly memory = new GuestMemory();
  readonly queues = Array.from(
    { length: QUEUE_COUNT },
    (_, index) => new Virtqueue(this.memory, (why) => this.fail(`virtqueue ${index}: ${why}`)),
  );
  private control = new ControlQueue(this.queues[CONTROL_QUEUE]);
  private guest: Guest;
  private nextTurn: NodeJS.Immediate | undefined = undefined;
  private readonly stopWatching: () => void;

  constructor(private readonly host: DeviceHost) {
    this.guest = new Guest(host, this.memory, this.queues, this.control);
    this.stopWatching = host.run.watch((type) => this.raise(type));
  }

  get queuePairs(): QueuePair[] {
    return [...this.guest.qps.objects.values()].map(({ qp }) => qp);
  }

  /**
   * A front end stops the queues both to pause a guest and to reset its device, and says which only now: after a
   * pause, the control queue goes on where it was.
   */
  start(index: number, rings: Rings, base: number): void {
    const queue = this.queues[index];
    if (index === CONTROL_QUEUE && !queue.isResumedBy(rings, base)) this.reset();
    queue.start(rings, base);
    if (index === CONTROL_QUEUE) {
      this.memory.isOpen = true;
      this.control.deliverEvents();
      for (const other of this.queues) if (other.rings && other !== queue) this.resume(other);
    } else {
      this.resume(queue);
    }
    this.kick(index);
  }

  /** Returns the index of the first buffer that was not taken. */
  stop(index: number): number {
    if (index === CONTROL_QUEUE) this.memory.isOpen = false;
    this.queues[index].rings = undefined;
    return this.queues[index].nextAvailable;
  }

  kick(index: number): void {
    this.queues[index].suppressKicks();
    if (index === CONTROL_QUEUE) this.serveCommands();
    else this.queues[index].onKick?.();
    this.host.runEngine();
  }

  reset(): void {
    this.destroyObjects();
    for (const queue of this.queues) queue.reset();
    this.control = new ControlQueue(this.queues[CONTROL_QUEUE]);
    this.guest = new Guest(this.host, this.memory, this.queues, this.control);
  }

  close(): void {
    for (const index of this.queues.keys()) this.stop(index);
    clearImmediate(this.nextTurn);
    this.stopWatching();
    this.reset();
    this.memory.replace([]);
  }

  private resume(queue: Virtqueue): void {
    queue.publish();
    queue.onKick?.();
  }

  private serveCommands(): void {
    if (this.nextTurn) return;
    // Kicks of different queues keep no order, but a driver counts on a command following what it posted before.
    for (const { buffers } of this.guest.cqs.objects.values()) buffers.publish();
    for (const { qp, sends } of this.guest.qps.objects.values()) if (sends.queue.unread > 0) qp.wake();
    this.host.runEngine();
    const end = performance.now() + TURN_MS;
    while (this.control.serveOne(this.guest)) {
      if (performance.now() < end) continue;
      this.nextTurn = setImmediate(() => {
        this.nextTurn = undefined;
        this.kick(CONTROL_QUEUE);
      });
      return;
    }
  }

  private raise(type: EventType): void {
    this.control.raise(this, EVENT_TYPES.indexOf(type), 0);
  }

  /** The engine may be in the middle of using the objects, so they go once it has returned. */
  private fail(why: string): void {
    const { control } = this;
    if (control.failure !== undefined) return;
    control.failure = why;
    queueMicrotask(() => {
      if (control !== this.control) return;
      this.destroyObjects();
      this.raise('device_fatal');
      this.host.onFailure(why);
    });
  }

  private destroyObjects(): void {
    this.guest.destroyAll();
    for (const queue of this.queues) queue.onKick = undefined;
    this.host.runEngine();
  }
}

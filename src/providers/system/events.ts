/** Brings a device's two kinds of event from their descriptors to the event loop, and acknowledges each at once. */
import { constants } from 'node:os';
import { EVENT_TYPES, type EventListener } from '../../model/codes.js';
import { Watcher } from '../../os/watch.js';
import { ASYNC_EVENT, COMPLETION_CHANNEL, CONTEXT } from './abi.js';
import type { Context } from './context.js';
import { clearErrno, created, lastErrno, type Pointer, structAt } from './foreign.js';

/** The events whose element is a port, or nothing. */
const OF_THE_DEVICE = /^(device|port|lid|pkey|sm|client|gid)_/;

export class DeviceEvents {
  /** The `ibv_comp_channel` that all completion queues share. */
  readonly channel: Pointer;
  /** By the address of the `ibv_cq`. */
  readonly notices = new Map<Pointer, () => void>();
  /** By the address of the `ibv_cq`, `ibv_qp` or `ibv_srq`. */
  readonly listeners = new Map<Pointer, EventListener>();
  private readonly watchers: Watcher[];
  private readonly event = ASYNC_EVENT.encode({});
  private readonly cq = new BigUint64Array(1);
  private readonly cqContext = new BigUint64Array(1);
  private hasFailed = false;

  constructor(
    private readonly context: Context,
    private readonly onDeviceEvent: EventListener,
  ) {
    this.channel = created('ibv_create_comp_channel', context.verbs.ibv_create_comp_channel(context.pointer));
    // Watching a descriptor also keeps reads of it from blocking.
    this.watchers = [
      new Watcher(structAt(COMPLETION_CHANNEL, this.channel).fd, () => this.takeNotice()),
      new Watcher(structAt(CONTEXT, context.pointer).async_fd, () => this.takeEvents()),
    ];
    this.hold(false);
  }

  hold(waiting: boolean): void {
    for (const watcher of this.watchers) watcher.hold(waiting);
  }

  close(): void {
    this.stop();
    // This fails only if the device has gone, and with it the means to destroy the channel's queues.
    this.context.verbs.ibv_destroy_comp_channel(this.channel);
  }

  /** One for each turn of the loop: there is rarely a second, and looking for it costs a system call. */
  private takeNotice(): void {
    const { verbs } = this.context;
    clearErrno();
    if (verbs.ibv_get_cq_event(this.channel, this.cq, this.cqContext) === 0) {
      verbs.ibv_ack_cq_events(this.cq[0], 1);
      this.notices.get(this.cq[0])?.();
    } else {
      this.checkEmpty();
    }
  }

  private takeEvents(): void {
    const { verbs, pointer } = this.context;
    for (clearErrno(); verbs.ibv_get_async_event(pointer, this.event) === 0; clearErrno()) {
      const { element, event_type } = ASYNC_EVENT.read(this.event);
      const type = EVENT_TYPES[event_type];
      verbs.ibv_ack_async_event(this.event);
      if (type === 'device_fatal') this.fail();
      else if (type !== undefined)
        (OF_THE_DEVICE.test(type) ? this.onDeviceEvent : this.listeners.get(element))?.(type);
    }
    this.checkEmpty();
  }

  /** The descriptor of a device that has gone stays readable for ever. */
  private checkEmpty(): void {
    const errno = lastErrno();
    if (errno === constants.errno.EAGAIN || errno === constants.errno.EINTR) return;
    this.stop();
    this.fail();
  }

  private fail(): void {
    if (!this.hasFailed) this.onDeviceEvent('device_fatal');
    this.hasFailed = true;
    // Whoever sleeps on a completion queue must look again, and find its flushed requests or its error.
    for (const notice of this.notices.values()) notice();
  }

  private stop(): void {
    for (const watcher of this.watchers) watcher.stop();
  }
}

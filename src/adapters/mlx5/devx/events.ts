/** An object that DEVX has made tells its events to the channels that have subscribed, and to no other descriptor. */
import { checkDescriptorsLeft } from '../../../host/daemon-limits.js';
import { EventFile, EventSource } from '../../../host/uverbs/events.js';
import type { Ioctl, Method } from '../../../host/uverbs/ioctl.js';
import { PORT_NUMBER } from '../../../model/attributes.js';
import type { EventListener, EventType } from '../../../model/codes.js';
import { checkRange, invalid, VerbsError } from '../../../model/errors.js';
import { hex } from '../../../model/text.js';
import { isEventFd, LentEventFd } from '../../../os/event-fd.js';
import type { OutgoingPipe } from '../../../os/pipe.js';
import type { Mlx5Context } from '../uverbs/context.js';
import { EVENT } from './abi.js';
import { encode, type Values } from './mailbox.js';

export const enum EventCode {
  Completion = 0x00,
  CqError = 0x04,
  PortChange = 0x09,
  DctDrained = 0x1c,
}

const CQ_OVERRUN = 1;

const EVENTS: Partial<Record<EventType, Values<typeof EVENT>>> = {
  comm_est: { type: 0x02 },
  sq_drained: { type: 0x03 },
  cq_err: { type: EventCode.CqError, cq_syndrome: CQ_OVERRUN },
  qp_fatal: { type: 0x05 },
  port_err: { type: EventCode.PortChange, sub_type: 1, port: PORT_NUMBER },
  port_active: { type: EventCode.PortChange, sub_type: 4, port: PORT_NUMBER },
  gid_change: { type: EventCode.PortChange, sub_type: 8, port: PORT_NUMBER },
  qp_req_err: { type: 0x10 },
  qp_access_err: { type: 0x11 },
  srq_err: { type: 0x12 },
  qp_last_wqe_reached: { type: 0x13 },
  srq_limit_reached: { type: 0x14 },
};

/** Linux takes so many types in one call, and numbers none higher. */
const [MAX_TYPES, LAST_TYPE] = [16, 0xff];
const MAX_SUBSCRIPTIONS = 256;

/** A pipe of which each `read` gives one record, which begins with a word of the program's choice. */
export class RecordFile extends EventFile {
  private readonly source = new EventSource(0n);

  constructor(pipe: OutgoingPipe) {
    super(pipe, 0);
    pipe.keepRecordsApart();
  }

  send(word: Buffer, data?: Buffer): void {
    this.post(this.source, data ? Buffer.concat([word, data]) : word);
  }
}

class EventChannel extends RecordFile {
  /** Of its subscriptions that signal an eventfd in its place. */
  readonly signals = new Set<LentEventFd>();

  constructor(
    pipe: OutgoingPipe,
    readonly omitsData: boolean,
  ) {
    super(pipe);
  }

  release(signal: LentEventFd): void {
    if (this.signals.delete(signal)) signal.close();
  }

  override close(): undefined {
    super.close();
    for (const signal of this.signals) this.release(signal);
  }
}

interface Subscription {
  readonly type: number;
  readonly channel: EventChannel;
  readonly cookie: Buffer;
  readonly signal?: LentEventFd;
}

/** To the events of one object, or of the device. */
export class Subscriptions {
  /** The object's, which is known only once it has been made. */
  number = 0;
  private list: Subscription[] = [];

  readonly listener: EventListener = (type) => {
    const event = EVENTS[type];
    if (event) this.raise(event);
  };

  /** `make` is called only if there is room. */
  add(count: number, make: (index: number) => Subscription): void {
    this.list = this.list.filter(({ channel }) => !channel.isClosed);
    if (this.list.length + count > MAX_SUBSCRIPTIONS)
      throw new VerbsError('ENOMEM', `an object has at most ${MAX_SUBSCRIPTIONS} subscriptions`);
    this.list.push(...Array.from({ length: count }, (_, index) => make(index)));
  }

  close(): void {
    for (const { channel, signal } of this.list.splice(0)) if (signal) channel.release(signal);
  }

  raise(event: Values<typeof EVENT>): void {
    const field = event.type === EventCode.CqError ? 'failed_cqn' : 'number';
    for (const { type, channel, cookie, signal } of this.list) {
      if (type !== event.type || channel.isClosed) continue;
      if (signal) signal.signal();
      else channel.send(cookie, channel.omitsData ? undefined : encode(EVENT, { ...event, [field]: this.number }));
    }
  }
}

const OMIT_DATA = 1;
const [CHANNEL, FLAGS] = [0x1000, 0x1001];
const [OBJECT, TYPES, EVENTFD, COOKIE] = [0x1001, 0x1002, 0x1003, 0x1004];

function openChannel(_context: Mlx5Context, ioctl: Ioctl): void {
  const omitsData = checkRange('the flags', ioctl.number(FLAGS), 0, OMIT_DATA) === OMIT_DATA;
  ioctl.call.install(ioctl.descriptorAddress(CHANNEL), (pipe) => new EventChannel(pipe, omitsData));
}

function borrowEventFd(channel: EventChannel, ioctl: Ioctl, count: number): LentEventFd {
  if (count > 1 || ioctl.has(COOKIE)) throw invalid('an eventfd takes one kind of event, and no cookie');
  const fd = ioctl.call.borrow(ioctl.number(EVENTFD));
  if (!isEventFd(fd, false)) throw invalid(`descriptor ${ioctl.number(EVENTFD)} is no eventfd`);
  checkDescriptorsLeft();
  const signal = new LentEventFd(fd);
  channel.signals.add(signal);
  return signal;
}

function subscribe({ devx }: Mlx5Context, ioctl: Ioctl): void {
  const channel = ioctl.call.fileOf(ioctl.number(CHANNEL), EventChannel);
  const { events } = ioctl.has(OBJECT) ? devx.objects.get(ioctl.number(OBJECT)) : devx;
  if (!events) throw invalid('that object has no events');
  const list = ioctl.input(TYPES);
  const count = checkRange('the number of events', list.length / 2, 1, MAX_TYPES);
  const cookie = Buffer.concat([ioctl.input(COOKIE)], 8);
  events.add(count, (index) => {
    const type = checkRange('the number of an event', list.readUInt16LE(2 * index), 0, LAST_TYPE);
    if ((type === EventCode.PortChange) !== (events === devx.events))
      throw invalid(`event ${hex(type)} is not one of ${events === devx.events ? 'the device' : 'an object'}`);
    return { type, channel, cookie, signal: ioctl.has(EVENTFD) ? borrowEventFd(channel, ioctl, count) : undefined };
  });
}

export const EVENT_METHODS: readonly Method<Mlx5Context>[] = [
  { object: 0x1005, method: 0x1000, attributes: [CHANNEL, FLAGS], run: openChannel },
  { object: 0x1000, method: 0x1003, attributes: [CHANNEL, OBJECT, TYPES, EVENTFD, COOKIE], run: subscribe },
];

import { Fifo } from '../../../model/collections.js';
import { type ErrorCode, VerbsError } from '../../../model/errors.js';
import { nameOfErrno } from '../../../os/errno.js';
import { addressOf } from '../../../os/memory.js';
import type { GivensOf, Struct, ValuesOf } from '../../../os/struct.js';
import { COMMANDS } from '../abi.js';
import { decodeText } from '../fields.js';
import {
  CONTROL_QUEUE,
  type CommandName,
  ControlStatus,
  DescriptorFlag,
  PAGE,
  type RequestOf,
  type ResponseOf,
} from '../layout.js';
import { ANSWER_MS, type Bus, type DmaArea } from './bus.js';
import type { DriverQueue } from './virtqueue.js';

/** So many GET_EVENT commands are always posted. Each has two descriptors, and the one other command has the rest. */
const EVENT_REQUESTS = 16;
const COMMAND_HEAD = 2 * EVENT_REQUESTS;
/** A command has a request and a response, and may have a list of pages. */
const LEAST_DESCRIPTORS = COMMAND_HEAD + 3;

/** Where the buffers lie in their page. */
const enum At {
  EventCode = 0,
  Events = 16,
  Request = 1024,
  Response = 2048,
}

const EVENT = COMMANDS.GET_EVENT.response;
const eventAt = (head: number): number => At.Events + 8 * head;

export interface ControlListener {
  onEvent(type: number, handle: number): void;
  /** A command has ended. Interrupts were not delivered while it waited. */
  onInterrupt(): void;
  onGone(): void;
}

/** The control queue. A command blocks its caller, as the verbs do; events come in between. */
export class Control {
  isGone = false;
  private readonly queue: DriverQueue;
  private readonly area: DmaArea;
  private readonly page: Buffer;
  private readonly events = new Fifo<ValuesOf<typeof EVENT>>();
  private isAnswered = false;

  constructor(
    private readonly bus: Bus,
    private readonly listener: ControlListener,
  ) {
    const queue = bus.queue(CONTROL_QUEUE);
    if (queue.size < LEAST_DESCRIPTORS) {
      throw new VerbsError('ENODEV', `the device's queue-size is ${queue.size}; it needs ${LEAST_DESCRIPTORS} or more`);
    }
    const area = bus.allocate(PAGE);
    this.queue = queue;
    this.area = area;
    this.page = Buffer.from(area.buffer);
    this.page[At.EventCode] = COMMANDS.GET_EVENT.code;
    for (let head = 0; head < COMMAND_HEAD; head += 2) {
      queue.describe(head, area.physicalAddress(At.EventCode), 1, DescriptorFlag.Next);
      queue.describe(head + 1, area.physicalAddress(eventAt(head)), EVENT.size + 1, DescriptorFlag.Write);
      queue.offer(head);
    }
  }

  call<Name extends CommandName>(
    name: Name,
    request: GivensOf<RequestOf<Name>>,
    trailer?: BigUint64Array,
  ): ValuesOf<ResponseOf<Name>> {
    const answer = this.exchange(name, request as object, trailer);
    const refusal = answer ? undefined : this.explainRefusal(name);
    this.listener.onInterrupt();
    if (refusal) throw refusal;
    return COMMANDS[name].response.read(answer as Buffer) as ValuesOf<ResponseOf<Name>>;
  }

  /** Gives a command that destroys an object, and succeeds also if the device has gone. */
  release<Name extends CommandName>(name: Name, request: GivensOf<RequestOf<Name>>): void {
    try {
      this.call(name, request);
    } catch (error) {
      if ((error as VerbsError).code !== 'ENODEV') throw error;
    }
  }

  /** Hands on the events that have come. A listener may give a command, so none is called while one is under way. */
  collect(): void {
    this.processUsed();
    for (let event = this.events.shift(); event; event = this.events.shift())
      this.listener.onEvent(event.type, event.handle);
  }

  private processUsed(): void {
    const { queue, page } = this;
    while (!this.isGone && queue.lastUsed !== queue.usedIndex) {
      for (let head = queue.takeUsed(); head >= 0; head = queue.takeUsed()) {
        if (head === COMMAND_HEAD) {
          this.isAnswered = true;
        } else if (page[eventAt(head) + EVENT.size] === ControlStatus.Ok) {
          this.events.push(EVENT.read(page, eventAt(head)));
          queue.offer(head);
        }
      }
      queue.publish();
      queue.expectInterrupt();
    }
  }

  /** Undefined if the device refuses. */
  private exchange(name: CommandName, values: object, trailer?: BigUint64Array): Buffer | undefined {
    const { queue, area, page } = this;
    const { code, request, response }: { code: number; request: Struct; response: Struct } = COMMANDS[name];
    this.checkAlive();
    page[At.Request] = code;
    page.set(request.encode(values), At.Request + 1);
    let index = COMMAND_HEAD;
    queue.describe(index++, area.physicalAddress(At.Request), 1 + request.size, DescriptorFlag.Next);
    for (const { address, length } of trailer ? this.runsOf(trailer) : [])
      queue.describe(index++, address, length, DescriptorFlag.Next);
    queue.describe(index, area.physicalAddress(At.Response), response.size + 1, DescriptorFlag.Write);
    queue.offer(COMMAND_HEAD);
    queue.publish();
    this.awaitAnswer();
    const isOk = page[At.Response + response.size] === ControlStatus.Ok;
    return isOk ? Buffer.from(page.subarray(At.Response, At.Response + response.size)) : undefined;
  }

  private awaitAnswer(): void {
    const giveUpAt = performance.now() + ANSWER_MS;
    this.isAnswered = false;
    for (this.processUsed(); !this.isAnswered; this.processUsed()) {
      // The answer is checked after each wait, since it is this process that may have been stopped meanwhile.
      if (performance.now() > giveUpAt || !this.bus.block()) this.listener.onGone();
      this.checkAlive();
    }
  }

  private checkAlive(): void {
    if (this.isGone) throw new VerbsError('ENODEV', 'the virtio device has gone, or does not answer');
  }

  private explainRefusal(name: CommandName): VerbsError {
    const answer = this.exchange('QUERY_ERROR', {});
    if (!answer) return new VerbsError('EINVAL', `the device refuses ${name}`);
    const { errno, text } = COMMANDS.QUERY_ERROR.response.read(answer);
    return new VerbsError((nameOfErrno(errno) ?? 'EIO') as ErrorCode, decodeText(text));
  }

  /** The physically contiguous pieces of a buffer. */
  private runsOf(list: BigUint64Array): { address: number; length: number }[] {
    const runs: { address: number; length: number }[] = [];
    let skip = addressOf(list) % PAGE;
    let left = list.byteLength;
    for (const page of this.bus.pagesOf(list)) {
      const length = Math.min(left, PAGE - skip);
      const last = runs.at(-1);
      if (last && last.address + last.length === page) last.length += length;
      else runs.push({ address: page + skip, length });
      left -= length;
      skip = 0;
    }
    if (COMMAND_HEAD + runs.length + 2 <= this.queue.size) return runs;
    throw new VerbsError(
      'ENOMEM',
      `a list of ${list.length} pages does not fit the control queue; register the memory in parts`,
    );
  }
}

/**
 * The readable bytes of a command are its code and its request. The response begins its writable bytes, and the
 * status is the last of them. GET_EVENT is answered when there is an event, so buffers come back in any order.
 */

import { Fifo } from '../../../model/collections.js';
import { invalid, VerbsError } from '../../../model/errors.js';
import type { Verb } from '../../../nic/faults/verbs.js';
import { addressOf } from '../../../os/memory.js';
import type { Struct } from '../../../os/struct.js';
import { COMMANDS } from '../abi.js';
import { type CommandName, ControlStatus, PAGE } from '../layout.js';
import { Chain } from './chain.js';
import { DEVICE_COMMANDS } from './device-commands.js';
import type { EventSink, Guest, Handlers, Trailer } from './guest.js';
import { MEMORY_COMMANDS } from './memory-commands.js';
import { QP_COMMANDS } from './qp-commands.js';
import { QUEUE_COMMANDS } from './queue-commands.js';
import type { Virtqueue } from './virtqueue.js';

const HANDLERS: Handlers = { ...DEVICE_COMMANDS, ...MEMORY_COMMANDS, ...QUEUE_COMMANDS, ...QP_COMMANDS };
const NAMES = new Map(Object.entries(COMMANDS).map(([name, { code }]) => [code, name as CommandName]));

/** Of the commands whose handlers do not ask the fault rules themselves. */
const VERB_OF_COMMAND: Partial<Record<CommandName, Verb>> = {
  CREATE_UC: 'open_device',
  QUERY_DEVICE: 'query_device',
  QUERY_PORT: 'query_port',
  QUERY_GID: 'query_gid',
  QUERY_QP: 'query_qp',
  QUERY_SRQ: 'query_srq',
  MODIFY_SRQ: 'modify_srq',
  RESIZE_CQ: 'resize_cq',
  DESTROY_PD: 'dealloc_pd',
  DEREG_MR: 'dereg_mr',
  DEALLOC_MW: 'dealloc_mw',
  DESTROY_CQ: 'destroy_cq',
  DESTROY_SRQ: 'destroy_srq',
  DESTROY_QP: 'destroy_qp',
  DESTROY_AH: 'destroy_ah',
  DETACH_MCAST: 'detach_mcast',
};

type AnyHandler = (guest: Guest, request: unknown, trailer: Trailer) => object;

/** A command may raise an event, so each has a chain of its own. */
const command = new Chain();
const eventRequest = new Chain();

function read(offset: number, length: number): Buffer | undefined {
  const data = Buffer.alloc(length);
  return command.readable.read(offset, addressOf(data), length) ? data : undefined;
}

interface PendingEvent {
  readonly source: object;
  readonly type: number;
  readonly handle: number;
}

export class ControlQueue implements EventSink {
  /** Why the device needs a reset. */
  failure: string | undefined = undefined;
  /** The heads of the GET_EVENT commands that wait. */
  private readonly listening = new Fifo<number>();
  /** A repeated event replaces the pending one, so that events cannot pile up for a guest that reads none. */
  private readonly events = new Map<string, PendingEvent>();

  constructor(private readonly queue: Virtqueue) {}

  /** False if there was none. */
  serveOne(guest: Guest): boolean {
    if (!this.queue.take(command)) return false;
    if (command.writable.length === 0) return this.queue.break('a command has no room for its status');
    const code = read(0, 1)?.[0];
    const name = NAMES.get(code as number);
    try {
      if (!name)
        throw new VerbsError('EOPNOTSUPP', code === undefined ? 'the command is empty' : `there is no command ${code}`);
      this.execute(guest, name);
    } catch (error) {
      guest.lastRefusal = error instanceof VerbsError ? error : new VerbsError('EIO', String(error));
      guest.run.explain(`virtio ${name ?? 'command'} refused: ${guest.lastRefusal.message}`);
      this.answer(command, ControlStatus.Error);
    }
    return true;
  }

  raise(source: object, type: number, handle: number): void {
    const key = `${type} ${handle}`;
    this.events.delete(key);
    this.events.set(key, { source, type, handle });
    this.deliverEvents();
  }

  forget(source: object): void {
    for (const [key, event] of this.events) if (event.source === source) this.events.delete(key);
  }

  deliverEvents(): void {
    for (const [key, event] of this.events) {
      if (this.listening.size === 0 || !this.queue.isLive) return;
      if (!this.queue.load(eventRequest, this.listening.shift() as number)) return;
      this.events.delete(key);
      this.answer(eventRequest, ControlStatus.Ok, COMMANDS.GET_EVENT.response.encode(event));
    }
  }

  /** The buffers are checked first, so that no object is made whose handle cannot be returned. */
  private execute(guest: Guest, name: CommandName): void {
    const { request, response }: { request: Struct; response: Struct } = COMMANDS[name];
    const data = read(1, request.size);
    if (!data) throw invalid(`${name} needs ${request.size} bytes after its code, not ${command.readable.length - 1}`);
    if (command.writable.length <= response.size) {
      throw invalid(`${name} needs ${response.size + 1} writable bytes, not ${command.writable.length}`);
    }
    if (name === 'GET_EVENT') {
      this.listening.push(command.head);
      this.deliverEvents();
    } else if (this.failure !== undefined && name !== 'QUERY_ERROR') {
      throw new VerbsError('ENODEV', `the device needs a reset: ${this.failure}`);
    } else {
      const verb = VERB_OF_COMMAND[name];
      const fields = request.read(data) as { qpn?: number };
      if (verb) guest.run.attempt(verb, guest.qps.objects.get(fields.qpn ?? -1)?.qp);
      const trailer = { buffers: command.readable, offset: 1 + request.size };
      const result = (HANDLERS[name] as AnyHandler)(guest, fields, trailer);
      this.answer(command, ControlStatus.Ok, response.encode(result));
    }
  }

  /** The used length counts bytes that were all written, so the room between response and status is zeroed. */
  private answer(chain: Chain, status: ControlStatus, response?: Buffer): void {
    const { writable } = chain;
    const data = Buffer.alloc(Math.min(writable.length, PAGE));
    response?.copy(data);
    writable.write(0, addressOf(data), data.length);
    data[0] = status;
    writable.write(writable.length - 1, addressOf(data), 1);
    this.queue.put(chain, data.length);
    this.queue.publish();
  }
}

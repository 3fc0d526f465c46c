/** When a rendezvous request matches, the device reads the data itself, and then tells the sender that it has finished. */
import { Opcode, SendFlag, Status } from '../../../model/codes.js';
import { Fifo } from '../../../model/collections.js';
import type { Gid } from '../../../model/gid.js';
import { UNMARKED } from '../../../model/marking.js';
import type { SendWork } from '../../../model/work.js';
import { DcInitiator } from '../../../nic/queues/dc.js';
import type { QueuePair } from '../../../nic/queues/queue-pair.js';
import type { SendSource } from '../../../nic/seam.js';
import { Arena } from '../../../os/memory.js';
import type { NumberedWork } from '../../../transport/port.js';
import { NUMBER_MASK } from '../layout.js';
import { HeaderAt, HeaderOperation, RendezvousAt } from './layout.js';
import type { ListedBuffer } from './list.js';

export interface Rendezvous {
  readonly request: DataView;
  readonly buffer: ListedBuffer;
  readonly sender: Gid;
  /** The data has arrived, or else never will. */
  onEnd(status: Status): void;
}

interface Step {
  readonly rendezvous: Rendezvous;
  /** Of the second step, which sends it. */
  readonly notice?: Arena;
}

/** The send queue of a queue pair that belongs to the device. */
export class RendezvousSends implements SendSource {
  readonly isInternal = true;
  private readonly waiting = new Fifo<Step>();
  private readonly started = new Fifo<Step>();

  get size(): number {
    return this.waiting.size + this.started.size;
  }

  add(rendezvous: Rendezvous): void {
    this.waiting.push({ rendezvous });
  }

  fetch(into: SendWork): boolean {
    const step = this.waiting.shift();
    if (!step) return false;
    this.started.push(step);
    const { request, buffer, sender } = step.rendezvous;
    into.status = Status.Success;
    into.stream = 0;
    into.list.clear();
    into.destination = sender;
    into.remoteQpn = request.getInt32(RendezvousAt.Target) & NUMBER_MASK;
    into.accessKey.read(request, RendezvousAt.AccessKey, false);
    Object.assign(into.marking, UNMARKED);
    if (step.notice) {
      Object.assign(into, { opcode: Opcode.Send, flags: SendFlag.Inline, length: RendezvousAt.End });
      into.inlineAddress.setNumber(step.notice.address);
    } else {
      into.list.add(request.getUint32(RendezvousAt.Length), buffer.place.key).address.copy(buffer.place.address);
      Object.assign(into, { opcode: Opcode.Read, flags: 0, length: into.list.length });
      into.remote.address.read(request, RendezvousAt.Address, false);
      into.remote.key = request.getInt32(RendezvousAt.Key);
    }
    return true;
  }

  /** The oldest request has completed. */
  complete(status: Status): void {
    const { rendezvous, notice } = this.started.shift() as Step;
    if (notice) return;
    rendezvous.onEnd(status);
    if (status !== Status.Success) return;
    const finished = new Arena(RendezvousAt.End);
    finished.bytes.set(new Uint8Array(rendezvous.request.buffer, 0, RendezvousAt.End));
    finished.bytes[HeaderAt.Operation] = HeaderOperation.Finished;
    this.waiting.push({ rendezvous, notice: finished });
  }

  retire(): void {}

  publish(): void {}

  clear(): void {
    while (this.waiting.size > 0) this.waiting.shift();
    while (this.started.size > 0) this.started.shift();
  }
}

/** Its requests have no completions of their own. */
export function withRendezvous(Base: typeof QueuePair): typeof QueuePair {
  return class extends Base {
    override completeSend(work: NumberedWork, status: Status): void {
      if (status !== Status.Success) this.noteFailedSend(work, status);
      // One sender's failure must not end the service for others.
      if (this instanceof DcInitiator) this.failedStreams.clear();
      (this.request.sends as RendezvousSends).complete(status);
      this.wake();
    }
  };
}

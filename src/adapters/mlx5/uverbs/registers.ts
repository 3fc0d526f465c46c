import type { Polled } from '../../../host/poll.js';
import { acceptsSends } from '../../../model/attributes.js';
import { CopyBatch } from '../../../os/copy.js';
import { Arena, addressOf, PAGE_BYTES, type SharedMemory, unmap } from '../../../os/memory.js';
import type { Mlx5Cq, Mlx5Qp } from '../device.js';
import { RecordAt, SEND_REGISTER_BYTES, UarAt } from '../layout.js';
import type { RingPlace } from '../ring-place.js';
import { FileAt } from './pages.js';

const BATCH = 256;

/** A register's second word, which no store leaves zero. */
const wordOf = (register: number): number => (register >> 2) + 1;
const SEND_REGISTERS = Array.from(
  { length: (UarAt.End - UarAt.Send) / SEND_REGISTER_BYTES },
  (_, index) => UarAt.Send + index * SEND_REGISTER_BYTES,
);

/** The queues that have one kind of record, which are read many at a time. */
class Recorded<Queue> {
  private readonly queues: Queue[] = [];
  private readonly indices = new Map<Queue, number>();
  private readonly records = new Arena(BATCH * RecordAt.End);
  private readonly copies = new CopyBatch(BATCH);

  /** `onRecord` gets no view if one of its batch could not be read. It returns whether it has found a send. */
  constructor(
    private readonly placeOf: (queue: Queue) => RingPlace,
    private readonly onRecord: (queue: Queue, view: DataView | undefined, at: number) => boolean,
  ) {}

  add(queue: Queue): void {
    this.indices.set(queue, this.queues.push(queue) - 1);
  }

  delete(queue: Queue): void {
    const index = this.indices.get(queue);
    if (index === undefined) return;
    const last = this.queues.pop() as Queue;
    this.indices.set(last, index);
    this.indices.delete(queue);
    if (last !== queue) this.queues[index] = last;
  }

  readAll(): boolean {
    const { queues, records, copies } = this;
    let hasFound = false;
    for (let first = 0; first < queues.length; first += BATCH) {
      const count = Math.min(BATCH, queues.length - first);
      for (let index = 0; index < count; index++) {
        const place = this.placeOf(queues[first + index]);
        copies.addRead(place.space, place.record, records.address + index * RecordAt.End, RecordAt.End);
      }
      const view = copies.run() ? records.view : undefined;
      for (let index = 0; index < count; index++) {
        if (this.onRecord(queues[first + index], view, index * RecordAt.End)) hasFound = true;
      }
    }
    return hasFound;
  }
}

function onSendRecord({ qp, sends }: Mlx5Qp, view: DataView | undefined, at: number): boolean {
  if (!acceptsSends(qp.attributes.state)) return false;
  const hasPosted = view ? sends.ring.advanceTo(view.getInt32(at + RecordAt.Sends)) : sends.ring.refresh();
  if (hasPosted) qp.wake();
  return hasPosted;
}

function onArmRecord({ ring }: Mlx5Cq, view: DataView | undefined, at: number): boolean {
  if (view) ring.onArmWord(view.getInt32(at + RecordAt.Arm));
  else ring.publish();
  return false;
}

/** A context's page of registers. Its queues overwrite each other there, so a store only says that some record changed. */
export class Registers implements Polled {
  readonly senders = new Recorded<Mlx5Qp>((qp) => qp.sends.ring.place, onSendRecord);
  readonly notifiers = new Recorded<Mlx5Cq>((cq) => cq.ring.place, onArmRecord);
  readonly registers: readonly number[];
  private readonly mapping: ArrayBuffer;
  private readonly words: Int32Array;

  constructor(file: SharedMemory) {
    this.mapping = file.map(FileAt.Registers, PAGE_BYTES);
    this.words = new Int32Array(this.mapping);
    this.registers = [UarAt.Arm, ...SEND_REGISTERS].map((at) => addressOf(this.words) + 4 * wordOf(at));
  }

  look(): boolean {
    if (this.take(UarAt.Arm)) this.notifiers.readAll();
    let wasRung = false;
    for (let at = UarAt.Send; at < UarAt.End; at += SEND_REGISTER_BYTES) if (this.take(at)) wasRung = true;
    return wasRung && this.senders.readAll();
  }

  close(): void {
    unmap(this.mapping);
  }

  private take(at: number): boolean {
    const word = wordOf(at);
    return this.words[word] !== 0 && Atomics.exchange(this.words, word, 0) !== 0;
  }
}

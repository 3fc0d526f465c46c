/** How the device reads a queue pair's work queues. */
import type { QpAttributes } from '../../model/attributes.js';
import { Opcode, Status } from '../../model/codes.js';
import { Fifo } from '../../model/collections.js';
import type { RingDump } from '../../model/ring-dump.js';
import { type ReceiveWork, ScatterList, type SendWork } from '../../model/work.js';
import type { ReceiveSource, SendSource } from '../../nic/seam.js';
import { type Psn, packetCount, psnAdd, psnDistance } from '../../wire/psn.js';
import { dumpWork } from './dump.js';
import { Numbering, readPsnAt, readReceive, readSend } from './entries.js';
import { DoorbellWord, type Queue, UNIT_BYTES } from './layout.js';

const given = new Numbering();
const skipped = new ScatterList();

/** Reads a work queue. The driver frees entries itself when it polls, so the queue has no consumer index. */
export class QueueReader {
  /** The position of the next entry. */
  position = 0;
  /** Where the oldest request begins that is not done with. */
  retired = 0;
  onProgress: (() => void) | undefined = undefined;
  /** Where each request ends that was read and is not retired. */
  protected ends = new Fifo<number>();
  /** The copy of the queue is up to date as far as this. */
  private loaded = 0;

  constructor(
    readonly queue: Queue,
    /** The doorbell words, which say how far the driver has posted. */
    public doorbells: Int32Array,
    readonly word: DoorbellWord,
  ) {}

  get producer(): number {
    return Atomics.load(this.doorbells, this.word) & -UNIT_BYTES;
  }

  /** How many bytes can be read at `position`. Negative if the doorbell makes no sense, or the queue is out of reach. */
  available(): number {
    if (this.loaded !== this.position) return (this.loaded - this.position) | 0;
    this.loaded = this.producer;
    const posted = (this.loaded - this.position) | 0;
    if (posted === 0) return 0;
    return posted > 0 && posted <= this.queue.size && this.queue.load(this.position, posted) ? posted : -1;
  }

  /** A size of 0 is that of a malformed entry. Nobody can tell where that ends, so all that is posted is skipped. */
  advance(bytes: number): void {
    this.position = bytes > 0 ? (this.position + bytes) | 0 : this.loaded;
  }

  retire(): void {
    this.retired = this.ends.shift() ?? this.position;
  }

  publish(): void {
    this.onProgress?.();
  }

  dump(): RingDump {
    return dumpWork(this.queue, this.word === DoorbellWord.Sends, this.producer, this.position);
  }

  clear(): void {
    Atomics.store(this.doorbells, this.word, 0);
    this.position = this.loaded = this.retired = 0;
    this.ends = new Fifo();
    this.onProgress?.();
  }
}

/** A receive's cookie is its position. */
export class ReceiveReader extends QueueReader implements ReceiveSource {
  /** Entries differ in size, so this counts their units. */
  get unread(): number {
    return ((this.producer - this.position) >>> 0) / UNIT_BYTES;
  }

  take(into: ReceiveWork): boolean {
    const posted = this.available();
    if (posted === 0) return false;
    const bytes = readReceive(this.queue, this.position, posted, into.list);
    into.id.set(0, this.position);
    into.status = bytes > 0 ? Status.Success : Status.LocalQpOperation;
    this.advance(bytes);
    this.ends.push(this.position);
    return true;
  }
}

/** A request's cookie is its SSN and its first PSN. The driver's numbers must be those that the NIC will use. */
export class SendReader extends QueueReader implements SendSource {
  /** The queue pair's, once that exists. */
  attributes: Pick<QpAttributes, 'sendPsn' | 'mtu'> = { sendPsn: 0, mtu: 256 };
  private psnsUsed = 0;
  private ssn = 1;

  constructor(
    queue: Queue,
    doorbells: Int32Array,
    word: DoorbellWord,
    /** An RC requester's receive queue, which has the scatter lists of reads. */
    readonly reads: QueueReader | undefined,
  ) {
    super(queue, doorbells, word);
  }

  fetch(into: SendWork): boolean {
    const posted = this.available();
    if (posted === 0) return false;
    const { sendPsn, mtu } = this.attributes;
    const psn = psnAdd(sendPsn, this.psnsUsed);
    const bytes = readSend(this.queue, this.position, posted, into, given);
    const isSound =
      bytes > 0 &&
      given.psn === psn &&
      given.ssn === this.ssn &&
      given.mtu === mtu &&
      (into.opcode !== Opcode.Read || this.takeReadList(psn, into.list)) &&
      into.length === into.list.length;
    if (!isSound) markMalformed(into);
    else into.status = Status.Success;
    into.id.set(this.ssn, psn);
    this.advance(bytes);
    this.ends.push(this.position);
    this.psnsUsed = psnAdd(this.psnsUsed, packetCount(into.length, mtu));
    this.ssn = psnAdd(this.ssn, 1);
    return true;
  }

  override clear(): void {
    super.clear();
    this.reads?.clear();
    this.psnsUsed = 0;
    this.ssn = 1;
  }

  /** The stock driver leaves a read's list behind when the read itself finds no room, so the last that fits counts. */
  private takeReadList(psn: Psn, into: ScatterList): boolean {
    const { reads } = this;
    if (reads === undefined) return false;
    let isFound = false;
    for (let posted = reads.available(); posted !== 0; posted = reads.available()) {
      const behind = psnDistance(readPsnAt(reads.queue, reads.position), psn);
      if (posted > 0 && behind < 0) break;
      const bytes = readReceive(reads.queue, reads.position, posted, behind === 0 ? into : skipped);
      reads.advance(bytes);
      if (bytes === 0) return false;
      isFound = behind === 0;
    }
    return isFound;
  }
}

function markMalformed(work: SendWork): void {
  work.status = Status.LocalQpOperation;
  work.opcode = Opcode.Send;
  work.flags = 0;
  work.length = 0;
  work.list.clear();
}

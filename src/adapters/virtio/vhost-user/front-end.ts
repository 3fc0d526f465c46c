/** A vhost-user front end with no virtual machine: this process is the guest. */
import { closeSync, openSync } from 'node:fs';
import { VerbsError } from '../../../model/errors.js';
import { awaitReadable, EventFd } from '../../../os/event-fd.js';
import { addressOf, PAGE_BYTES, SharedMemory, unmap } from '../../../os/memory.js';
import type { StreamSocket } from '../../../os/stream-socket.js';
import { alignUp } from '../../../os/struct.js';
import { Watcher } from '../../../os/watch.js';
import { ANSWER_MS, type Bus, type BusListener, DmaArea } from '../driver/bus.js';
import { DriverQueue } from '../driver/virtqueue.js';
import { MAX_QUEUE_SIZE, mapParts, PAGE, QUEUE_COUNT, VirtioFeature } from '../layout.js';
import {
  Code,
  encodeMessage,
  HAS_PROTOCOL_FEATURES,
  HeaderFlag,
  MEMORY_REGION,
  MEMORY_TABLE,
  MessageReader,
  ProtocolFeature,
  RING_ADDRESSES,
  RING_STATE,
  WORD,
} from './protocol.js';

/**
 * A caller registers memory that it already has, which cannot be shared by mapping. So the guest's addresses below
 * this are those of the process, reached through /proc/self/mem, and the rings lie in a shared file above.
 */
const SHARED_START = 2 ** 48;
/** Room for the largest entries on every queue. Only the pages that are used exist. */
const SHARED_BYTES = 2 ** 29;

const FEATURES = VirtioFeature.Version1 | VirtioFeature.EventIndex | HAS_PROTOCOL_FEATURES;
const PROTOCOL_FEATURES = ProtocolFeature.ManyQueues | ProtocolFeature.ReplyAck;
const NOTHING = Buffer.alloc(0);

const pagesAt = (address: number, length: number): number[] => {
  const first = address - (address % PAGE);
  return Array.from({ length: Math.ceil((address + length - first) / PAGE) }, (_, index) => first + index * PAGE);
};

export class FrontEnd implements Bus {
  readonly queueSize = MAX_QUEUE_SIZE;
  listener: BusListener | undefined = undefined;
  private readonly reader: MessageReader;
  private readonly file = SharedMemory.create('verbwire-virtio', SHARED_BYTES);
  private readonly mappings: ArrayBuffer[] = [];
  private sharedUsed = 0;
  private readonly queues = new Map<number, DriverQueue>();
  /** All queues share one call descriptor. */
  private readonly call = new EventFd();
  private readonly kicks: EventFd[] = [];
  private readonly watchers: Watcher[];

  constructor(
    private readonly socket: StreamSocket,
    private readonly onClosed: () => void = () => {},
  ) {
    this.reader = new MessageReader(socket);
    this.watchers = [new Watcher(this.call.fd, () => this.onCall()), new Watcher(socket.fd, () => this.onHangUp())];
    this.hold(false);
    try {
      this.negotiate();
      this.shareMemory();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** A queue is set up when it is first needed. */
  queue(index: number): DriverQueue {
    const queue = this.queues.get(index) ?? this.addQueue(index);
    this.queues.set(index, queue);
    return queue;
  }

  allocate(length: number): DmaArea {
    const offset = this.sharedUsed;
    const mapping = this.file.map(offset, length);
    this.mappings.push(mapping);
    this.sharedUsed += alignUp(length, PAGE_BYTES);
    return new DmaArea(mapping, pagesAt(SHARED_START + offset, length));
  }

  pagesOf(bytes: NodeJS.TypedArray): number[] {
    return pagesAt(addressOf(bytes), bytes.byteLength);
  }

  block(): boolean {
    const [, hasHungUp] = awaitReadable([this.call.fd, this.socket.fd], 1);
    this.call.clear();
    return !hasHungUp;
  }

  hold(waiting: boolean): void {
    this.watchers[0].hold(waiting);
    this.watchers[1].hold(false);
  }

  close(): void {
    for (const watcher of this.watchers) watcher.stop();
    for (const closable of [this.socket, this.reader, this.call, ...this.kicks, this.file]) closable.close();
    for (const mapping of this.mappings) unmap(mapping);
    this.onClosed();
  }

  private onCall(): void {
    this.call.clear();
    this.listener?.onInterrupt();
  }

  /** The back end sends only replies, so a socket that is readable at any other time has been closed. */
  private onHangUp(): void {
    for (const watcher of this.watchers) watcher.stop();
    this.listener?.onGone();
  }

  private negotiate(): void {
    const ask = (code: Code): bigint => WORD.read(this.ask(code, 0, NOTHING)).value;
    const isFit =
      (ask(Code.GetFeatures) & FEATURES) === FEATURES &&
      (ask(Code.GetProtocolFeatures) & PROTOCOL_FEATURES) === PROTOCOL_FEATURES &&
      ask(Code.GetQueueNum) === BigInt(QUEUE_COUNT);
    if (!isFit) throw new VerbsError('ENODEV', 'the vhost-user back end is not a virtio-rdma device');
    this.send(Code.SetProtocolFeatures, 0, WORD.encode({ value: PROTOCOL_FEATURES }));
    this.send(Code.SetOwner, 0, NOTHING);
    this.send(Code.SetFeatures, 0, WORD.encode({ value: FEATURES }));
  }

  private shareMemory(): void {
    const own = openSync('/proc/self/mem', 'r+');
    const table = Buffer.concat([
      MEMORY_TABLE.encode({ count: 2 }),
      MEMORY_REGION.encode({ guestAddress: 0, length: SHARED_START }),
      MEMORY_REGION.encode({ guestAddress: SHARED_START, length: SHARED_BYTES, frontAddress: SHARED_START }),
    ]);
    try {
      this.confirm(Code.SetMemTable, table, [own, this.file.fd]);
    } finally {
      closeSync(own);
    }
  }

  private addQueue(index: number): DriverQueue {
    const kick = new EventFd();
    this.kicks.push(kick);
    const queue = new DriverQueue(this, () => kick.signal());
    this.send(Code.SetVringNum, 0, RING_STATE.encode({ index, value: queue.size }));
    this.send(Code.SetVringBase, 0, RING_STATE.encode({ index, value: 0 }));
    this.send(
      Code.SetVringAddr,
      0,
      RING_ADDRESSES.encode({ index, ...mapParts(queue.parts, (part) => part.physicalAddress(0)) }),
    );
    this.send(Code.SetVringCall, 0, WORD.encode({ value: index }), [this.call.fd]);
    this.send(Code.SetVringKick, 0, WORD.encode({ value: index }), [kick.fd]);
    this.confirm(Code.SetVringEnable, RING_STATE.encode({ index, value: 1 }));
    return queue;
  }

  private confirm(code: Code, payload: Buffer, fds?: number[]): void {
    if (WORD.read(this.ask(code, HeaderFlag.NeedsReply, payload, fds)).value === 0n) return;
    throw new VerbsError('ENODEV', `the vhost-user back end refuses ${Code[code]}`);
  }

  private ask(code: Code, flags: number, payload: Buffer, fds?: number[]): Buffer {
    this.send(code, flags, payload, fds);
    const giveUpAt = performance.now() + ANSWER_MS;
    let reply = this.reader.read();
    while (reply === undefined && performance.now() < giveUpAt) {
      awaitReadable([this.socket.fd], 1);
      reply = this.reader.read();
    }
    if (reply === undefined || reply === 'closed') throw gone();
    return reply.payload;
  }

  private send(code: Code, flags: number, payload: Buffer, fds?: number[]): void {
    if (!this.socket.send(encodeMessage(code, flags, payload), fds)) throw gone();
  }
}

const gone = (): VerbsError => new VerbsError('ENODEV', 'the vhost-user back end has hung up, or does not answer');

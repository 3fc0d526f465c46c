import {
  CompletionBatch,
  type Device,
  type Endpoint,
  type RcQp,
  type RcRequest,
  type Remote,
  type Slice,
} from '../../index.js';
import {
  BUFFER_BYTES,
  bytesWrittenBy,
  checkEcho,
  LARGE_BYTES,
  type Sample,
  SMALL_BATCH,
  SMALL_BYTES,
  Stopwatch,
  type Task,
  type Transport,
} from './tasks.js';

export interface RdmaSetup {
  readonly endpoint: Endpoint;
  readonly remote: Remote;
}

const STOP = -1;
/** Writes go in batches, of which the last is signalled. So many batches are in flight. */
const DEPTH = 8;
const LARGE_BATCH = BUFFER_BYTES / LARGE_BYTES / DEPTH;
/** Reading the clock costs a good part of a round trip, so only one in so many is timed by itself. */
const PINGS_PER_SAMPLE = 32;
/** A polling process gets no event when its peer dies, so polling has a time limit. */
const MAX_EMPTY_POLLS = 2 ** 25;

/** RC over RoCEv2, through the public API. */
export class RdmaTransport implements Transport {
  readonly buffer: Buffer;
  readonly setup: RdmaSetup;
  private readonly qp: RcQp;
  private readonly batch = new CompletionBatch();
  private readonly samples = new Float64Array(65_536);
  private readonly data: Slice;
  private readonly inbox: Slice;
  private readonly outbox: Slice;
  private readonly receive: { local: Slice };
  private readonly message: RcRequest;
  private remote: Remote = { address: 0n, rkey: 0 };

  constructor(device: Device) {
    const pd = device.createPd();
    const region = pd.alloc(BUFFER_BYTES + 2 * SMALL_BYTES, { access: ['local_write', 'remote_write'] });
    this.qp = pd.createQp({ type: 'rc', cq: device.createCq(), maxSend: 1023 });
    this.data = region.slice(0, BUFFER_BYTES);
    this.inbox = region.slice(BUFFER_BYTES, BUFFER_BYTES + SMALL_BYTES);
    this.outbox = region.slice(BUFFER_BYTES + SMALL_BYTES);
    this.receive = { local: this.inbox };
    this.message = { opcode: 'send', local: this.outbox, signaled: false };
    this.buffer = this.data.bytes;
    this.setup = { endpoint: this.qp.endpoint, remote: this.data.remote };
  }

  connect({ endpoint, remote }: RdmaSetup): void {
    this.qp.connect(endpoint);
    this.remote = remote;
  }

  async drive(task: Task, seconds: number): Promise<Sample> {
    const watch = new Stopwatch(seconds);
    let messages: number;
    if (task === 'latency') messages = this.ping(watch);
    else if (task === 'promise-latency') messages = await this.pingWithPromises(watch);
    else if (task === 'bandwidth') messages = this.write(watch, task, LARGE_BYTES, LARGE_BATCH);
    else messages = this.write(watch, task, SMALL_BYTES, SMALL_BATCH);
    const sample = { messages, seconds: watch.seconds, p99: task === 'latency' ? this.p99Of(messages) : undefined };
    this.outbox.bytes.writeInt32LE(STOP);
    await this.qp.send(this.outbox);
    return sample;
  }

  async serve(task: Task): Promise<void> {
    if (task === 'promise-latency') await this.echoWithPromises();
    else this.echo();
  }

  private ping(watch: Stopwatch): number {
    let count = 0;
    for (; !watch.isOver; count += PINGS_PER_SAMPLE) {
      const start = performance.now();
      this.pingOnce(count);
      this.samples[(count / PINGS_PER_SAMPLE) % this.samples.length] = performance.now() - start;
      for (let more = 1; more < PINGS_PER_SAMPLE; more++) this.pingOnce(count + more);
    }
    return count;
  }

  private pingOnce(number: number): void {
    this.send(number);
    this.qp.postReceive(this.receive);
    checkEcho(number, this.awaitMessage());
  }

  private p99Of(pings: number): number {
    const roundTrips = this.samples.slice(0, pings / PINGS_PER_SAMPLE).sort();
    return (1000 * roundTrips[Math.floor(0.99 * roundTrips.length)]) / 2;
  }

  private echo(): void {
    this.qp.postReceive(this.receive);
    for (let number = this.awaitMessage(); number !== STOP; number = this.awaitMessage()) {
      this.send(number);
      this.qp.postReceive(this.receive);
    }
  }

  private async pingWithPromises(watch: Stopwatch): Promise<number> {
    let count = 0;
    for (; !watch.isOver; count++) {
      this.outbox.bytes.writeInt32LE(count);
      await Promise.all([this.qp.receive(this.inbox), this.qp.send(this.outbox)]);
      checkEcho(count, this.inbox.bytes.readInt32LE());
    }
    return count;
  }

  private async echoWithPromises(): Promise<void> {
    await this.qp.receive(this.inbox);
    while (this.inbox.bytes.readInt32LE() !== STOP) {
      await Promise.all([this.qp.receive(this.inbox), this.qp.send(this.inbox)]);
    }
  }

  /** Returns how many writes have completed. */
  private write(watch: Stopwatch, task: Task, size: number, batchLength: number): number {
    const batches = Array.from({ length: DEPTH }, (_, batch) =>
      Array.from({ length: batchLength }, (_, index): RcRequest => {
        const offset = ((batch * batchLength + index) * size) % bytesWrittenBy(task);
        const local = this.data.slice(offset, offset + size);
        return {
          opcode: 'write',
          local,
          remote: this.remote,
          remoteOffset: offset,
          signaled: index === batchLength - 1,
        };
      }),
    );
    let posted = 0;
    let completed = 0;
    while (posted < DEPTH || !watch.isOver) {
      while (posted - completed < DEPTH) this.qp.postSend(batches[posted++ % DEPTH]);
      completed += this.pollSome();
    }
    while (completed < posted) completed += this.pollSome();
    return completed * batchLength;
  }

  private send(number: number): void {
    this.outbox.bytes.writeInt32LE(number);
    this.qp.postSend(this.message);
  }

  private awaitMessage(): number {
    this.pollSome();
    return this.inbox.bytes.readInt32LE();
  }

  private pollSome(): number {
    const { batch, qp } = this;
    for (let polls = 0; qp.sendCq.poll(batch) === 0; polls++) {
      if (polls === MAX_EMPTY_POLLS) throw new Error('the other process has stopped answering');
    }
    for (let index = 0; index < batch.length; index++) batch.at(index).check();
    return batch.length;
  }
}

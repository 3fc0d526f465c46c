import { createHash } from 'node:crypto';

export const SMALL_BYTES = 8;
export const LARGE_BYTES = 65_536;
/** Writes go round a buffer of this size, whose two copies must be equal at the end. */
export const BUFFER_BYTES = 16 * LARGE_BYTES;
/** Small messages are handed over this many at a time. */
export const SMALL_BATCH = 64;

export type Task = 'latency' | 'promise-latency' | 'bandwidth' | 'rate';

/** How many messages made the round trip, or arrived, and in how long. */
export interface Sample {
  readonly messages: number;
  readonly seconds: number;
  /** Of the one-way time, in microseconds, where single round trips were timed. */
  readonly p99?: number;
}

const oneWay = ({ messages, seconds }: Sample): number => (1e6 * seconds) / messages / 2;

export const MEASURES: Record<Task, { title: string; unit: string; figure(sample: Sample): number }> = {
  latency: { title: '8-byte send, one way, polling', unit: 'µs', figure: oneWay },
  'promise-latency': { title: '8-byte send, one way, promises', unit: 'µs', figure: oneWay },
  bandwidth: {
    title: '64 KiB writes',
    unit: 'Gb/s',
    figure: ({ messages, seconds }) => (8 * LARGE_BYTES * messages) / seconds / 1e9,
  },
  rate: { title: '8-byte writes', unit: 'M/s', figure: ({ messages, seconds }) => messages / seconds / 1e6 },
};

export const median = (values: readonly number[]): number =>
  values.toSorted((left, right) => left - right)[values.length >> 1];

/** One side of a connection between the two processes. */
export interface Transport {
  readonly buffer: Buffer;
  /** The client's part. */
  drive(task: Task, seconds: number): Promise<Sample>;
  /** The server's part, which ends when the client's has. */
  serve(task: Task): Promise<void>;
}

export const digestOf = (data: Uint8Array): string => createHash('sha256').update(data).digest('hex');

/** How much of the buffer a task writes to. */
export const bytesWrittenBy = (task: Task): number =>
  ({ bandwidth: BUFFER_BYTES, rate: SMALL_BATCH * SMALL_BYTES })[task as string] ?? 0;

export class Stopwatch {
  private readonly start = performance.now();

  constructor(private readonly limit: number) {}

  get seconds(): number {
    return (performance.now() - this.start) / 1000;
  }

  get isOver(): boolean {
    return this.seconds >= this.limit;
  }
}

export function checkEcho(sent: number, received: number): void {
  if (sent !== received) throw new Error(`message ${sent} came back as ${received}`);
}

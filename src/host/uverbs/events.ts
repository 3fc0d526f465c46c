import type { OutgoingPipe } from '../../os/pipe.js';
import type { OpenFile } from '../call.js';

const RETRY_MS = 10;

/** Counts the events of one object. libibverbs waits at its destruction until as many were acknowledged as were read. */
export class EventSource {
  posted = 0;

  /** `tag` is the library's pointer to the object, which begins each of its events. */
  constructor(readonly tag: bigint) {}
}

/** A completion channel, or a context's asynchronous events: records in a pipe. */
export class EventFile implements OpenFile {
  /** What did not fit into the pipe. */
  private overflow: Buffer[] = [];
  private retry: NodeJS.Timeout | undefined = undefined;
  isClosed = false;

  constructor(
    readonly pipe: OutgoingPipe,
    private readonly recordBytes: number,
  ) {}

  get backlog(): number {
    return this.overflow.length;
  }

  post(source: EventSource, record: Buffer): void {
    if (this.isClosed) return;
    source.posted++;
    this.overflow.push(record);
    if (!this.retry) this.flush();
  }

  /** Withdraws the events of `source` that have not been read, and returns how many have. */
  withdraw(source: EventSource): number {
    if (source.posted === 0 || this.isClosed) return 0;
    const unread = this.pipe.takeBack();
    const records = Array.from({ length: Math.floor(unread.length / this.recordBytes) }, (_, index) =>
      unread.subarray(index * this.recordBytes, (index + 1) * this.recordBytes),
    ).concat(this.overflow);
    this.overflow = records.filter((record) => record.readBigUInt64LE() !== source.tag);
    const withdrawn = records.length - this.overflow.length;
    this.flush();
    source.posted = Math.max(0, source.posted - withdrawn);
    return source.posted;
  }

  close(): undefined {
    this.isClosed = true;
    this.overflow = [];
    clearTimeout(this.retry);
  }

  private flush(): void {
    const written = this.overflow.findIndex((record) => !this.pipe.write(record));
    this.overflow = written < 0 ? [] : this.overflow.slice(written);
    clearTimeout(this.retry);
    this.retry = written < 0 ? undefined : setTimeout(() => this.flush(), RETRY_MS);
  }
}

export class CompletionChannel extends EventFile {}

import { closeSync, fstatSync, ftruncateSync, writeSync } from 'node:fs';
import { Fifo } from '../../model/collections.js';
import { errorCodeOf } from '../../os/addon.js';
import { reasonOf } from '../../os/errno.js';

/** What a pipe does not take at once waits here, up to so much. */
const MAX_BACKLOG_MIB = 32;
const RETRY_MS = 2;
/** How long the end of a run waits for a reader that takes nothing. */
const READER_TIMEOUT_MS = 5000;

/** Writes the blocks of a capture to a file or a pipe. It never blocks and never throws, so it cannot harm the NIC. */
export class CaptureFile {
  isOpen = true;
  /** Resolves once nothing more will be written. */
  readonly closed: Promise<void>;
  private onClosed = (): void => {};
  private readonly isFile: boolean;
  private readonly backlog = new Fifo<Buffer>();
  private backlogBytes = 0;
  /** The bytes of whole blocks that are out, how many blocks those are, and what is out of the next. */
  private size = 0;
  private blocks = 0;
  private partial = 0;
  private retry: NodeJS.Timeout | undefined = undefined;
  private isEnding = false;
  private idleMs = 0;

  /** It takes the descriptor over, and empties the file. */
  constructor(
    private readonly fd: number,
    private readonly onStopped: (blocks: number, why: string) => void,
  ) {
    this.closed = new Promise((resolve) => {
      this.onClosed = resolve;
    });
    this.isFile = fstatSync(fd).isFile();
    this.cutBack();
  }

  write(block: Buffer): void {
    if (!this.isOpen) return;
    if (this.isFile && fstatSync(this.fd).size !== this.size) {
      this.stop('something else writes to its file; give each run a file of its own');
    } else if (this.backlogBytes > MAX_BACKLOG_MIB << 20) {
      this.stop(`its reader is ${MAX_BACKLOG_MIB} MiB behind`);
    } else {
      this.backlog.push(block);
      this.backlogBytes += block.length;
      this.drain();
    }
  }

  /** Closes it, as soon as the backlog is out. */
  end(): void {
    this.isEnding = true;
    this.retry?.ref();
    if (this.isOpen) this.drain();
  }

  private drain(): void {
    try {
      while (this.backlog.oldest) this.writeOldest(this.backlog.oldest);
      if (this.isEnding) this.close();
    } catch (error) {
      if (errorCodeOf(error) === 'EAGAIN') {
        this.tryAgainLater();
      } else {
        this.cutBack();
        this.stop(reasonOf(error));
      }
    }
  }

  private writeOldest(block: Buffer): void {
    this.partial += writeSync(this.fd, block, this.partial);
    this.idleMs = 0;
    if (this.partial < block.length) return;
    this.backlog.shift();
    this.backlogBytes -= block.length;
    this.size += block.length;
    this.blocks++;
    this.partial = 0;
  }

  private tryAgainLater(): void {
    this.retry ??= setTimeout(() => {
      this.retry = undefined;
      if (this.isEnding) this.idleMs += RETRY_MS;
      if (this.idleMs < READER_TIMEOUT_MS) this.drain();
      else this.stop('its reader has stopped reading');
    }, RETRY_MS);
    if (!this.isEnding) this.retry.unref();
  }

  /** To its last whole block. */
  private cutBack(): void {
    try {
      if (this.isFile) ftruncateSync(this.fd, this.size);
    } catch {
      // Some file systems need room even for this. Readers cope with a cut tail.
    }
  }

  private stop(why: string): void {
    this.close();
    this.onStopped(this.blocks, why);
  }

  private close(): void {
    this.isOpen = false;
    clearTimeout(this.retry);
    while (this.backlog.size > 0) this.backlog.shift();
    closeSync(this.fd);
    this.onClosed();
  }
}

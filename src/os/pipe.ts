import { closeSync, constants, fchmodSync, fstatSync, openSync } from 'node:fs';
import { closeDescriptor, syscall, trySyscall } from './addon.js';
import { CLOSE_ON_EXEC, F_SETFL } from './constants.js';
import { Watcher } from './watch.js';

const drained = Buffer.alloc(1 << 20);

const openSpare = (): number => openSync('/dev/null', 'r');
/** Keeps a descriptor free for `takeBack`, which must also work when all others are in use. */
let spare = openSpare();

/** The write end of a pipe whose read end is given away. The kernel tells us when the last copy of that is closed. */
export class OutgoingPipe {
  readonly fd: number;
  readonly inode: bigint;
  private readEnd: number;
  private readonly watcher: Watcher;

  constructor(onReadersGone: () => void, mode = 0o600) {
    const ends = new Int32Array(2);
    syscall('pipe2', ends, CLOSE_ON_EXEC);
    [this.readEnd, this.fd] = ends;
    fchmodSync(this.fd, mode);
    this.inode = fstatSync(this.fd, { bigint: true }).ino;
    // This also keeps our writes from blocking.
    this.watcher = new Watcher(this.fd, () => {
      this.watcher.stop();
      onReadersGone();
    });
  }

  /** The caller passes the read end on, and closes it. */
  takeReadEnd(): number {
    const { readEnd } = this;
    this.readEnd = -1;
    return readEnd;
  }

  /** From now on a `read` gives one record, however much it asks for. */
  keepRecordsApart(): void {
    syscall('fcntl', this.fd, F_SETFL, constants.O_DIRECT | constants.O_NONBLOCK);
  }

  /** Writes a small record whole. False if the pipe is full, or has no reader. */
  write(record: Uint8Array): boolean {
    return trySyscall('write', this.fd, record, record.length) > 0;
  }

  /** Takes back what has not been read. Holding a read end all the time would hide that the others are gone. */
  takeBack(): Buffer {
    closeSync(spare);
    const fd = openSync(`/proc/self/fd/${this.fd}`, constants.O_RDONLY | constants.O_NONBLOCK);
    const length = trySyscall('read', fd, drained, drained.length);
    closeSync(fd);
    spare = openSpare();
    return Buffer.from(drained.subarray(0, Math.max(length, 0)));
  }

  close(): void {
    this.watcher.stop();
    closeDescriptor(this.fd);
    if (this.readEnd >= 0) closeDescriptor(this.takeReadEnd());
  }
}

import { Quota } from '../../nic/resources.js';
import { OutgoingPipe } from '../../os/pipe.js';
import type { OpenFile } from '../call.js';

/** Open devices, completion channels and event descriptors, of all clients together. */
const MAX_FILES = 32_768;

/** The files that clients hold, by the inodes of their pipes. */
export class Files {
  private readonly files = new Map<bigint, OpenFile>();
  private readonly quota = new Quota('open files', MAX_FILES);

  constructor(private readonly onClosed: () => void) {}

  get size(): number {
    return this.files.size;
  }

  open<File extends OpenFile>(make: (pipe: OutgoingPipe) => File, mode?: number): File {
    this.quota.check();
    const pipe = new OutgoingPipe(() => this.close(file), mode);
    const file = make(pipe);
    this.files.set(pipe.inode, file);
    this.quota.used++;
    return file;
  }

  find(inode: bigint): OpenFile | undefined {
    return this.files.get(inode);
  }

  values(): Iterable<OpenFile> {
    return this.files.values();
  }

  private close(file: OpenFile): void {
    this.files.delete(file.pipe.inode);
    this.quota.used--;
    file.close();
    file.pipe.close();
    this.onClosed();
  }
}

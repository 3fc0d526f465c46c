import { Quota } from '../../nic/resources.js';
import { OutgoingPipe } from '../../os/pipe.js';
import type { Host, OpenFile, Steps } from '../call.js';
import { checkDescriptorsLeft } from '../daemon-limits.js';
import type { JobQueue } from './job-queue.js';

/** Open devices, completion channels and event descriptors, of all clients together. */
const MAX_FILES = 32_768;

/** The files that clients hold, by the inodes of their pipes. */
export class Files {
  private readonly files = new Map<bigint, OpenFile>();
  private readonly quota = new Quota('open files', MAX_FILES);

  constructor(private readonly teardown: JobQueue) {}

  get size(): number {
    return this.files.size;
  }

  /** The file keeps `nics` in the daemon. */
  open<File extends OpenFile>(make: (pipe: OutgoingPipe) => File, mode?: number, nics: readonly Host[] = []): File {
    this.quota.check();
    checkDescriptorsLeft();
    const pipe = new OutgoingPipe(() => this.teardown.add(this.close(file, releases)), mode);
    const file = make(pipe);
    const releases = nics.map((nic) => nic.hold());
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

  private *close(file: OpenFile, releases: readonly (() => void)[]): Steps {
    this.files.delete(file.pipe.inode);
    this.quota.used--;
    yield* file.close() ?? [];
    file.pipe.close();
    for (const release of releases) release();
  }
}

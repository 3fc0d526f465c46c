/** Files on disk that stand for a part of /sys and /dev. `native/shim/overlay.h` reads the modes given here. */
import {
  chmodSync,
  closeSync,
  ftruncateSync,
  linkSync,
  mkdirSync,
  openSync,
  renameSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { dirname, relative } from 'node:path';
import type { Steps } from '../call.js';

export const enum Mode {
  Folder = 0o755,
  /** The shim shows the host's entries in it too. Any other folder hides the host's. */
  SharedFolder = 0o1755,
  File = 0o444,
  /** The shim has it brought up to date before it is read. */
  LiveFile = 0o1444,
  OwnerWrites = 0o200,
}

interface Entry {
  /** A link has none. */
  readonly mode?: Mode;
  /** A file's bytes, one for each character, or a link's target. */
  readonly content?: string;
}

/** By their names. A value is one line, unless it is a buffer. */
export type Files = Readonly<Record<string, string | number | Buffer>>;

/** What a tree should hold, by absolute path. Each folder comes before its contents. */
export class Entries {
  readonly byPath = new Map<string, Entry>();

  sharedFolder(path: string): void {
    if (path === '/') return;
    this.sharedFolder(dirname(path));
    this.byPath.set(path, { mode: Mode.SharedFolder });
  }

  folder(path: string): void {
    if (!this.byPath.has(path)) this.add(path, { mode: Mode.Folder });
  }

  files(folder: string, files: Files, mode = Mode.File): void {
    for (const [name, value] of Object.entries(files))
      this.add(`${folder}/${name}`, {
        mode,
        content: Buffer.isBuffer(value) ? value.toString('latin1') : `${value}\n`,
      });
  }

  liveFiles(folder: string, files: Files): void {
    this.files(folder, files, Mode.LiveFile);
  }

  /** As in sysfs it is relative, and ends in the target's name. */
  link(path: string, target: string): void {
    const name = target.slice(target.lastIndexOf('/') + 1);
    this.add(path, { content: `${relative(dirname(path), dirname(target)) || '.'}/${name}` });
  }

  /** The one kind of absolute link. Only root can make a device node, and `stat` must find a character device. */
  deviceNode(path: string): void {
    this.add(path, { content: '/dev/null' });
  }

  private add(path: string, entry: Entry): void {
    if (dirname(path) !== '/') this.folder(dirname(path));
    this.byPath.set(path, entry);
  }
}

/** Readers keep it open, so it stays the same file. Blank lines cover the rest of a longer text until that is cut. */
function overwrite(path: string, content: string, formerLength: number): void {
  chmodSync(path, Mode.LiveFile | Mode.OwnerWrites);
  const fd = openSync(path, 'r+');
  try {
    chmodSync(path, Mode.LiveFile);
    writeSync(fd, content.padEnd(formerLength, '\n'));
    if (content.length < formerLength) ftruncateSync(fd, content.length);
  } finally {
    closeSync(fd);
  }
}

export class FileTree {
  private readonly written = new Map<string, Entry>();

  constructor(readonly root: string) {}

  /** Makes the tree hold these entries and no others. It touches only what differs, and leaves live files to `rewrite`. */
  *become({ byPath }: Entries): Steps {
    /** A second name for a file costs far less than a file, and most GIDs are alike. */
    const byContent = new Map<string, string>();
    for (const [path, entry] of byPath) yield this.put(path, entry, byContent);
    yield* this.remove([...this.written.keys()].filter((path) => !byPath.has(path) && !this.mayBeMounted(path)));
  }

  /** Gives the live files that it has their new values. */
  rewrite({ byPath }: Entries): void {
    for (const [path, entry] of byPath) {
      const former = this.written.get(path)?.content;
      if (former === undefined || entry.content === undefined || former === entry.content) continue;
      overwrite(this.root + path, entry.content, former.length);
      this.written.set(path, entry);
    }
  }

  /** A cluster mounts these folders, and a mount would not show one that is removed and made again. */
  private mayBeMounted(path: string): boolean {
    return this.written.get(path)?.content === undefined && this.written.get(dirname(path))?.mode === Mode.SharedFolder;
  }

  private put(path: string, entry: Entry, byContent: Map<string, string>): void {
    const former = this.written.get(path);
    const { mode, content } = entry;
    const place = this.root + path;
    if (former && (former.content === content || mode === Mode.LiveFile)) return;
    if (content === undefined) {
      mkdirSync(place, mode);
    } else {
      const fresh = former ? `${this.root}/new` : place;
      const same = mode === Mode.File ? byContent.get(content) : undefined;
      if (mode === undefined) symlinkSync(content, fresh);
      else if (same) linkSync(same, fresh);
      else writeFileSync(fresh, content, { mode, encoding: 'latin1' });
      if (former) renameSync(fresh, place);
      if (mode === Mode.File) byContent.set(content, place);
    }
    this.written.set(path, entry);
  }

  private *remove(paths: string[]): Steps {
    for (const path of paths.reverse()) {
      (this.written.get(path)?.content === undefined ? rmdirSync : unlinkSync)(this.root + path);
      yield void this.written.delete(path);
    }
  }
}

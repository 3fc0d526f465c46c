/** A cluster's view of /dev and /sys. Nothing is made on a disk: all that is new lies in one tmpfs. */
import { randomUUID } from 'node:crypto';
import {
  closeSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readlinkSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { CLUSTER_FOLDER } from '../../model/cluster.js';
import { Mode } from '../sysfs/file-tree.js';
import { runTool, tool } from './tools.js';

export type Mount = readonly [source: string, target: string, type: string, options: string];

export const bind = (source: string, target: string): Mount => [source, target, 'none', 'rbind'];

/** A new file system. `mount --all` would skip one whose source and target it has seen, as in a cluster within a cluster. */
export const fresh = (type: string, target: string, options: string): Mount => [randomUUID(), target, type, options];

/** `before` is the command that enters their mount namespace. */
export async function mountAll(mounts: readonly Mount[], before: readonly string[] = []): Promise<void> {
  const table = join(mkdtempSync(join(CLUSTER_FOLDER, 'mounts-')), 'fstab');
  const quote = (field: string): string =>
    field.replace(/[ \t\n\\]/g, (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, '0')}`);
  writeFileSync(table, mounts.map((fields) => `${fields.map(quote).join(' ')}\n`).join(''));
  await runTool([...before, tool('mount'), '--no-mtab', '--no-canonicalize', '--all', '--fstab', table]);
}

/** Makes the entries of `source` appear in the folder `copy`, once the mounts that it returns are made. */
function mirror(source: string, copy: string, except: readonly string[], seenFrom = ''): Mount[] {
  return readdirSync(seenFrom + source, { withFileTypes: true }).flatMap((entry) => {
    const [from, to] = [source, copy].map((folder) => join(folder, entry.name));
    if (except.includes(entry.name)) return [];
    if (entry.isSymbolicLink()) symlinkSync(readlinkSync(seenFrom + from), to);
    else if (entry.isDirectory()) mkdirSync(to);
    else writeFileSync(to, '');
    return entry.isSymbolicLink() ? [] : [bind(from, to)];
  });
}

/** Replaces /dev by a copy that can be added to. */
export async function replaceDev(): Promise<void> {
  const real = openSync('/dev', 'r');
  await runTool([tool('mount'), '--no-mtab', '--types', 'tmpfs', '--options', 'mode=755', 'verbwire', '/dev']);
  for (const folder of [CLUSTER_FOLDER, '/dev/infiniband', '/dev/pts']) mkdirSync(folder);
  // A ptmx that is mounted by itself cannot find its pts.
  symlinkSync('pts/ptmx', '/dev/ptmx');
  const terminals = fresh('devpts', '/dev/pts', 'ptmxmode=666');
  await mountAll([...mirror(`/proc/${process.pid}/fd/${real}`, '/dev', readdirSync('/dev')), terminals]);
  closeSync(real);
}

const isShared = (path: string): boolean => (lstatSync(path).mode & 0o7777) === Mode.SharedFolder;

const isFolder = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

/** The mounts that add `tree` to the folder `target`, as the process `pid` sees that. Shared folders are merged. */
export function graft(tree: string, target: string, pid: number): Mount[] {
  const seenFrom = `/proc/${pid}/root`;
  const names = readdirSync(tree);
  const shared = names.filter((name) => isShared(join(tree, name)) && isFolder(join(seenFrom, target, name)));
  const below = shared.flatMap((name) => graft(join(tree, name), join(target, name), pid));
  if (shared.length === names.length) return below;
  const copy = join(mkdtempSync(join(CLUSTER_FOLDER, 'graft-')), 'folder');
  mkdirSync(copy);
  const added = mirror(tree, copy, shared);
  return [...added, ...mirror(target, copy, readdirSync(copy), seenFrom), bind(copy, target), ...below];
}

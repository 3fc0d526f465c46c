/** The folder of a device's files. It also has what a child needs after changing its user or its network namespace. */

import { accessSync, chmodSync, constants, copyFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { builtFile } from '../../os/addon.js';
import { softLimit } from '../../os/limits.js';
import { LocalSocket, ownUid } from '../../os/local-socket.js';
import { MAX_SOCKET_PATH_BYTES } from '../../os/stream-socket.js';
import { type FilledFolder, fillTemporaryFolder } from '../../os/temporary.js';
import { SHIM_FILE } from '../control.js';

/** The shim has 1024 bytes for this and a path below it. */
const LONGEST_ROOT = 768;

const socketIn = (root: string): string | undefined =>
  [join(root, 'socket')].find((path) => Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES);

function copyShim(root: string): void {
  if (statSync(builtFile(SHIM_FILE)).size > softLimit('f')) return;
  copyFileSync(builtFile(SHIM_FILE), join(root, SHIM_FILE));
  chmodSync(join(root, SHIM_FILE), 0o555);
}

export function canPreload(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    // LD_PRELOAD has no way to quote its separators.
    return !/[ :]/.test(path);
  } catch {
    return false;
  }
}

/** A place that serves every child comes before one that serves most. */
export function createRoot(writeTree: (root: string) => void): FilledFolder {
  const fill = (root: string): void => {
    if (Buffer.byteLength(root) > LONGEST_ROOT) throw new Error('its path is too long');
    copyShim(root);
    writeTree(root);
    if (ownUid() === 0) chmodSync(root, 0o711);
  };
  try {
    return fillTemporaryFolder((root) => {
      if (!socketIn(root)) throw new Error('its path is too long for a socket');
      fill(root);
      if (!canPreload(join(root, SHIM_FILE))) throw new Error('it is noexec, or has a space or colon in its path');
    });
  } catch {
    return fillTemporaryFolder(fill);
  }
}

/** Nothing if the folder cannot have a socket. Most children do without. */
export function listenIn(root: string): LocalSocket | undefined {
  const path = socketIn(root);
  if (!path) return undefined;
  try {
    const listener = LocalSocket.listen(path);
    chmodSync(path, 0o666);
    return listener;
  } catch {
    return undefined;
  }
}

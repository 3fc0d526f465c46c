import { chmodSync, copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { builtFile } from '../../os/addon.js';
import { LocalSocket, ownUid } from '../../os/local-socket.js';
import { SHIM_FILE } from '../control.js';

const LONGEST_SOCKET_PATH = 107;

/**
 * Adds to the device's files what a child needs after it has changed its user or its network namespace: the shim, and
 * a socket with a path. Returns that socket, unless the path is too long for one.
 */
export function openToChildren(root: string): LocalSocket | undefined {
  copyFileSync(builtFile(SHIM_FILE), join(root, SHIM_FILE));
  chmodSync(join(root, SHIM_FILE), 0o555);
  if (ownUid() === 0) chmodSync(root, 0o711);
  const path = join(root, 'socket');
  const listener = Buffer.byteLength(path) <= LONGEST_SOCKET_PATH ? LocalSocket.listen(path) : undefined;
  if (listener) chmodSync(path, 0o666);
  return listener;
}

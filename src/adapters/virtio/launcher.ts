import { lstatSync, rmSync } from 'node:fs';
import type { LaunchedRun } from '../../host/launcher/run.js';
import { invalid, quote, VerbsError } from '../../model/errors.js';
import { errorCodeOf } from '../../os/addon.js';
import { MAX_SOCKET_PATH_BYTES, StreamSocket } from '../../os/stream-socket.js';
import type { GuestLimits } from './limits.js';

/** Has the run's daemon serve the front end at the other end of `socket`, which is no longer ours afterwards. */
export function attachFrontEnd(run: LaunchedRun, socket: StreamSocket, limits: GuestLimits): void {
  run.connection.send({ type: 'attach', adapter: 'virtio', settings: limits }, { socket: socket.fd });
  socket.close();
}

export function checkSocketPath(path: string): void {
  const bytes = Buffer.byteLength(path);
  if (bytes > 0 && bytes <= MAX_SOCKET_PATH_BYTES && !path.includes('\0')) return;
  throw invalid(`the socket's path is ${quote(path)}; it must have 1 to ${MAX_SOCKET_PATH_BYTES} bytes`);
}

function isAbandoned(path: string): boolean {
  try {
    StreamSocket.connect(path).close();
    return false;
  } catch (error) {
    return errorCodeOf(error) === 'ECONNREFUSED';
  }
}

/** Replaces a socket that nobody listens on, and nothing else. The name goes when the process exits. */
export function listenAt(path: string): StreamSocket {
  checkSocketPath(path);
  const inodeAtPath = (): number | undefined => lstatSync(path, { throwIfNoEntry: false })?.ino;
  try {
    const existing = lstatSync(path, { throwIfNoEntry: false });
    if (existing && !existing.isSocket()) throw new Error('it exists, and is not a socket');
    if (existing && !isAbandoned(path)) throw new Error('another program listens there');
    if (existing) rmSync(path);
    const listener = StreamSocket.listen(path);
    const inode = inodeAtPath();
    process.on('exit', () => inodeAtPath() === inode && rmSync(path));
    return listener;
  } catch (error) {
    throw new VerbsError('EADDRNOTAVAIL', `cannot listen on ${path}: ${(error as Error).message}`);
  }
}

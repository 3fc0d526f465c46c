import { chmodSync } from 'node:fs';
import { constants } from 'node:os';
import { addon, checked, closeDescriptor, syscall, trySyscall } from './addon.js';
import { AF_UNIX, CLOSE_ON_EXEC, NON_BLOCKING, SOCK_STREAM } from './constants.js';
import { MAX_DESCRIPTORS } from './local-socket.js';

const TYPE = SOCK_STREAM | CLOSE_ON_EXEC | NON_BLOCKING;
const BACKLOG = 64;
const { EAGAIN } = constants.errno;

export const MAX_SOCKET_PATH_BYTES = 107;

const addressOfPath = (path: string): Buffer => Buffer.from(`${String.fromCharCode(AF_UNIX)}\0${path}\0`);

/** A local socket with a name in the file system. It carries bytes and descriptors, and never blocks. */
export class StreamSocket {
  constructor(readonly fd: number) {}

  /** Only its owner can connect to it. */
  static listen(path: string): StreamSocket {
    const socket = StreamSocket.attach('bind', path);
    chmodSync(path, 0o600);
    syscall('listen', socket.fd, BACKLOG);
    return socket;
  }

  static connect(path: string): StreamSocket {
    return StreamSocket.attach('connect', path);
  }

  static pair(): StreamSocket[] {
    const fds = new Int32Array(2);
    syscall('socketpair', AF_UNIX, TYPE, 0, fds);
    return [...fds].map((fd) => new StreamSocket(fd));
  }

  private static attach(call: 'bind' | 'connect', path: string): StreamSocket {
    const socket = new StreamSocket(syscall('socket', AF_UNIX, TYPE, 0));
    const address = addressOfPath(path);
    const result = trySyscall(call, socket.fd, address, address.length);
    if (result < 0) socket.close();
    checked(call, result);
    return socket;
  }

  accept(): StreamSocket | undefined {
    const fd = trySyscall('accept4', this.fd, 0, 0, CLOSE_ON_EXEC | NON_BLOCKING);
    return fd === -EAGAIN ? undefined : new StreamSocket(checked('accept', fd));
  }

  /** False if the peer has gone, or has no room for all of it. */
  send(data: Uint8Array, fds: readonly number[] = []): boolean {
    return addon.sendMessage(this.fd, data, Int32Array.from(fds)) === data.length;
  }

  /** Returns how many bytes were there. The descriptors that came with them are added to `fds`. */
  receive(into: Uint8Array, fds: number[]): number | 'closed' {
    const arrived = new Int32Array(MAX_DESCRIPTORS);
    const length = addon.receiveMessage(this.fd, into, arrived);
    fds.push(...arrived.filter((fd) => fd >= 0));
    if (length === -EAGAIN) return 0;
    return length > 0 ? length : 'closed';
  }

  close(): void {
    closeDescriptor(this.fd);
  }
}

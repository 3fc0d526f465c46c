import { constants } from 'node:os';
import { addon, checked, closeDescriptor, syscall, trySyscall } from './addon.js';
import { AF_UNIX, CLOSE_ON_EXEC, NON_BLOCKING, SOL_SOCKET } from './constants.js';
import { Watcher } from './watch.js';

const SOCK_SEQPACKET = 5;
const SO_PEERCRED = 17;
const LONGEST_ADDRESS = 110;
const BACKLOG = 4096;
const OUT_OF_DESCRIPTORS_PAUSE_MS = 100;
export const MAX_DESCRIPTORS = 8;
const { EADDRINUSE, EAGAIN, ECONNREFUSED } = constants.errno;

export const LONGEST_MESSAGE = 16_384;

const received = Buffer.alloc(LONGEST_MESSAGE);
const receivedFds = new Int32Array(MAX_DESCRIPTORS);
const NO_FDS = new Int32Array(0);

export const ownUid = (): number => process.geteuid?.() ?? 0;

export interface Message {
  readonly data: Buffer;
  /** The receiver must close these. */
  readonly fds: number[];
}

/**
 * Any name but an absolute path is abstract: it belongs to its network namespace, and goes with its socket, so none is
 * ever stale.
 */
const addressOf = (name: string): Buffer =>
  Buffer.from(`${String.fromCharCode(AF_UNIX)}\0${name.startsWith('/') ? '' : '\0'}${name}`);

/** A local socket that keeps message boundaries, carries descriptors, and never blocks. */
export class LocalSocket {
  constructor(readonly fd: number) {}

  /** Undefined if the name is taken. */
  static listen(name: string): LocalSocket | undefined {
    const socket = LocalSocket.attach('bind', name, [EADDRINUSE]);
    socket?.claim();
    return socket;
  }

  /** Undefined if nobody listens, or the listener is too busy. */
  static connect(name: string): LocalSocket | undefined {
    return LocalSocket.attach('connect', name, [ECONNREFUSED, EAGAIN]);
  }

  static pair(): LocalSocket[] {
    const ends = new Int32Array(2);
    syscall('socketpair', AF_UNIX, SOCK_SEQPACKET | CLOSE_ON_EXEC | NON_BLOCKING, 0, ends);
    return [...ends].map((fd) => new LocalSocket(fd));
  }

  private static attach(call: 'bind' | 'connect', name: string, expected: number[]): LocalSocket | undefined {
    const socket = new LocalSocket(syscall('socket', AF_UNIX, SOCK_SEQPACKET | CLOSE_ON_EXEC | NON_BLOCKING, 0));
    const address = addressOf(name);
    const result = trySyscall(call, socket.fd, address, address.length);
    if (result === 0) return socket;
    socket.close();
    if (!expected.includes(-result)) checked(call, result);
    return undefined;
  }

  /** Listens. Those who connect from now on see this process as their peer. */
  claim(): void {
    syscall('listen', this.fd, BACKLOG);
  }

  accept(): LocalSocket | undefined {
    const fd = trySyscall('accept4', this.fd, 0, 0, CLOSE_ON_EXEC | NON_BLOCKING);
    return fd === -EAGAIN ? undefined : new LocalSocket(checked('accept', fd));
  }

  /** Accepts from now on, and returns how to stop. While descriptors are short, connections wait. */
  onConnection(serve: (socket: LocalSocket) => void): () => void {
    let stop: () => void;
    const watcher = new Watcher(this.fd, () => {
      try {
        const socket = this.accept();
        if (socket) serve(socket);
      } catch {
        watcher.stop();
        const pause = setTimeout(() => {
          stop = this.onConnection(serve);
        }, OUT_OF_DESCRIPTORS_PAUSE_MS);
        stop = () => clearTimeout(pause);
      }
    });
    stop = () => watcher.stop();
    return () => stop();
  }

  peer(): { pid: number; uid: number } {
    return peerOf(this.fd);
  }

  /** The abstract name of the other end, or an empty one. */
  peerName(): string {
    const [address, size] = [Buffer.alloc(LONGEST_ADDRESS), Int32Array.of(LONGEST_ADDRESS)];
    syscall('getpeername', this.fd, address, size);
    return address.toString('latin1', addressOf('').length, size[0]);
  }

  /** False if the peer has gone, or does not read. */
  send(data: Uint8Array, fds: readonly number[] = []): boolean {
    return addon.sendMessage(this.fd, data, fds.length > 0 ? Int32Array.from(fds) : NO_FDS) >= 0;
  }

  receive(): Message | 'closed' | undefined {
    const length = addon.receiveMessage(this.fd, received, receivedFds.fill(-1));
    if (length === -EAGAIN) return undefined;
    const fds = receivedFds[0] < 0 ? [] : [...receivedFds].filter((fd) => fd >= 0);
    const message = { data: Buffer.allocUnsafe(Math.max(length, 0)), fds };
    received.copy(message.data);
    if (length > 0) return message;
    closeAll(message.fds);
    return 'closed';
  }

  close(): void {
    closeDescriptor(this.fd);
  }
}

export function closeAll(fds: readonly number[]): void {
  for (const fd of fds) closeDescriptor(fd);
}

/** Who is at the other end of a local socket. The process id is 0 if that is in a PID namespace that we cannot see into. */
export function peerOf(fd: number): { pid: number; uid: number } {
  const credentials = new Uint32Array(3);
  syscall('getsockopt', fd, SOL_SOCKET, SO_PEERCRED, credentials, Int32Array.of(credentials.byteLength));
  return { pid: credentials[0], uid: credentials[1] };
}

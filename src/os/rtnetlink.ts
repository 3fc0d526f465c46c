/** The kernel's messages about interfaces, addresses, routes and neighbours. Reading them needs no privilege. */

import { constants } from 'node:os';
import { checked, closeDescriptor, syscall, trySyscall } from './addon.js';
import { CLOSE_ON_EXEC, NON_BLOCKING } from './constants.js';
import { alignUp } from './struct.js';
import { Watcher } from './watch.js';

export const enum MessageType {
  Error = 2,
  Done = 3,
  NewLink = 16,
  DeleteLink = 17,
  GetLink = 18,
  NewAddress = 20,
  DeleteAddress = 21,
  GetAddress = 22,
  GetRoute = 26,
  NewNeighbour = 28,
  DeleteNeighbour = 29,
  GetNeighbour = 30,
}

export const enum Group {
  Links = 1,
  Neighbours = 3,
  Ipv4Addresses = 5,
  Ipv4Routes = 7,
  Ipv4Rules = 8,
  Ipv6Addresses = 9,
  Ipv6Routes = 11,
  Ipv6Rules = 19,
}

export interface RouteMessage {
  readonly type: MessageType;
  readonly body: Buffer;
}

const [AF_NETLINK, SOCK_RAW, NETLINK_ROUTE] = [16, 3, 0];
const [SOL_NETLINK, NETLINK_ADD_MEMBERSHIP] = [270, 1];
const [NLM_F_REQUEST, NLM_F_DUMP] = [1, 0x300];
const HEADER_BYTES = 16;
const { EAGAIN, ENOBUFS } = constants.errno;

/** The kernel fills no more than this at a time. */
const received = Buffer.alloc(32_768);

const openSocket = (): number => syscall('socket', AF_NETLINK, SOCK_RAW | CLOSE_ON_EXEC | NON_BLOCKING, NETLINK_ROUTE);

/** The messages of one datagram, or a negated errno. */
function receive(fd: number): RouteMessage[] | number {
  const length = trySyscall('read', fd, received, received.length);
  if (length < 0) return length;
  const data = Buffer.from(received.subarray(0, length));
  const messages: RouteMessage[] = [];
  for (let at = 0; at + HEADER_BYTES <= length; at += alignUp(data.readUInt32LE(at), 4))
    messages.push({
      type: data.readUInt16LE(at + 4),
      body: data.subarray(at + HEADER_BYTES, at + data.readUInt32LE(at)),
    });
  return messages;
}

/** The kernel answers within our own system calls, so this never waits. */
function exchange<T>(type: MessageType, flags: number, parts: Uint8Array[], read: (fd: number) => T): T {
  const request = Buffer.concat([Buffer.alloc(HEADER_BYTES), ...parts]);
  request.writeUInt32LE(request.length, 0);
  request.writeUInt16LE(type, 4);
  request.writeUInt16LE(NLM_F_REQUEST | flags, 6);
  const fd = openSocket();
  try {
    syscall('write', fd, request, request.length);
    return read(fd);
  } finally {
    closeDescriptor(fd);
  }
}

function receiveAnswer(fd: number): RouteMessage[] {
  const messages = receive(fd);
  if (typeof messages === 'number') checked('rtnetlink', messages);
  return messages as RouteMessage[];
}

/** The body of the answer, or a negated errno. */
export const ask = (type: MessageType, ...parts: Uint8Array[]): Buffer | number =>
  exchange(type, 0, parts, (fd) => {
    const [answer] = receiveAnswer(fd);
    return answer.type === MessageType.Error ? answer.body.readInt32LE() : answer.body;
  });

export const dump = (type: MessageType, ...parts: Uint8Array[]): Buffer[] =>
  exchange(type, NLM_F_DUMP, parts, (fd) => {
    const bodies: Buffer[] = [];
    for (;;) {
      for (const { type, body } of receiveAnswer(fd)) {
        if (type === MessageType.Error) checked('rtnetlink', body.readInt32LE());
        if (type === MessageType.Done) return bodies;
        bodies.push(body);
      }
    }
  });

/** Hears of changes from the event loop, or sooner by `drain`. It does not keep the process alive. */
export class Subscription {
  private readonly fd = openSocket();
  private watcher: Watcher;
  private isClosed = false;
  private isDraining = false;

  /** `onMessage` gets nothing if the socket has overrun, so that some are lost. */
  constructor(private readonly onMessage: (message: RouteMessage | undefined) => void) {
    const anyName = Uint16Array.of(AF_NETLINK, 0, 0, 0, 0, 0);
    syscall('bind', this.fd, anyName, anyName.byteLength);
    this.watcher = this.watch();
  }

  /** A sandbox may refuse. Its network does not change either. */
  join(...groups: Group[]): void {
    for (const group of groups)
      trySyscall('setsockopt', this.fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, Int32Array.of(group), 4);
  }

  /** A listener that calls this gets no further message before it has returned, so that their order is kept. */
  drain(): void {
    if (this.isDraining) return;
    this.isDraining = true;
    try {
      this.readAll();
    } finally {
      this.isDraining = false;
    }
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.watcher.stop();
    closeDescriptor(this.fd);
  }

  private readAll(): void {
    while (!this.isClosed) {
      const messages = receive(this.fd);
      if (typeof messages !== 'number') for (const message of messages) this.onMessage(message);
      else if (messages === -ENOBUFS) this.recover();
      else if (messages === -EAGAIN) return;
      else checked('rtnetlink', messages);
    }
  }

  private watch(): Watcher {
    const watcher = new Watcher(this.fd, () => this.drain());
    watcher.hold(false);
    return watcher;
  }

  /** What is still queued is older than the answers that the listener is about to ask for. An error ends a watcher. */
  private recover(): void {
    while (receive(this.fd) !== -EAGAIN);
    this.watcher.stop();
    this.watcher = this.watch();
    this.onMessage(undefined);
  }
}

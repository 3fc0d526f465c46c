/**
 * Tells a NIC that is late from one that has gone, which RoCE cannot. A probe is a TCP connection to the peer's address.
 * Its kernel accepts that even while the NIC waits for a core, and the NIC replies once it has caught up with its input.
 */

import { constants } from 'node:os';
import type { Gid } from '../model/gid.js';
import { closeDescriptor, trySyscall } from '../os/addon.js';
import {
  AF_INET,
  AF_INET6,
  CLOSE_ON_EXEC,
  NON_BLOCKING,
  SO_REUSEADDR,
  SOCK_STREAM,
  SOL_SOCKET,
} from '../os/constants.js';
import { NetworkNamespace } from '../os/network-namespace.js';
import { allowTentative, socketAddress } from '../os/udp.js';
import { Watcher } from '../os/watch.js';

/** Above the ports that Linux hands out, and not RoCE's own number, which programs like to use for their TCP. */
export const PROBE_PORT = 64_791;

const BACKLOG = 1024;
/** Further probes wait in the backlog, so that strangers cannot use up the descriptors. */
const MAX_UNANSWERED = 16;
const { EAGAIN, EALREADY, EINPROGRESS } = constants.errno;

/** Negative if it cannot be had. A NIC works without probes, so that is no error. */
function bindSocket(address: Gid, port: number): number {
  const fd = trySyscall('socket', address.isIpv4 ? AF_INET : AF_INET6, SOCK_STREAM | CLOSE_ON_EXEC | NON_BLOCKING, 0);
  if (fd < 0) return fd;
  const name = socketAddress(address.ip, port);
  trySyscall('setsockopt', fd, SOL_SOCKET, SO_REUSEADDR, Int32Array.of(1), 4);
  if (!address.isIpv4) allowTentative(fd);
  if (trySyscall('bind', fd, name, name.length) === 0) return fd;
  closeDescriptor(fd);
  return -1;
}

export class Probe {
  /** The peer's, once it has replied. */
  overruns = 0;

  constructor(
    private readonly fd: number,
    private readonly peer: Buffer,
    readonly close: () => void,
  ) {}

  poll(): 'connecting' | 'late' | 'replied' | 'absent' {
    const connected = trySyscall('connect', this.fd, this.peer, this.peer.length);
    if (connected === -EINPROGRESS || connected === -EALREADY) return 'connecting';
    const reply = Buffer.alloc(4);
    const length = trySyscall('read', this.fd, reply, reply.length);
    this.overruns = reply.readUInt32BE();
    if (length === -EAGAIN) return 'late';
    return length === reply.length ? 'replied' : 'absent';
  }
}

/** The probes that one NIC sends and receives. */
export class Probes {
  /** The event loop has found one waiting. */
  isPending = false;
  private readonly listener: number;
  private watcher: Watcher | undefined = undefined;
  private readonly sockets = new Set<number>();
  private unanswered = 0;
  private readonly network = NetworkNamespace.current;

  /** `onProbe` is called from the event loop. `overruns` counts the datagrams that the NIC's socket had no room for. */
  constructor(
    private readonly address: Gid,
    private readonly onProbe: () => void,
    readonly overruns: () => number,
  ) {
    this.listener = bindSocket(address, PROBE_PORT);
    if (this.listener < 0) return;
    this.sockets.add(this.listener);
    if (trySyscall('listen', this.listener, BACKLOG) === 0) this.watch();
  }

  send(peer: Gid): Probe | undefined {
    const fd = this.network.enter(() => bindSocket(this.address, 0));
    if (fd < 0) return undefined;
    this.sockets.add(fd);
    return new Probe(fd, socketAddress(peer.ip, PROBE_PORT), () => this.closeSocket(fd));
  }

  /** Returns how to reply to the next probe, if one has come. */
  accept(): (() => void) | undefined {
    this.isPending = false;
    if (!this.sockets.has(this.listener) || this.unanswered === MAX_UNANSWERED) return undefined;
    const fd = trySyscall('accept4', this.listener, 0, 0, CLOSE_ON_EXEC | NON_BLOCKING);
    if (fd === -EAGAIN) return this.watch();
    // Out of descriptors, the event loop would spin on the listener. Probes then wait for the engine's next step.
    if (fd < 0) return this.unwatch();
    this.sockets.add(fd);
    this.unanswered++;
    return () => {
      const reply = Buffer.alloc(4);
      this.unanswered--;
      if (!this.sockets.has(fd)) return;
      reply.writeUInt32BE(this.overruns());
      trySyscall('write', fd, reply, reply.length);
      this.closeSocket(fd);
    };
  }

  close(): void {
    this.unwatch();
    for (const fd of this.sockets) this.closeSocket(fd);
  }

  private watch(): undefined {
    if (this.watcher) return;
    this.watcher = new Watcher(this.listener, () => {
      this.isPending = true;
      this.onProbe();
    });
    this.watcher.hold(false);
  }

  private unwatch(): undefined {
    this.watcher?.stop();
    this.watcher = undefined;
  }

  private closeSocket(fd: number): void {
    if (this.sockets.delete(fd)) closeDescriptor(fd);
  }
}

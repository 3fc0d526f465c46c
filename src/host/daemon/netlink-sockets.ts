import { fchmodSync, fstatSync } from 'node:fs';
import { constants } from 'node:os';
import { Quota } from '../../nic/resources.js';
import { trySyscall } from '../../os/addon.js';
import { LocalSocket, ownUid } from '../../os/local-socket.js';
import { mayAdministerNetwork } from '../../os/privileges.js';
import { Watcher } from '../../os/watch.js';
import type { Client, Steps } from '../call.js';
import { answerDatagram, type Replies } from '../netlink/messages.js';
import type { Caller } from '../netlink/request.js';
import { DEVICE_MODE, NETLINK_NAME } from '../shim-protocol.js';
import type { Files } from './files.js';
import { JobQueue } from './job-queue.js';

const MAX_SOCKETS = 4096;
const LONGEST_PAUSE_MS = 128;
/** After so many, a socket waits for the others. */
const STEPS_PER_TURN = 1024;

const received = Buffer.alloc(65_536);

interface SocketOwner {
  schedule(turn: Steps): void;
  onClosed(error?: unknown): void;
}

/** The daemon's end of a program's socket. It reads a request only once the answer to the last has gone. */
class NetlinkSocket {
  private watcher: Watcher | undefined = undefined;
  private replies: Replies | undefined = undefined;
  /** A reply for which the socket had no room. */
  private unsent: Buffer | undefined = undefined;
  private pauseMs = 1;

  constructor(
    private readonly socket: LocalSocket,
    private readonly caller: Caller,
    private readonly owner: SocketOwner,
  ) {
    this.watch();
  }

  /** Looks for a request, unless it is at work on one. */
  wake(): void {
    if (!this.watcher) return;
    this.watcher.stop();
    this.watcher = undefined;
    this.owner.schedule(this.takeTurn());
  }

  private watch(): void {
    this.watcher = new Watcher(this.socket.fd, () => this.wake());
  }

  private *takeTurn(): Steps {
    try {
      for (let left = STEPS_PER_TURN; left > 0; left--) {
        const result = this.step();
        if (result === 'idle') return this.watch();
        if (result === 'closed') return this.close();
        if (result === 'full') return this.pause();
        yield;
      }
      this.owner.schedule(this.takeTurn());
    } catch (error) {
      this.close(error);
    }
  }

  private step(): 'idle' | 'closed' | 'full' | undefined {
    const { fd } = this.socket;
    if (this.unsent) {
      const sent = trySyscall('write', fd, this.unsent, this.unsent.length);
      if (sent < 0) return sent === -constants.errno.EAGAIN ? 'full' : 'closed';
      this.unsent = undefined;
      this.pauseMs = 1;
    } else if (this.replies) {
      const next = this.replies.next();
      if (next.done) this.replies = undefined;
      else this.unsent = next.value;
    } else {
      const length = trySyscall('read', fd, received, received.length);
      if (length <= 0) return length === -constants.errno.EAGAIN ? 'idle' : 'closed';
      const port = Number(this.socket.peerName().slice(NETLINK_NAME.length));
      this.replies = answerDatagram(Buffer.from(received.subarray(0, length)), port, this.caller);
    }
    return undefined;
  }

  private pause(): void {
    setTimeout(() => this.owner.schedule(this.takeTurn()), this.pauseMs);
    this.pauseMs = Math.min(2 * this.pauseMs, LONGEST_PAUSE_MS);
  }

  private close(error?: unknown): void {
    this.socket.close();
    this.owner.onClosed(error);
  }
}

/** The RDMA netlink sockets of all clients, by the inodes of the clients' ends. */
export class NetlinkSockets {
  private readonly sockets = new Map<bigint, NetlinkSocket>();
  private readonly quota = new Quota('netlink sockets', MAX_SOCKETS);
  private readonly jobs: JobQueue;

  constructor(
    private readonly files: Files,
    /** Answers wait for it, so that they list no object of a process that has ended. */
    private readonly teardown: JobQueue,
    afterWork: () => void,
  ) {
    this.jobs = new JobQueue(afterWork);
  }

  get size(): number {
    return this.sockets.size;
  }

  /** Returns the client's end. The caller passes it on, and closes it. */
  open({ pid, run, devices, launcher }: Client, uid: number): number {
    this.quota.check();
    const [ours, theirs] = LocalSocket.pair();
    fchmodSync(theirs.fd, DEVICE_MODE);
    const { ino } = fstatSync(theirs.fd, { bigint: true });
    const releases = devices.map(({ host }) => host.hold());
    const caller: Caller = {
      get devices() {
        return devices.filter(({ run }) => !run.isRemoved);
      },
      files: () => this.files.values(),
      // Another user could gain the capability in a user namespace of its own.
      isAdministrator: () => uid === ownUid() && mayAdministerNetwork(pid),
      explain: (line) => run.explain(line),
    };
    const owner: SocketOwner = {
      schedule: (turn) => this.teardown.afterwards(() => this.jobs.add(turn)),
      onClosed: (error) => {
        this.sockets.delete(ino);
        this.quota.used--;
        for (const release of releases) release();
        if (error) launcher?.tell({ type: 'warning', text: `a command failed: ${(error as Error).stack}` });
      },
    };
    this.sockets.set(ino, new NetlinkSocket(ours, caller, owner));
    this.quota.used++;
    return theirs.fd;
  }

  /** Calls back once a socket has had a turn, in which it answers a short request or begins a long answer. */
  afterTurn(inode: bigint, callback: () => void): void {
    this.sockets.get(inode)?.wake();
    this.teardown.afterwards(() => this.jobs.afterwards(callback));
  }
}

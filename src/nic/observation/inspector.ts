import { closeDescriptor, errorCodeOf } from '../../os/addon.js';
import { closeAll, LocalSocket, ownUid } from '../../os/local-socket.js';
import { createMemoryFile } from '../../os/memory.js';
import { ReadinessSet } from '../../os/readiness.js';
import type { Nic } from '../nic.js';
import { dumpOf } from './dump.js';
import { inspectorNameFor } from './inspector-name.js';
import { writeJson } from './json-file.js';
import { snapshotOf } from './snapshot.js';

const POLL_MS = 20;
/** Callers that have not asked yet. Past so many the oldest is dropped, since the descriptors are the program's. */
const MAX_CALLERS = 8;
const ANSWER = Buffer.from(JSON.stringify({ type: 'snapshot' }));

/** The program does not depend on being inspected, so a lack of descriptors or of memory is no error. */
function unlessShort(action: () => void): void {
  try {
    action();
  } catch (error) {
    if (errorCodeOf(error) === undefined) throw error;
  }
}

/** Answers its user's `verbwire stat` and `verbwire dump` for a NIC that runs in a program, as a daemon would. */
export class Inspector {
  private readonly ready = new ReadinessSet(() => {});
  /** The listener, and then the callers. */
  private readonly sockets = new Set<LocalSocket>();
  private nextPoll = 0;

  constructor(private readonly nic: Nic) {
    this.listen();
  }

  /** Does the event loop's part, for a program that polls and never returns to it. */
  poll(): void {
    const { now } = this.nic.engine.clock;
    if (now < this.nextPoll) return;
    this.nextPoll = now + POLL_MS;
    this.ready.serveReady();
  }

  close(): void {
    for (const socket of this.sockets) this.drop(socket);
  }

  private listen(): void {
    unlessShort(() => {
      const listener = LocalSocket.listen(inspectorNameFor(this.nic.port.address));
      if (listener) this.keep(listener, () => this.accept(listener));
    });
  }

  private keep(socket: LocalSocket, onReady: () => void): void {
    this.sockets.add(socket);
    this.ready.add(socket.fd, onReady);
  }

  private drop(socket: LocalSocket): void {
    this.sockets.delete(socket);
    this.ready.delete(socket.fd);
    socket.close();
  }

  private accept(listener: LocalSocket): void {
    try {
      const socket = listener.accept();
      if (socket?.peer().uid === ownUid()) this.keep(socket, () => this.serve(socket));
      else socket?.close();
      if (this.sockets.size > 1 + MAX_CALLERS) this.drop([...this.sockets][1]);
    } catch {
      // A caller that cannot be accepted would keep the listener readable. A new listener turns it away.
      this.close();
      this.listen();
    }
  }

  private serve(socket: LocalSocket): void {
    const message = socket.receive();
    if (message === undefined) return;
    if (message !== 'closed') {
      closeAll(message.fds);
      unlessShort(() => this.answer(socket, message.data.includes('"type":"dump"')));
    }
    this.drop(socket);
  }

  private answer(socket: LocalSocket, wantsDump: boolean): void {
    const { nic } = this;
    const report = wantsDump
      ? dumpOf(nic, () => process.pid)
      : snapshotOf(nic, { runsIn: 'program', link: 'udp' }, [[process, nic.queuePairs.values()]]);
    const fd = createMemoryFile('verbwire-snapshot');
    try {
      for (const steps = writeJson(fd, report); !steps.next().done; );
      socket.send(ANSWER, [fd]);
    } finally {
      closeDescriptor(fd);
    }
  }
}

import { randomInt } from 'node:crypto';
import { closeSync, writeFileSync } from 'node:fs';
import { Run } from '../../nic/run.js';
import { closeAll, type LocalSocket, type Message } from '../../os/local-socket.js';
import { createMemoryFile } from '../../os/memory.js';
import type { Launcher } from '../call.js';
import { type ControlMessage, type ControlRequest, sendControl, VERSION } from '../control.js';
import type { Daemon } from './daemon.js';
import { takeSnapshot } from './snapshot.js';

function parse(data: Buffer): Partial<ControlRequest> {
  try {
    return JSON.parse(data.toString());
  } catch {
    return {};
  }
}

/** The daemon's end of a connection from `verbwire run` or `verbwire stat`. */
export class ControlSession implements Launcher {
  run = new Run();
  private runId: number | undefined = undefined;

  constructor(
    private readonly daemon: Daemon,
    private readonly socket: LocalSocket,
  ) {}

  /** One that only watches does not keep the daemon alive. */
  get isClient(): boolean {
    return this.runId !== undefined;
  }

  onMessage({ data, fds }: Message): void {
    closeAll(fds);
    const { type, version, adapter = 'rxe' } = parse(data);
    if (version !== VERSION) {
      this.tell({ type: 'other-version', version: VERSION, pid: process.pid });
      if (type === 'run') this.daemon.stopIfIdle();
    } else if (type === 'run' && this.runId === undefined) {
      this.runId = randomInt(1, 2 ** 48);
      this.daemon.runs.set(this.runId, this);
      this.tell({
        type: 'running',
        run: this.runId,
        root: this.daemon.rootFor(adapter),
        linkProblem: this.daemon.plugIn(),
      });
    } else if (type === 'stat') {
      this.sendSnapshot();
    }
  }

  tell(message: ControlMessage, fds?: number[]): void {
    const isOpen = this.runId === undefined || this.daemon.runs.has(this.runId);
    if (isOpen) sendControl(this.socket, message, fds);
  }

  close(): void {
    if (this.runId !== undefined) this.daemon.runs.delete(this.runId);
  }

  private sendSnapshot(): void {
    const fd = createMemoryFile('verbwire-snapshot');
    writeFileSync(fd, JSON.stringify(takeSnapshot(this.daemon)));
    this.tell({ type: 'snapshot' }, [fd]);
    closeSync(fd);
  }
}

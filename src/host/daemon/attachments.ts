import type { Nic } from '../../nic/nic.js';
import type { QueuePair } from '../../nic/queues/queue-pair.js';
import type { Run } from '../../nic/run.js';
import type { RunGroup } from '../../nic/run-group.js';
import { peerOf } from '../../os/local-socket.js';
import { StreamSocket } from '../../os/stream-socket.js';
import type { RunDevice } from '../devices.js';
import type { Manifest } from '../manifest.js';

/** Each may take hundreds of descriptors, and up to a terabyte of the daemon's addresses. */
const MAX_ATTACHMENTS = 32;

/** A device that a family serves on a socket, to a front end such as a hypervisor. */
export interface Attachment {
  readonly queuePairs: readonly QueuePair[];
  close(): void;
}

/** What an attachment gets of the daemon. */
export interface AttachmentHost {
  readonly nic: Nic;
  readonly run: Run;
  warn(text: string): void;
  runEngine(): void;
  /** The front end has gone or was disconnected, and all that it had is freed. */
  onClosed(): void;
}

interface Entry {
  readonly run: Run;
  /** Of its front end. */
  readonly pid: number;
  /** Absent while the family's code is loaded, which most daemons never need. */
  attachment?: Attachment;
}

export class Attachments {
  private readonly entries = new Set<Entry>();

  constructor(private readonly manifests: readonly Manifest[]) {}

  /** Gives the front end at the other end of `fd` a device, for as long as it and the run last. */
  add(
    name: string | undefined,
    { host, run }: RunDevice,
    fd: number,
    settings: object,
    warn: (text: string) => void,
  ): void {
    const { entries } = this;
    const socket = new StreamSocket(fd);
    const load = this.manifests.find((manifest) => manifest.name === name)?.loadAttach;
    if (!load || entries.size === MAX_ATTACHMENTS) {
      socket.close();
      const why = load ? `one NIC serves ${MAX_ATTACHMENTS} at most` : 'its family has no device for a socket';
      warn(`a front end was turned away: ${why}`);
      return;
    }
    const entry: Entry = { run, pid: peerOf(fd).pid };
    const own = { nic: host.nic, run, warn, runEngine: () => host.runEngine(), onClosed: () => entries.delete(entry) };
    entries.add(entry);
    load().then(
      (attach) => {
        if (entries.has(entry)) entry.attachment = attach(socket, own, settings);
        else socket.close();
      },
      (error: Error) => {
        warn(`the daemon cannot load the ${name} device: ${error.message}`);
        entries.delete(entry);
        socket.close();
      },
    );
  }

  closeAllOf(group: RunGroup): void {
    for (const entry of this.entries)
      if (entry.run.group === group && this.entries.delete(entry)) entry.attachment?.close();
  }

  listOn(nic: Nic): { pid: number; queuePairs: readonly QueuePair[] }[] {
    return [...this.entries]
      .filter(({ run }) => run.nic === nic)
      .map(({ pid, attachment }) => ({ pid, queuePairs: attachment?.queuePairs ?? [] }));
  }
}

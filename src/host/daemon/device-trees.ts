import { existsSync, rmSync } from 'node:fs';
import { Run } from '../../nic/run.js';
import { RunGroup } from '../../nic/run-group.js';
import type { LocalSocket } from '../../os/local-socket.js';
import type { Host } from '../call.js';
import type { Device, RunDevice } from '../devices.js';
import { DeviceTree } from '../sysfs/device-tree.js';
import { JobQueue } from './job-queue.js';
import { createRoot, listenIn } from './root.js';

/** A process can first use a device after its run has ended. So many runs are remembered for that. */
const MAX_REMEMBERED_RUNS = 4096;

interface Entry {
  readonly devices: readonly Device[];
  readonly tree: DeviceTree;
  /** Its run, and the processes that are connected. */
  users: number;
  close(): void;
}

const isSame = (one: readonly Device[], other: readonly Device[]): boolean =>
  one.length === other.length &&
  one.every(({ family, host }, index) => family === other[index].family && host === other[index].host);

/** As a process sees them that has outlived its launcher. */
export function withDefaultSettings(devices: readonly Device[]): RunDevice[] {
  const group = new RunGroup();
  return devices.map((device) => ({ ...device, run: Run.join(group, device.host.nic) }));
}

/**
 * Each run has a tree to itself, since its faults show there. The tree lasts as long as its NICs, because a process may
 * outlive its run. Once nobody uses it, it goes to the next run with the same devices, which thus writes nothing.
 */
export class DeviceTrees {
  private readonly entries = new Set<Entry>();
  private readonly byRun = new Map<number, Entry>();
  private readonly writing: JobQueue;

  constructor(
    private readonly serve: (socket: LocalSocket, firstNic: Host) => void,
    runEngine: () => void,
  ) {
    this.writing = new JobQueue(runEngine);
  }

  /** The run must `hold` it. */
  obtain(runId: number, devices: readonly Device[]): DeviceTree {
    const { byRun } = this;
    // It may have gone with the TMPDIR of an earlier run.
    const isFree = (entry: Entry): boolean =>
      entry.users === 0 && isSame(entry.devices, devices) && existsSync(entry.tree.root);
    const entry = [...this.entries].find(isFree) ?? this.create(devices);
    byRun.set(runId, entry);
    if (byRun.size > MAX_REMEMBERED_RUNS) byRun.delete(byRun.keys().next().value as number);
    return entry.tree;
  }

  /** Keeps other runs from a run's tree, until the function that it returns is called. */
  hold(runId: number): () => void {
    const entry = this.find(runId);
    if (entry) entry.users++;
    return () => entry && entry.users--;
  }

  onRunEnded(runId: number): void {
    const entry = this.find(runId);
    entry?.tree.show(withDefaultSettings(entry.devices));
  }

  /** Resolves once the files show what has happened so far. */
  written(): Promise<void> {
    return new Promise((resolve) => this.writing.afterwards(resolve));
  }

  treeOf(runId: number): DeviceTree | undefined {
    return this.find(runId)?.tree;
  }

  devicesOf(runId: number): readonly Device[] | undefined {
    return this.find(runId)?.devices;
  }

  removeAllWith(nic: Host): void {
    for (const entry of this.entries) if (entry.devices.some(({ host }) => host === nic)) entry.close();
  }

  private find(runId: number): Entry | undefined {
    const entry = this.byRun.get(runId);
    return entry && this.entries.has(entry) ? entry : undefined;
  }

  private create(devices: readonly Device[]): Entry {
    const first = withDefaultSettings(devices.slice(0, 1));
    let tree!: DeviceTree;
    const root = createRoot((path) => {
      tree = new DeviceTree(path, first, (job) => this.writing.add(job));
    }).path;
    const listener = listenIn(root);
    const stopAccepting = listener?.onConnection((socket) => this.serve(socket, devices[0].host));
    const close = (): void => {
      this.entries.delete(entry);
      tree.close();
      stopAccepting?.();
      listener?.close();
      rmSync(root, { recursive: true, force: true });
    };
    const entry = { devices, tree, users: 0, close };
    this.entries.add(entry);
    return entry;
  }
}

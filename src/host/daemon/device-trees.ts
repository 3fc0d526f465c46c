import { existsSync, rmSync } from 'node:fs';
import type { LocalSocket } from '../../os/local-socket.js';
import type { Host } from '../call.js';
import type { Device } from '../devices.js';
import { createDeviceTree } from '../sysfs.js';
import { createRoot, listenIn } from './root.js';

/** A process can first use a device after its run has ended. So many runs are remembered for that. */
const MAX_REMEMBERED_RUNS = 4096;

export interface DeviceTree {
  readonly devices: readonly Device[];
  /** The folder that holds their part of /sys and /dev. */
  readonly root: string;
  close(): void;
}

const isSame = (one: readonly Device[], other: readonly Device[]): boolean =>
  one.length === other.length &&
  one.every(({ family, host }, index) => family === other[index].family && host === other[index].host);

/** Runs that see the same devices share a tree. It lasts as long as its NICs, since a process may outlive its run. */
export class DeviceTrees {
  private readonly trees = new Set<DeviceTree>();
  private readonly byRun = new Map<number, DeviceTree>();

  constructor(private readonly serve: (socket: LocalSocket, firstNic: Host) => void) {}

  obtain(runId: number, devices: readonly Device[]): DeviceTree {
    const { byRun } = this;
    // It may have gone with the TMPDIR of an earlier run.
    const known = [...this.trees].find((tree) => isSame(tree.devices, devices) && existsSync(tree.root));
    const tree = known ?? this.create(devices);
    byRun.set(runId, tree);
    if (byRun.size > MAX_REMEMBERED_RUNS) byRun.delete(byRun.keys().next().value as number);
    return tree;
  }

  devicesOf(runId: number): readonly Device[] | undefined {
    const tree = this.byRun.get(runId);
    return tree && this.trees.has(tree) ? tree.devices : undefined;
  }

  removeAllWith(nic: Host): void {
    for (const tree of this.trees) if (tree.devices.some(({ host }) => host === nic)) tree.close();
  }

  private create(devices: readonly Device[]): DeviceTree {
    const root = createRoot((path) => createDeviceTree(path, devices)).path;
    const listener = listenIn(root);
    const stopAccepting = listener?.onConnection((socket) => this.serve(socket, devices[0].host));
    const close = (): void => {
      this.trees.delete(tree);
      stopAccepting?.();
      listener?.close();
      rmSync(root, { recursive: true, force: true });
    };
    const tree = { devices, root, close };
    this.trees.add(tree);
    return tree;
  }
}

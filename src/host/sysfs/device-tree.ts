import { errorCodeOf } from '../../os/addon.js';
import type { Steps } from '../call.js';
import type { RunDevice } from '../devices.js';
import { FileTree } from './file-tree.js';
import { describeHost, describeLiveFiles } from './layout.js';

/** A cluster mounts the tree for programs that bypass the shim, and so never ask for new counters. */
const MOUNTED_REFRESH_MS = 1000;

/** A disk can fill up, and a temporary folder be cleaned out. The devices work on with stale files. */
function asDiskProblem(error: unknown): Error {
  if (errorCodeOf(error) === undefined) throw error;
  return error as Error;
}

/** A run's part of /sys and /dev, in a folder that the shim lays over them. Its files follow the devices. */
export class DeviceTree {
  private readonly files: FileTree;
  private devices: readonly RunDevice[] = [];
  private stopsWatching: (() => void)[] = [];
  private isUpdateDue = false;
  private refreshing: NodeJS.Timeout | undefined = undefined;

  /** It writes the devices at once, so give it few. `later` runs jobs in their order, between the engine's turns. */
  constructor(
    readonly root: string,
    devices: readonly RunDevice[],
    private readonly later: (job: Steps) => void,
  ) {
    this.files = new FileTree(root);
    for (const _ of this.files.become(describeHost(devices)));
  }

  /** Shows these devices from now on, each unless it is removed. Every event of theirs has the files looked at again. */
  show(devices: readonly RunDevice[], onShown?: (problem?: Error) => void): void {
    this.close();
    this.devices = devices;
    this.stopsWatching = devices.flatMap((device) => {
      const onChange = (): void => this.onChange(device);
      return [device.run.watch(onChange), device.host.nic.port.netdev?.watch(onChange) ?? []].flat();
    });
    if (devices[0]?.hostName !== undefined) this.refreshing = setInterval(() => this.refresh(), MOUNTED_REFRESH_MS);
    this.later(this.update(onShown));
  }

  /** Brings the files up to date at once, for a program that is about to read one. */
  refresh(): void {
    this.rewriteLiveFiles(this.devices);
    if (this.isUpdateDue) for (const _ of this.update());
  }

  close(): void {
    for (const stop of this.stopsWatching.splice(0)) stop();
    clearInterval(this.refreshing);
    this.devices = [];
  }

  private rewriteLiveFiles(devices: readonly RunDevice[]): void {
    try {
      this.files.rewrite(describeLiveFiles(devices));
    } catch (error) {
      asDiskProblem(error);
    }
  }

  private *update(onDone?: (problem?: Error) => void): Steps {
    let problem: Error | undefined;
    this.isUpdateDue = false;
    try {
      yield* this.files.become(describeHost(this.devices.filter(({ run }) => !run.isRemoved)));
    } catch (error) {
      problem = asDiskProblem(error);
    }
    this.rewriteLiveFiles(this.devices);
    onDone?.(problem);
  }

  /** A program that gets the event finds the new state, even if it reads past the shim. */
  private onChange(device: RunDevice): void {
    this.rewriteLiveFiles([device]);
    if (!this.isUpdateDue) this.later(this.update());
    this.isUpdateDue = true;
  }
}

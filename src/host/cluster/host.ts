import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { CLUSTER_FOLDER, type HostPlan } from '../../model/cluster.js';
import { bind, fresh, graft, type Mount, mountAll } from './mounts.js';
import { interfaceCommands } from './network.js';
import { onHost, runTool, tool } from './tools.js';

/** A host's namespaces, which last as long as one idle process in them. */
export class ClusterHost {
  private constructor(
    readonly plan: HostPlan,
    readonly pid: number,
  ) {}

  static async create(plan: HostPlan): Promise<ClusterHost> {
    const hold = ['/bin/sh', '-c', 'echo; read _'];
    const holder = spawn(tool('unshare'), ['--net', '--uts', '--ipc', '--mount', ...hold], { detached: true });
    const [said] = await Promise.race([holder.stdout, holder.stderr].map((stream) => once(stream, 'data')));
    const problem = String(said).trim();
    if (problem) throw new Error(`${plan.name} cannot be made (${problem}); see the limits in /proc/sys/user`);
    return new ClusterHost(plan, holder.pid as number);
  }

  /** Call this once it has its cables. */
  async configure(all: readonly HostPlan[]): Promise<void> {
    const enter = onHost(this.pid);
    await runTool([...enter, tool('hostname'), this.plan.name]);
    await runTool([...enter, tool('ip'), '-batch', '-'], interfaceCommands(this.plan, all));
    await mountAll(this.ownMounts(), enter);
    // The host's own /dev/shm has covered it.
    const temporary = resolve(tmpdir());
    if (temporary.startsWith('/dev/shm/')) mkdirSync(`/proc/${this.pid}/root${temporary}`, { recursive: true });
  }

  /** Programs that bypass libc, and so the shim, find the devices' files too. */
  async mountDevices(root: string): Promise<void> {
    const nodes = bind(join(root, 'dev/infiniband'), '/dev/infiniband');
    await mountAll([nodes, ...graft(join(root, 'sys'), '/sys', this.pid)], onHost(this.pid));
  }

  /** Libraries take two processes with one boot id or machine id for neighbours, and try shared memory. */
  private ownMounts(): Mount[] {
    const { name } = this.plan;
    const folder = join(CLUSTER_FOLDER, name);
    const sys = join(folder, 'sys');
    mkdirSync(sys, { recursive: true });
    const identity = {
      '/proc/sys/kernel/random/boot_id': randomUUID(),
      '/etc/machine-id': randomUUID().replaceAll('-', ''),
      '/etc/hostname': name,
    };
    const mounts: Mount[] = [
      fresh('tmpfs', '/dev/shm', 'mode=1777'),
      fresh('mqueue', '/dev/mqueue', 'defaults'),
      fresh('sysfs', sys, 'ro'),
      ...['class/net', 'devices/virtual/net'].map((path) => bind(join(sys, path), join('/sys', path))),
      ...Object.entries(identity).map(([path, text], index) => {
        writeFileSync(join(folder, String(index)), `${text}\n`);
        return bind(join(folder, String(index)), path);
      }),
    ];
    return mounts.filter(([, target]) => existsSync(target));
  }
}

import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { type ClusterSize, planHosts } from '../../model/cluster.js';
import { findProgram } from '../../os/executable.js';
import { reapOrphans } from '../../os/process.js';
import type { HostRequest } from '../control.js';
import { ENVIRONMENT_DEFAULTS } from './defaults.js';
import { ClusterHost } from './host.js';
import { replaceDev } from './mounts.js';
import { bridgeCommands, cableCommands } from './network.js';
import { admitSsh, installSsh, SSH_FOLDER } from './ssh.js';
import { onHost, runTool, tool } from './tools.js';

/** `nsenter` opens the working folder, which a user who has come by `sudo` may be unable to. */
function leaveClosedFolder(): void {
  try {
    accessSync('.', constants.R_OK | constants.X_OK);
  } catch {
    process.chdir('/');
  }
}

/** Hosts on a private network. Only an enclosed process can build them, and they go with it. */
export class Cluster {
  private constructor(
    private readonly hosts: readonly ClusterHost[],
    private readonly environment: NodeJS.ProcessEnv,
  ) {}

  /** `environment` has the adapter's defaults. */
  static async build(size: ClusterSize, environment: NodeJS.ProcessEnv = {}): Promise<Cluster> {
    const plans = planHosts(size);
    leaveClosedFolder();
    await replaceDev();
    await installSsh(plans);
    process.env.PATH = `${SSH_FOLDER}:${process.env.PATH ?? '/usr/bin:/bin'}`;
    const hosts = await Promise.all(plans.map(ClusterHost.create));
    const cables = hosts.flatMap(({ plan, pid }) => cableCommands(plan, pid));
    await runTool([tool('ip'), '-batch', '-'], [...bridgeCommands(plans[0]), ...cables]);
    await Promise.all(hosts.map((host) => host.configure(plans)));
    return new Cluster(hosts, environment);
  }

  /** For the daemon, which gives each its NICs. */
  get requests(): HostRequest[] {
    return this.hosts.map(({ plan, pid }) => ({ name: plan.name, pid, addresses: plan.addresses.map(String) }));
  }

  /** Takes the shim's variables for each host. From then on the hosts have their devices, and `ssh` leads to them. */
  async open(variables: readonly { VERBWIRE_ROOT: string }[]): Promise<void> {
    for (const [index, host] of this.hosts.entries()) admitSsh(host, variables[index]);
    await Promise.all(this.hosts.map((host, index) => host.mountDevices(variables[index].VERBWIRE_ROOT)));
  }

  /** Starts the cluster's command, on the first host. */
  spawn(program: string, args: readonly string[], { env = {}, ...options }: SpawnOptions): ChildProcess {
    // `nsenter` would report a missing program in its own name.
    const isMissing = findProgram(program) === undefined;
    const [file, ...words] = [...(isMissing ? [] : onHost(this.hosts[0].pid)), program, ...args];
    const child = spawn(file, words, { ...options, env: { ...ENVIRONMENT_DEFAULTS, ...this.environment, ...env } });
    reapOrphans(child.pid ?? 0);
    return child;
  }
}

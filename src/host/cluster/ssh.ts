/** Sets up `bin/cluster-ssh.sh`, and the names that it goes by. */

import { chmodSync, copyFileSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { CLUSTER_FOLDER, type HostPlan } from '../../model/cluster.js';
import { shellWord } from '../../model/text.js';
import { findProgram } from '../../os/executable.js';
import type { ClusterHost } from './host.js';
import { bind, graft, type Mount, mountAll } from './mounts.js';
import { onHost } from './tools.js';

export const SSH_FOLDER = join(CLUSTER_FOLDER, 'bin');
const HOSTS_FOLDER = join(CLUSTER_FOLDER, 'hosts');

/** A new root, as from debootstrap, has no /etc/hosts to mount over. */
function namesOf(plans: readonly HostPlan[]): Mount[] {
  const [etc, hasHosts] = [join(CLUSTER_FOLDER, 'etc'), existsSync('/etc/hosts')];
  const lines = plans.map(({ name, addresses }) => `${addresses[0]} ${name}\n`);
  mkdirSync(etc);
  writeFileSync(
    join(etc, 'hosts'),
    lines.join('') + (hasHosts ? readFileSync('/etc/hosts', 'utf8') : '127.0.0.1 localhost\n'),
  );
  return hasHosts ? [bind(join(etc, 'hosts'), '/etc/hosts')] : graft(etc, '/etc', process.pid);
}

/** Some programs look for the system's ssh by its path, so that is covered too. */
export async function installSsh(plans: readonly HostPlan[]): Promise<void> {
  const ssh = join(SSH_FOLDER, 'ssh');
  for (const folder of [SSH_FOLDER, HOSTS_FOLDER]) mkdirSync(folder);
  copyFileSync(new URL('../../../bin/cluster-ssh.sh', import.meta.url), ssh);
  chmodSync(ssh, 0o755);
  await mountAll([...namesOf(plans), ...(existsSync('/usr/bin/ssh') ? [bind(ssh, '/usr/bin/ssh')] : [])]);
}

/** The accounts that CI runs under often have a shell that refuses to work. */
function userShell(): string {
  const { SHELL = 'bash' } = process.env;
  return (['nologin', 'false'].includes(basename(SHELL)) ? undefined : findProgram(SHELL)) ?? '/bin/sh';
}

/** `variables` make a process part of the run on that host. The handover has the shim leave them alone. */
export function admitSsh({ plan, pid }: ClusterHost, variables: Record<string, string>): void {
  const exports = Object.entries(variables).map(([name, value]) => `${name}=${shellWord(value)}`);
  const enter = [...onHost(pid), '/bin/sh', '-c', 'cd "$0" 2>/dev/null; exec "$@"'].map(shellWord);
  const script = `enter() {
  export ${exports.join(' ')} VERBWIRE_HANDOVER=$$
  exec ${enter.join(' ')} "$PWD" ${shellWord(userShell())} "$@"
}
`;
  writeFileSync(join(HOSTS_FOLDER, plan.name), script);
  for (const address of plan.addresses) symlinkSync(plan.name, join(HOSTS_FOLDER, address.toString()));
}

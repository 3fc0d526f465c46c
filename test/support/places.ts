import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { HERE } from './nic.js';
import { inNamespace, start, succeed } from './processes.js';
import { inProject, scratchFolder } from './tools.js';

const NOBODY = 65_534;
const PACKAGE = ['package.json', 'bin', 'dist', 'build/verbwire.node', 'build/libverbwire-shim.so'];
export const { packages } = JSON.parse(readFileSync(inProject('package-lock.json'), 'utf8'));
/** But for koffi, which only the system provider loads. */
const DEPENDENCIES = Object.keys(packages).filter((path) => path && !packages[path].dev && !path.includes('koffi'));
const isRoot = process.getuid() === 0;

/** A copy of the built package that every user can run, in a folder of this name. Returns the folder. */
export function copyPackage(name = 'verbwire') {
  const folder = join(scratchFolder(), name);
  execFileSync('mkdir', [folder]);
  execFileSync('cp', ['-rL', '--parents', ...PACKAGE, ...DEPENDENCIES, folder], { cwd: inProject('.') });
  execFileSync('chmod', ['-R', 'a+rX', folder]);
  return folder;
}

let unprivileged = HERE;

/** The account of a user who is not root, with a copy of the package, since it may be unable to read the clone. */
export function asUser() {
  if (!isRoot || unprivileged !== HERE) return unprivileged;
  const folder = copyPackage();
  const become = ['setpriv', `--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups'];
  const home = scratchFolder();
  chmodSync(home, 0o777);
  const asNobody = (command) => [...become, 'env', '--chdir', home, `HOME=${home}`, `TMPDIR=${home}`, ...command];
  let node = process.execPath;
  if (!canRun(asNobody([node, '--version']))) {
    node = join(folder, 'node');
    if (!existsSync(node)) execFileSync('cp', [process.execPath, node]);
  }
  unprivileged = { verbwire: [node, join(folder, 'bin/verbwire.js')], wrap: asNobody };
  return unprivileged;
}

function canRun([file, ...args]) {
  try {
    execFileSync(file, args, { stdio: 'ignore' });
    return true;
  } catch {
    return false;
  }
}

/** The network namespace of a process. */
export function networkOf(pid) {
  const enter = ['nsenter', '--target', pid, '--net', ...(isRoot ? [] : ['--user', '--preserve-credentials'])];
  const wrap = (words) => [...enter, ...words];
  return { ...HERE, wrap, pid, shell: (script) => succeed(wrap(['sh', '-ec', script])) };
}

/** A network namespace with only `lo`, which lasts until the test file ends. Those `within` one can be joined by links. */
export async function newNetwork(within) {
  const hold = ['sh', '-c', 'ip link set lo up && echo up && exec cat'];
  const command = within ? within.wrap(['unshare', '--net', ...hold]) : inNamespace(...hold);
  const holder = start(command, { input: null, seconds: 900 });
  await holder.printed(/up/);
  holder.detach();
  return networkOf(holder.pid);
}

/**
 * Hosts on one Ethernet, each a network namespace with an `eth0`: `[{ address: '10.7.0.1', address6, place }, ...]`.
 * Each serves as a side.
 */
export async function newHosts(count, mtu = 4200) {
  const hub = await newNetwork();
  await hub.shell('ip link add hub type bridge mcast_snooping 0; ip link set hub up');
  return Promise.all(
    Array.from({ length: count }, async (_, index) => {
      const place = await newNetwork(hub);
      const [address, address6] = [`10.7.0.${index + 1}`, `fd07::${index + 1}`];
      await hub.shell(`ip link add port${index} mtu ${mtu} type veth peer name eth0 mtu ${mtu} netns ${place.pid}
        ip link set port${index} master hub up`);
      await place.shell(`ip address add ${address}/24 dev eth0; ip address add ${address6}/64 dev eth0 nodad
        ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0`);
      return Object.defineProperty({ address, place }, 'address6', { value: address6 });
    }),
  );
}

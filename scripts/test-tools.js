// The outside programs that the tests drive, and their installation.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const DEBIAN_PACKAGES = `busybox-static chromium cpio ethtool fio hwloc-nox ibverbs-providers ibverbs-utils
  infiniband-diags iperf3 iproute2 kmod pciutils
  libfabric-bin libibverbs-dev libjemalloc2 libmimalloc2.0 libopenmpi-dev librdmacm-dev libtcmalloc-minimal4
  openmpi-bin perftest python3-pyverbs python3-scapy
  qemu-system-x86 rdma-core rdmacm-utils strace time tshark ucx-utils`.split(/\s+/);

/** Environments from conda-forge, by their folder in build/. */
const CONDA_ENVIRONMENTS = {
  'rdma-core-65': 'rdma-core=65',
  'newest-node': 'nodejs',
  ucx: 'ucx',
  openmpi: 'openmpi',
  mpich: 'mpich',
};

export const condaFolder = (name) => fileURLToPath(new URL(`../build/${name}`, import.meta.url));

function succeeds(command, ...args) {
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  const { status, stderr } = spawnSync(command, args, { env, encoding: 'utf8', stdio: ['ignore', 'ignore', 'pipe'] });
  if (status !== 0 && stderr) console.error(stderr.trim());
  return status === 0;
}

function missingPackages() {
  const format = ['--show', '--showformat', `\${Package} \${db:Status-Status}\n`];
  const lines = spawnSync('dpkg-query', [...format, ...DEBIAN_PACKAGES], { encoding: 'utf8' }).stdout?.split('\n');
  return DEBIAN_PACKAGES.filter((name) => !lines?.includes(`${name} installed`));
}

function installPackages() {
  const missing = missingPackages();
  if (missing.length === 0) return true;
  const install = ['apt-get', 'install', '--yes', '--no-install-recommends', ...missing];
  if (process.getuid() === 0) {
    console.error(`test: installing ${missing.join(' ')}`);
    if (succeeds('apt-get', 'update') && succeeds(...install)) return true;
  }
  console.error(`test: the tests that need these packages cannot run. To install them:\n  sudo ${install.join(' ')}`);
  return false;
}

function installEnvironment([name, specification]) {
  const create = ['micromamba', 'create', '--yes', '--prefix', condaFolder(name), '-c', 'conda-forge', specification];
  if (existsSync(`${condaFolder(name)}/lib`) || succeeds(...create)) return true;
  console.error(`test: the tests that need ${specification} cannot run. To install it:\n  ${create.join(' ')}`);
  return false;
}

/** False if something is still missing, which it has then named. */
export const installTestTools = () =>
  [installPackages(), ...Object.entries(CONDA_ENVIRONMENTS).map(installEnvironment)].every(Boolean);

// The outside programs that the tests drive, and their installation.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const DEBIAN_PACKAGES = `busybox-static cargo chromium cmake cpio ethtool fio hwloc-nox ibverbs-providers ibverbs-utils
  infiniband-diags iperf3 iproute2 kmod pciutils
  libfabric-bin libibverbs-dev libjemalloc2 libmimalloc2.0 libopenmpi-dev librdmacm-dev libtcmalloc-minimal4
  openmpi-bin perftest python3-pytest python3-pyverbs python3-scapy python3-yaml
  qemu-system-x86 rdma-core rdmacm-utils shellcheck strace time tshark ucx-utils valgrind`.split(/\s+/);

/** Environments from conda-forge, by their folder in build/. */
const CONDA_ENVIRONMENTS = {
  actionlint: 'actionlint',
  'rdma-core-65': 'rdma-core=65',
  'newest-node': 'nodejs',
  ucx: 'ucx',
  openmpi: 'openmpi',
  mpich: 'mpich',
};

export const condaFolder = (name) => fileURLToPath(new URL(`../build/${name}`, import.meta.url));

function attempt(command, ...args) {
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  const { status, stderr, error } = spawnSync(command, args, {
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  if (status !== 0) console.error(error ? `test: cannot run ${command} (${error.code})` : stderr.trim());
}

function missingPackages() {
  const format = ['--show', '--showformat', `\${Package} \${db:Status-Status}\n`];
  const lines = spawnSync('dpkg-query', [...format, ...DEBIAN_PACKAGES], { encoding: 'utf8' }).stdout?.split('\n');
  return DEBIAN_PACKAGES.filter((name) => !lines?.includes(`${name} installed`));
}

function packageCommands() {
  const missing = missingPackages();
  return missing.length === 0 ? [] : [['apt-get', 'install', '--yes', '--no-install-recommends', ...missing]];
}

const environmentCommands = () =>
  Object.entries(CONDA_ENVIRONMENTS)
    .filter(([name]) => !existsSync(`${condaFolder(name)}/lib`))
    .map(([name, wanted]) => [
      'micromamba',
      'create',
      '--yes',
      '--prefix',
      condaFolder(name),
      '-c',
      'conda-forge',
      wanted,
    ]);

/** Installs what it can: Debian's packages take root, and the environments micromamba. */
export function installTestTools() {
  const packages = process.getuid() === 0 ? packageCommands() : [];
  for (const command of [
    ...packages.flatMap((install) => [['apt-get', 'update'], install]),
    ...environmentCommands(),
  ]) {
    console.error(`test: ${command.join(' ')}`);
    attempt(...command);
  }
}

/** The commands that install what is still missing. */
export const missingTestTools = () =>
  [...packageCommands().map((command) => ['sudo', ...command]), ...environmentCommands()].map((words) =>
    words.join(' '),
  );

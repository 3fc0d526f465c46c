import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { condaFolder } from '../../scripts/test-tools.js';

export const inProject = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const RDMA_CORE_65 = condaFolder('rdma-core-65');
/** The environment that puts rdma-core 65 in the place of Debian's libraries. */
export const ON_RDMA_CORE_65 = { LD_LIBRARY_PATH: `${RDMA_CORE_65}/lib` };
export const WITH_PROGRAMS_OF_65 = { ...ON_RDMA_CORE_65, PATH: `${RDMA_CORE_65}/bin:${process.env.PATH}` };
export const VERBS_HEADER = '/usr/include/infiniband/verbs.h';
/** For `needs`: the right to make network namespaces. */
export const NAMESPACES = 'network namespaces';

process.env.PATH += ':/usr/sbin:/sbin';

export const UNSHARE_NETWORK = ['unshare', '--net', ...(process.getuid() === 0 ? [] : ['--map-root-user'])];

function isPresent(tool) {
  if (tool === NAMESPACES) return spawnSync(UNSHARE_NETWORK[0], [...UNSHARE_NETWORK.slice(1), 'true']).status === 0;
  if (tool.startsWith('/')) return existsSync(tool);
  return process.env.PATH.split(':').some((folder) => existsSync(join(folder, tool)));
}

/** The options of a test that needs these programs or paths. Without one it is skipped, and in CI it fails. */
export function needs(...tools) {
  const missing = tools.filter((tool) => !isPresent(tool));
  if (missing.length === 0) return {};
  if (process.env.CI) throw new Error(`missing: ${missing.join(', ')}`);
  return { skip: `needs ${missing.join(', ')}` };
}

const folders = [];
process.on('exit', () => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

/** A new folder, which every user can read, and which goes when the test file ends. */
export function scratchFolder() {
  folders.push(mkdtempSync(join(tmpdir(), 'verbwire-test-')));
  chmodSync(folders.at(-1), 0o755);
  return folders.at(-1);
}

/** Compiles a C file of the project, such as `test/programs/x.c`, and returns the program's path. */
export function compile(source, ...flags) {
  const program = join(scratchFolder(), basename(source, '.c'));
  const common = ['-std=gnu11', '-D_GNU_SOURCE', '-O2', '-Wall', '-Wextra', '-Werror'];
  execFileSync('cc', [...common, '-o', program, inProject(source), ...flags]);
  return program;
}

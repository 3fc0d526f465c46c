// Installs the npm dependencies if they are missing, then builds the addon, the shim, the library and the examples.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

function run(command, ...args) {
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2] });
  if (error) console.error(`build: cannot run ${command} (${error.code}). On Debian: apt-get install build-essential`);
  if (status !== 0) process.exit(1);
}

const modified = (path) => (existsSync(path) ? statSync(path).mtimeMs : 0);

function compile(folder, output, ...flags) {
  const inputs = readdirSync('native', { recursive: true }).map((name) => `native/${name}`);
  if ([...inputs, 'scripts/build.js'].every((path) => modified(path) < modified(output))) return;
  const sources = inputs.filter((path) => path.startsWith(folder) && path.endsWith('.c'));
  const common = ['-std=gnu11', '-D_GNU_SOURCE', '-O3', '-g', '-Wall', '-Wextra', '-Werror', '-fvisibility=hidden'];
  // Running programs have the old file mapped, so it is replaced and not overwritten.
  run(process.env.CC ?? 'cc', ...common, '-shared', '-fPIC', '-o', `${output}.new`, ...sources, ...flags);
  renameSync(`${output}.new`, output);
}

if (modified('node_modules/.package-lock.json') < modified('package-lock.json')) run('npm', 'ci', '--include=dev');

mkdirSync('build', { recursive: true });
compile('native/addon/', 'build/verbwire.node', '-Inode_modules/node-api-headers/include', '-DNAPI_VERSION=8');
// The shim redefines libc's functions, and must accept the null paths that libc's headers rule out.
const interposing = ['-U_FORTIFY_SOURCE', '-fno-delete-null-pointer-checks', '-Wno-nonnull-compare'];
compile(
  'native/shim/',
  'build/libverbwire-shim.so',
  ...interposing,
  '-Wl,--version-script=native/shim/versions.map',
  '-ldl',
  '-pthread',
);

rmSync('dist', { recursive: true, force: true });
run('node_modules/.bin/tsc', '--project', '.');
run('node_modules/.bin/tsc', '--project', 'examples');

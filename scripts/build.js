// Installs the npm dependencies if they are missing, then builds what is out of date: addon, shim, library, examples.
// It writes only to standard error, since standard output belongs to the command that follows it.
import { spawnSync } from 'node:child_process';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const CC = process.env.CC || 'cc';

function run(command, ...args) {
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2] });
  const advice = command === CC ? '. It is the C compiler; on Debian: apt-get install build-essential' : '';
  if (error) console.error(`build: cannot run ${command} (${error.code})${advice}`);
  if (status !== 0) process.exit(1);
}

const lockedIn = (file) => (existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')).packages : {});

function installDependencies() {
  const installed = lockedIn('node_modules/.package-lock.json');
  const isMet = ([path, { version, optional }]) => !path || optional || installed[path]?.version === version;
  if (Object.entries(lockedIn('package-lock.json')).every(isMet)) return;
  // No dependency needs its script, and ours is this build. The other flags undo what an outer npm may hand down.
  run('npm', 'ci', '--ignore-scripts', '--include=dev', '--global=false', '--dry-run=false', '--loglevel=error');
}

/** With its folders, whose times tell of removed files. */
const treeOf = (folder) => [folder, ...readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`)];

/** `make` writes to the path that it is given. Running programs have the old file mapped, so it is not overwritten. */
function update(output, inputs, make) {
  const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  const made = modified(output);
  if ([...inputs, 'scripts/build.js', 'package-lock.json'].every((path) => modified(path) < made)) return;
  rmSync(`${output}.new`, { recursive: true, force: true });
  const begun = new Date();
  make(`${output}.new`);
  if (statSync(`${output}.new`).isDirectory()) rmSync(output, { recursive: true, force: true });
  renameSync(`${output}.new`, output);
  // An input that was saved meanwhile counts as newer.
  utimesSync(output, begun, begun);
}

function compileC(folder, output, ...flags) {
  const sources = treeOf(folder).filter((path) => path.endsWith('.c'));
  // A new warning of a user's newer compiler must not stop an installation.
  const isStrict = process.env.npm_lifecycle_event !== 'prepare';
  const warnings = ['-Wall', '-Wextra', ...(isStrict ? ['-Werror'] : [])];
  const common = ['-std=gnu11', '-D_GNU_SOURCE', '-O3', '-g', `-fdebug-prefix-map=${process.cwd()}=.`];
  run(CC, ...common, ...warnings, '-fvisibility=hidden', '-shared', '-fPIC', '-o', output, ...sources, ...flags);
}

/**
 * glibc 2.34 moved libdl and libpthread into libc, under versions that older systems lack. Linked against this stand-in
 * for the earlier library, a binary asks for the first version, which all of them have.
 */
function earlier(library, soname, functions) {
  if (process.arch !== 'x64' || !process.report.getReport().header.glibcVersionRuntime) return `-l${library}`;
  const path = `build/stand-ins/${library}`;
  mkdirSync('build/stand-ins', { recursive: true });
  writeFileSync(`${path}.map`, `GLIBC_2.2.5 { ${functions.join('; ')}; };\n`);
  writeFileSync(`${path}.c`, functions.map((name) => `void ${name}(void) {}\n`).join(''));
  run(CC, '-shared', '-fPIC', `-Wl,-soname=${soname},--version-script=${path}.map`, '-o', `${path}.so`, `${path}.c`);
  return `${path}.so`;
}

const libdl = () => earlier('dl', 'libdl.so.2', ['dlsym', 'dlvsym', 'dladdr']);
const libpthread = () => earlier('pthread', 'libpthread.so.0', ['pthread_create', 'pthread_detach', 'pthread_sigmask']);

const compileTypeScript = (project) => (output) =>
  run('node_modules/.bin/tsc', '--project', project, '--outDir', output);

installDependencies();
mkdirSync('build', { recursive: true });

update('build/verbwire.node', treeOf('native'), (output) =>
  compileC('native/addon', output, '-Inode_modules/node-api-headers/include', '-DNAPI_VERSION=8', libpthread()),
);
update('build/libverbwire-shim.so', treeOf('native'), (output) => {
  // The shim redefines libc's functions, and must accept the null paths that libc's headers rule out.
  const interposing = ['-U_FORTIFY_SOURCE', '-fno-delete-null-pointer-checks', '-Wno-nonnull-compare'];
  compileC('native/shim', output, ...interposing, '-Wl,--version-script=native/shim/versions.map', libdl(), '-pthread');
});
update('dist', [...treeOf('src'), 'tsconfig.json'], (output) => {
  for (const project of ['.', 'src/report/browser']) compileTypeScript(project)(output);
});
update('build/examples', [...treeOf('examples'), 'dist'], compileTypeScript('examples'));

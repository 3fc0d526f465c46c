// Writes the archive and the .deb, for users who have no Node, into the folder that is given or into build/package.
// Their contents are what `npm pack` would take, the dependencies, and the Node that runs this. Build first.
import { execFile } from 'node:child_process';
import * as fs from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const out = resolve(
  process.env.INIT_CWD ?? '',
  process.argv[2] ?? fileURLToPath(new URL('../build/package', import.meta.url)),
);
process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const readJson = (path) => JSON.parse(fs.readFileSync(path, 'utf8'));
const { name, version, description } = readJson('package.json');

const GLIBC = /^(ld-linux.*|lib(c|m|dl|rt|pthread)\.so\.\d+)$/;
/** The libraries that Node needs beside glibc, and Debian's packages of them. */
const CXX_RUNTIME = { 'libstdc++.so.6': 'libstdc++6', 'libgcc_s.so.1': 'libgcc-s1' };

async function run(command, ...args) {
  const env = { ...process.env, LC_ALL: 'C' };
  const { stdout } = await promisify(execFile)(command, args, { env, maxBuffer: 1 << 26 }).catch((error) => {
    throw new Error(error.code === 'ENOENT' ? `${command} is missing; see docs/install.md` : error.message.trim());
  });
  return stdout.trim();
}

function copy(from, to) {
  fs.mkdirSync(dirname(to), { recursive: true });
  fs.cpSync(from, to, { recursive: true, dereference: true });
}

async function addVerbwire(root) {
  const [{ files }] = Object.values(JSON.parse(await run('npm', 'pack', '--dry-run', '--json', '--ignore-scripts')));
  for (const { path } of files) copy(path, join(root, /^(docs\/|[^/]+\.md$)/.test(path) ? '' : 'lib/verbwire', path));
  copy('LICENSE', join(root, 'licenses/verbwire'));
  for (const [path, { dev }] of Object.entries(readJson('package-lock.json').packages)) {
    // Optional ones for other machines are not installed.
    if (!path || dev || !fs.existsSync(path)) continue;
    copy(path, join(root, 'lib/verbwire', path));
    const licence = fs.readdirSync(path).find((file) => /^licen[cs]e/i.test(file));
    if (licence) copy(join(path, licence), join(root, 'licenses', basename(path)));
  }
}

async function addNode(root) {
  const node = process.execPath;
  const advice = 'run this with another, such as Node 20 from nodejs.org or NodeSource';
  const libraries = Array.from((await run('ldd', node)).matchAll(/^\s*(\S+) => (.*?)( \(0x\w+\))?$/gm));
  const foreign = libraries.map(([, file]) => file).filter((file) => !GLIBC.test(file) && !(file in CXX_RUNTIME));
  if (foreign.length > 0) throw new Error(`${node} is not whole, since it needs ${foreign.join(', ')}; ${advice}`);
  const licence = ['../../LICENSE', '../../share/doc/nodejs/LICENSE']
    .map((path) => join(node, path))
    .find(fs.existsSync);
  if (!licence) throw new Error(`the licence of ${node} is not beside it; ${advice}`);
  copy(node, join(root, 'lib/node'));
  copy(licence, join(root, 'licenses/node'));
  for (const [, file, path] of libraries.filter(([, file]) => file in CXX_RUNTIME)) {
    copy(path, join(root, 'lib/c++', file));
    copy(`/usr/share/doc/${CXX_RUNTIME[file]}/copyright`, join(root, 'licenses', CXX_RUNTIME[file]));
  }
  copy('/usr/share/common-licenses/GPL-3', join(root, 'licenses/GPL-3'));
  const sources = await run(
    'dpkg-query',
    '--show',
    '--showformat',
    `\${Source} \${Version}\n`,
    ...Object.values(CXX_RUNTIME),
  );
  const origin = `lib/c++ is unchanged from the packing system. Its source is that system's package ${sources.split('\n')[0]}.\n`;
  fs.writeFileSync(join(root, 'licenses/README'), origin);
}

async function addCommand(root) {
  fs.mkdirSync(join(root, 'bin'));
  const flags = ['-std=gnu11', '-D_GNU_SOURCE', '-O2', '-Wall', '-Wextra', '-Werror', '-s'];
  const oldGlibc = process.arch === 'x64' ? ['-Wl,--wrap=__libc_start_main,--no-as-needed', '-l:libdl.so.2'] : [];
  await run(process.env.CC || 'cc', ...flags, '-o', join(root, 'bin', name), 'native/command/main.c', ...oldGlibc);
}

/** The newest glibc that any binary asks for. */
async function leastGlibc(root) {
  const paths = fs
    .readdirSync(root, { recursive: true })
    .filter((path) => /^(bin\/.*|lib\/node|.*\.(node|so))$/.test(path));
  const headers = await run('objdump', '--private-headers', ...paths.map((path) => join(root, path)));
  const needed = headers.matchAll(/^ {4}0x\w+ 0x\w+ \d+ GLIBC_2\.(\d+)/gm);
  return `2.${Math.max(...Array.from(needed, ([, minor]) => Number(minor)))}`;
}

/** Lays `root` out for dpkg in `tree`, without the C++ runtime, which dpkg sees to. */
async function layOutDeb(root, tree, architecture, glibc) {
  for (const folder of ['DEBIAN', 'usr/bin', 'usr/lib', `usr/share/doc/${name}`]) {
    fs.mkdirSync(join(tree, folder), { recursive: true });
  }
  await run('cp', '--archive', '--link', root, join(tree, 'usr/lib', name));
  fs.rmSync(join(tree, 'usr/lib', name, 'lib/c++'), { recursive: true, force: true });
  fs.symlinkSync(`../lib/${name}/bin/${name}`, join(tree, 'usr/bin', name));
  fs.symlinkSync(`../../../lib/${name}/docs`, join(tree, 'usr/share/doc', name, 'docs'));
  copy(join(root, 'licenses/verbwire'), join(tree, 'usr/share/doc', name, 'copyright'));
  const fields = {
    Package: name,
    Version: version,
    Architecture: architecture,
    Maintainer: `The ${name} project`,
    'Installed-Size': Number.parseInt(await run('du', '--summarize', '-k', join(tree, 'usr')), 10),
    Depends: `libc6 (>= ${glibc}), libstdc++6, libibverbs1, ibverbs-providers, librdmacm1`,
    Recommends: 'binutils, iproute2',
    Section: 'devel',
    Priority: 'optional',
    Description: description,
  };
  const lines = Object.entries(fields).map(([field, value]) => `${field}: ${value}\n`);
  fs.writeFileSync(join(tree, 'DEBIAN/control'), lines.join(''));
}

async function pack(stage) {
  const folder = `${name}-${version}-linux-${process.arch}`;
  const [root, tree] = [join(stage, folder), join(stage, 'deb')];
  const architecture = await run('dpkg', '--print-architecture');
  await addNode(root);
  await addCommand(root);
  await addVerbwire(root);
  const glibc = await leastGlibc(root);
  await layOutDeb(root, tree, architecture, glibc);
  // Whatever the packer's umask was, every user can run it.
  await run('chmod', '--recursive', 'a-s,u+w,a+rX,go-w', root, tree);
  const files = [`${folder}.tar.gz`, `${name}_${version}_${architecture}.deb`];
  await Promise.all([
    run(
      'tar',
      '-czf',
      join(stage, files[0]),
      '--sort=name',
      '--owner=0',
      '--group=0',
      '--numeric-owner',
      '-C',
      stage,
      folder,
    ),
    run('dpkg-deb', '--build', '--root-owner-group', '-Zgzip', '-z6', tree, join(stage, files[1])),
  ]);
  console.error(`package: with Node ${process.versions.node}, for glibc ${glibc} or later`);
  for (const file of files) {
    fs.renameSync(join(stage, file), join(out, file));
    console.log(join(out, file));
  }
}

try {
  fs.mkdirSync(out, { recursive: true });
  const stage = fs.mkdtempSync(join(out, '.stage-'));
  process.on('exit', () => fs.rmSync(stage, { recursive: true, force: true }));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
  await pack(stage);
} catch (error) {
  console.error(`package: ${error.message}`);
  process.exitCode = 1;
}

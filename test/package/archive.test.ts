import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { before, describe, test } from 'node:test';
import { asUser } from '../support/places.js';
import { freshAddress, inNamespace, run, succeed } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { actionSteps, YAML } from './support.js';

const { version } = JSON.parse(readFileSync(inProject('package.json'), 'utf8'));
const NAME = `verbwire-${version}-linux-${process.arch}`;

describe('npm run package', needs('dpkg-deb', 'objdump', 'ibv_devinfo'), () => {
  let [archive, deb] = ['', ''];
  const root = scratchFolder();
  const place = join(root, 'my tools');
  const verbwire = join(place, NAME, 'bin/verbwire');

  before(async () => {
    const packing = ['sh', '-c', 'umask 077; npm run --silent package -- "$0"', join(scratchFolder(), 'a folder')];
    const { stdout } = await succeed(packing, { cwd: inProject('.'), seconds: 300 });
    [archive, deb] = stdout.trimEnd().split('\n');
    mkdirSync(place);
    await succeed(['tar', '--extract', '--same-permissions', '--file', archive, '--directory', place]);
  });

  test("the archive's one folder has the command and the licences, and no Node to hide the user's", () => {
    assert.deepEqual([basename(archive), ...readdirSync(place)], [`${NAME}.tar.gz`, NAME]);
    assert.deepEqual(readdirSync(join(place, NAME, 'bin')), ['verbwire']);
    const licences = readdirSync(join(place, NAME, 'licenses'));
    const { dependencies } = JSON.parse(readFileSync(inProject('package.json'), 'utf8'));
    for (const name of ['verbwire', 'node', ...Object.keys(dependencies)])
      assert.ok(licences.includes(basename(name)), name);
  });

  test('it runs in a root that has only glibc and rdma-core', needs(NAMESPACES, 'chroot'), async () => {
    const { stdout: provided } = await succeed(['dpkg', '--listfiles', 'ibverbs-providers', 'librdmacm1']);
    const libraries = provided.match(/^.*\/(librxe-rdmav\d+\.so|librdmacm\.so\.1)$/gm);
    const programs = ['/usr/bin/ibv_devinfo', ...libraries];
    const { stdout: listed } = await succeed(['dpkg', '--listfiles', 'libc6']);
    const glibc = listed.match(/^.*\/lib(m|dl|pthread)\.so\.\d$/gm);
    const linked = (await succeed(['ldd', ...programs])).stdout.match(/\/\S+(?= \(0x)/g);
    for (const path of [...programs, ...glibc, ...linked, '/etc/libibverbs.d/rxe.driver']) {
      cpSync(realpathSync(path), join(root, path));
    }
    const script = `cd "$0"; mkdir -m 1777 proc dev tmp; mount --rbind /proc proc; mount --rbind /dev dev; exec "$@"`;
    const user = process.getuid() === 0 ? ['--userspec=65534:65534'] : [];
    const command = `/my tools/${NAME}/bin/verbwire`;
    const { stdout, stderr } = await succeed(
      inNamespace('unshare', '--mount', 'sh', '-ec', script, root, 'chroot', ...user, '.', command, 'doctor', '--json'),
      { env: { TMPDIR: '/tmp' } },
    );
    assert.match(JSON.parse(stdout).checks.at(-1).detail, /libibverbs opens rxe0/, stderr);
  });

  test('through a link, it hands a program its words and its variables as they are', async () => {
    const link = join(scratchFolder(), 'verbwire');
    symlinkSync(verbwire, link);
    const runs = ['env', '--ignore-environment', 'CARGO_BIN_EXE_my-tool=a b', link, 'run', '--address', freshAddress()];
    const { stdout } = await succeed(asUser().wrap([...runs, '--', '/usr/bin/env', 'WORD= "$*']));
    assert.match(stdout, /^CARGO_BIN_EXE_my-tool=a b$.*^WORD= "\$\*$/ms);
    assert.doesNotMatch(stdout, /LD_LIBRARY_PATH/);
  });

  test('a user who is not root gets a cluster from it', needs(NAMESPACES, 'ip'), async () => {
    const command = [verbwire, 'cluster', '--hosts', 2, '--', 'ssh', 'host2', 'hostname; ibv_devinfo'];
    assert.match((await succeed(asUser().wrap(command))).stdout, /^host2\n.*PORT_ACTIVE/s);
  });

  test("a cluster's hosts have names in a root with no /etc/hosts", needs(NAMESPACES, 'ip'), async () => {
    const script = 'mount --types tmpfs none /etc; echo kept > /etc/file; exec "$@"';
    const command = [verbwire, 'cluster', '--hosts', 2, '--', 'sh', '-c', 'getent hosts host2; cat /etc/file'];
    const { stdout } = await succeed(inNamespace('unshare', '--mount', 'sh', '-ec', script, 'sh', ...command));
    assert.match(stdout, /^10\.0\.0\.2 +host2\nkept\n$/);
  });

  test("a sweep from it names the archive's command", needs(NAMESPACES, 'ip'), async () => {
    const sweep = ['env', `PATH=${dirname(verbwire)}:/usr/bin`, 'verbwire', 'sweep', '--json', '--', 'ibv_devinfo'];
    const { stdout, stderr } = await run(asUser().wrap(sweep));
    assert.match(String(JSON.parse(stdout).cases[0].command), /^verbwire\b/, stderr);
  });

  test('a copy of the command alone says what is missing', async () => {
    const copy = join(scratchFolder(), 'bin/verbwire');
    cpSync(verbwire, copy);
    const { code, stderr } = await run([copy]);
    assert.match(stderr, /^verbwire: keep the archive's folder whole.*lib\/node: No such file/);
    assert.equal(code, 1);
  });

  test('the command needs no newer glibc than Node does', async () => {
    const { stdout } = await succeed(['objdump', '--private-headers', verbwire]);
    assert.ok(Math.max(...stdout.match(/(?<=GLIBC_2\.)\d+/g).map(Number)) <= 28, stdout);
  });

  test('the .deb holds the same, and asks for the libraries', async () => {
    const tree = scratchFolder();
    await succeed(['dpkg-deb', '--extract', deb, tree]);
    await succeed(['diff', '--recursive', '--exclude=c++', join(place, NAME), join(tree, 'usr/lib/verbwire')]);
    assert.equal((await succeed([join(tree, 'usr/bin/verbwire'), '--version'])).stdout, `${version}\n`);
    const { stdout } = await succeed(['dpkg-deb', '--field', deb, 'Depends']);
    assert.match(stdout, /^libc6 \(>= 2\.\d\d\), libstdc\+\+6, .*ibverbs-providers/);
  });

  test('the action installs the archive that it is given', needs(YAML), async () => {
    const folder = scratchFolder();
    const env = { ARCHIVE: archive, RUNNER_TEMP: folder, GITHUB_PATH: join(folder, 'path') };
    const step = (await actionSteps()).find(({ name }) => name === 'Install verbwire');
    await succeed(['bash', '-eo', 'pipefail', '-c', step.run], { env });
    assert.ok(existsSync(join(readFileSync(env.GITHUB_PATH, 'utf8').trim(), 'verbwire')));
  });
});

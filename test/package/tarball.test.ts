import assert from 'node:assert/strict';
import { existsSync, readFileSync, realpathSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';
import { condaFolder } from '../../scripts/test-tools.js';
import { freshAddress, run, succeed } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';
import { checkFirstSteps, locked, newProject, succeedAsUser } from './support.js';

const NEWEST_NODE = join(condaFolder('newest-node'), 'bin/node');
const BINARIES = ['build/verbwire.node', 'build/libverbwire-shim.so'];

let tarball = '';
let files = [];
let project = '';
const installed = (path) => join(project, 'node_modules/verbwire', path);

/** A PATH that has these programs and no others. */
function pathOf(...names) {
  const folder = scratchFolder();
  for (const name of names) {
    const places = process.env.PATH.split(':').map((place) => join(place, name));
    symlinkSync(realpathSync(places.find((place) => existsSync(place))), join(folder, name));
  }
  return folder;
}

before(async () => {
  const folder = scratchFolder();
  const { stdout } = await succeed(['npm', 'pack', '--json', '--pack-destination', folder], { cwd: inProject('.') });
  const [packed] = Object.values(JSON.parse(stdout));
  tarball = join(folder, packed.filename);
  files = packed.files.map(({ path }) => path);
  const tools = ['tsx', 'typescript', '@types/node'].map(locked);
  project = await newProject([tarball, ...tools], { PATH: pathOf('node', 'npm', 'sh'), CC: 'false' });
});

test('the tarball has the two binaries, and nothing else of the build or the tests', () => {
  const others = files.filter((path) => !/^(dist\/.*\.(js|d\.ts)|docs\/.*|(README|CHANGELOG)\.md)$/.test(path));
  assert.deepEqual(
    others.sort(),
    ['LICENSE', 'bin/cluster-ssh.sh', 'bin/verbwire.js', ...BINARIES, 'package.json'].sort(),
  );
});

test('installed with no compiler, it works for a user who is not root', needs('ibv_devinfo'), () =>
  checkFirstSteps(project),
);

test("each export's types are whole under the strictest settings, and tsc's output runs", async () => {
  const strictest = `strict exactOptionalPropertyTypes noUncheckedIndexedAccess verbatimModuleSyntax isolatedModules
    erasableSyntaxOnly declaration`.split(/\s+/);
  const compilerOptions = {
    ...Object.fromEntries(strictest.map((name) => [name, true])),
    ...{ target: 'es2022', lib: ['es2022'], types: [], module: 'nodenext', skipLibCheck: false, outDir: 'out' },
  };
  writeFileSync(join(project, 'direct.ts'), "export * from 'verbwire/direct';");
  writeFileSync(join(project, 'testing.ts'), "export * from 'verbwire/testing';");
  for (const name of ['hello', 'direct', 'testing']) {
    writeFileSync(join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions, files: [`${name}.ts`] }));
    await succeed([join(project, 'node_modules/.bin/tsc'), '--project', project]);
    const { output } = await succeedAsUser(project, 'node', `out/${name}.js`);
    assert.equal(output, name === 'hello' ? 'hello\nworld\n' : '');
  }
});

test('it works on the newest Node', needs(NEWEST_NODE, 'ibv_devinfo'), async (t) => {
  const verbwire = [NEWEST_NODE, installed('bin/verbwire.js')];
  const underRun = [...verbwire, 'run', '--address', freshAddress(), '--'];
  const quietly = async (...command) => {
    const { stdout, stderr } = await succeed(command, { cwd: project });
    assert.equal(stderr, '');
    return stdout;
  };
  assert.match(await quietly(...underRun, 'ibv_devinfo'), /PORT_ACTIVE/);
  assert.equal(await quietly(NEWEST_NODE, 'hello.ts'), 'hello\nworld\n');
  assert.match(await quietly(...verbwire, 'bench', '--seconds', 0.01), /64 KiB writes/);
  const twin = 'require(process.argv[1]).twinOf(Uint8Array.of(7).buffer)';
  assert.equal(await quietly(NEWEST_NODE, '-p', `new Uint8Array(${twin}).join()`, installed(BINARIES[0])), '7\n');
  for (const choice of ['thread=caller', 'thread=worker', 'provider=mana', 'provider=virtio', 'provider=system']) {
    await t.test(`check --${choice}`, async () => {
      const check = [...verbwire, 'check', `--${choice}`, '--only', '^(keys|notification):', '--json'];
      const { passed, failed } = JSON.parse(await quietly(...(choice.endsWith('system') ? underRun : []), ...check));
      assert.ok(passed > 0);
      assert.equal(failed, 0);
    });
  }
});

test('the binaries need no newer glibc than Node 20 does', needs('objdump'), async () => {
  const { stdout } = await succeed(['objdump', '--dynamic-syms', ...BINARIES.map(installed)]);
  // The headers of glibc 2.38 and later rename strtol and its kin, so a release is built on an older one.
  const needed = Array.from(stdout.matchAll(/\*UND\*.*GLIBC_2\.(\d+)\S* +(?!__isoc23_)(\w+)/g));
  assert.ok(needed.length > 0);
  assert.deepEqual(
    needed.filter(([, minor]) => Number(minor) > 28).map(([, , symbol]) => symbol),
    [],
  );
});

test('publint has nothing to say', async () => {
  const { code, output } = await run([inProject('node_modules/.bin/publint'), 'run', tarball, '--strict']);
  assert.match(output, /All good/);
  assert.equal(code, 0);
});

test('the lock file names no registry', () => {
  assert.doesNotMatch(readFileSync(inProject('package-lock.json'), 'utf8'), /"resolved"/);
});

test('a second build makes nothing again, and leaves standard output to the command after it', async () => {
  const times = () => ['dist/index.js', ...BINARIES].map((path) => statSync(inProject(path)).ctimeMs);
  const earlier = times();
  const { stdout } = await succeed(['npm', 'run', '--silent', 'build'], { cwd: inProject('.') });
  assert.deepEqual([stdout, times()], ['', earlier]);
});

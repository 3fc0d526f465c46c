import assert from 'node:assert/strict';
import { chmodSync, copyFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { socketNameFor } from '../../dist/host/control.js';
import { holdNic, startOn, succeedOn } from '../support/nic.js';
import { asUser, copyPackage } from '../support/places.js';
import { freshAddress, succeed } from '../support/processes.js';
import { compile, NAMESPACES, needs, ON_RDMA_CORE_65, scratchFolder, UNSHARE_NETWORK } from '../support/tools.js';
import { AS_ROOT, COMPILER, freshSide, scenario, TWO_AT_ONCE } from './support.js';

const life = (...words) => scenario('process-life', ...words);
const NOBODY = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];
const ALL = { ...COMPILER, ...needs('ibv_devinfo'), ...TWO_AT_ONCE };

/** A side whose daemon stays for the suite. */
function heldSide(more) {
  const side = freshSide(more);
  let release = () => {};
  before(async () => {
    release = await holdNic(side);
  });
  after(() => release());
  return side;
}

async function quietly(side, ...command) {
  const { stdout, stderr } = await succeedOn(side, ...command);
  assert.equal(stderr, '');
  return stdout;
}

describe('a process keeps its device', ALL, () => {
  const side = heldSide({ place: asUser() });
  const shell = (script, ...words) => quietly(side, 'sh', '-ec', script, 'sh', ...words);

  test('in children of _Fork and clone', () => quietly(side, ...life('forks_barely')));

  test("after dup2 and dup3 onto the shim's descriptors, also where those are low", () =>
    shell('"$@" 700 $0; ulimit -n 64; "$@" 48 $0'.replaceAll('$0', side.address), ...life('replaces_others')));

  test('in children with an environment of their own, however they start', () =>
    quietly(side, ...life('starts_children')));

  test('under env -i, and when a script sets LD_PRELOAD anew', async () => {
    const script = 'env -i ibv_devices; LD_PRELOAD=libm.so.6 ibv_devices; LD_PRELOAD=libm.so.6 printenv LD_PRELOAD';
    assert.match(await shell(script), /rxe0[\s\S]*rxe0.*\nlibm\.so\.6:[^:]*libverbwire-shim\.so\n$/);
  });

  test("and not that of a run whose variables it is handed, as MPICH's launcher does", async () => {
    const inner = freshAddress();
    const script = `variables=$(env | grep -E '^(VERBWIRE_|LD_PRELOAD)'); "$@" env $variables ibv_devinfo -v`;
    const stdout = await shell(script, ...side.place.verbwire, 'run', '--address', inner, '--');
    assert.ok(stdout.includes(`::ffff:${inner},`), stdout);
  });

  test("but the daemon of a nested run gets none of the outer run's variables", async () => {
    const { verbwire } = side.place;
    const address = ['--address', freshAddress()];
    const script = `cat /proc/$("$@" | sed 's/.*"pid":\\([0-9]*\\).*/\\1/')/maps`;
    const stat = [...verbwire, 'stat', '--json', ...address];
    const maps = await quietly(side, ...verbwire, 'run', ...address, 'sh', '-ec', script, 'sh', ...stat);
    assert.deepEqual([maps.includes('verbwire.node'), maps.includes('libverbwire-shim')], [true, false]);
  });

  test('in a new network or user namespace', needs(NAMESPACES), async () => {
    const script = `${UNSHARE_NETWORK.join(' ')} "$@"; unshare --map-root-user --net "$@"; unshare --user "$@"`;
    await quietly(freshSide(), 'sh', '-ec', script, 'sh', ...life('transfers'));
  });

  for (const [adapter, env] of Object.entries({ rxe: {}, mlx5: {}, mana: ON_RDMA_CORE_65 })) {
    test(`with another allocator, on ${adapter}`, needs(...Object.values(env)), async () => {
      const script = 'for name in tcmalloc_minimal.so.4 jemalloc.so.2 mimalloc.so.2; do LD_PRELOAD=lib$name "$@"; done';
      await quietly(freshSide({ adapter, env }), 'sh', '-ec', script, 'sh', ...life('transfers'));
    });
  }
});

describe("under a run of root's", { ...ALL, ...AS_ROOT }, () => {
  test("another user has the device, although the package and the umask are root's own", async () => {
    const folder = copyPackage();
    chmodSync(dirname(folder), 0o700);
    const wrap = (words) => ['sh', '-c', 'umask 077; exec "$@"', 'sh', ...words];
    const side = freshSide({ place: { wrap, verbwire: [process.execPath, join(folder, 'bin/verbwire.js')] } });
    const [program] = life();
    const script = `cd /; su nobody -s /bin/sh -c '${program} transfers'; runuser -u nobody ${program} transfers
      ${NOBODY.join(' ')} --reset-env ${program} transfers; ${program} changes_user`;
    await quietly(side, 'sh', '-ec', script);
  });

  test('a user who is no part of it is turned away', async () => {
    const side = freshSide();
    const holder = startOn(side, ['sh', '-c', 'echo "$LD_PRELOAD $VERBWIRE_ROOT"; cat'], { input: null });
    const [, shim, root] = await holder.printed(/(.+) (.+)\n/);
    const variables = [`VERBWIRE_ROOT=${root}`, `VERBWIRE_SOCKET=${socketNameFor(side.address)}`, 'VERBWIRE_RUN=1'];
    const guess = ['env', `LD_PRELOAD=${join(root, basename(shim))}`, ...variables, 'sh', '-c', '! ibv_devinfo'];
    assert.match((await succeed([...NOBODY, ...guess])).stderr, /^verbwire: .*only while a run of root's lasts\n/);
    holder.kill();
  });
});

describe('one line says so where a program has no device:', ALL, () => {
  const side = heldSide({ place: asUser() });
  const lister = (...flags) => compile('test/programs/lists-devices.c', ...flags);
  const stderrOf = async (...command) => (await startOn(side, command).ended).stderr;

  function setUserId(program) {
    const copy = join(scratchFolder(), basename(program));
    copyFileSync(program, copy);
    chmodSync(copy, 0o4755);
    return copy;
  }

  test('a static one, unless it has no use for a device', needs('/bin/busybox'), async () => {
    const program = lister('-static', '-DSTATIC');
    const line = /^verbwire: \S+lists-devices has no RDMA device: it is statically linked.*link it dynamically.*\n$/;
    assert.match(await stderrOf(program), line);
    assert.match(await stderrOf('sh', '-c', 'busybox true; "$0" 2>/dev/null; env "$0"', program), line);
    assert.match(await quietly(side, 'busybox', 'sh', '-c', 'ibv_devices'), /rxe0/);
  });

  test('one that is set-user-ID, as sudo is, unless it has no use for a device', AS_ROOT, async () => {
    const [sudo, unrelated] = ['/usr/bin/env', '/bin/true'].map(setUserId);
    const line = /^verbwire: \S+env has no RDMA device: it is set-user-ID.*put sudo before verbwire.*\n$/;
    assert.match(await stderrOf(sudo, 'true'), line);
    assert.match(await stderrOf('sh', '-c', `${unrelated}; ${sudo} true; ${sudo} true`), line);
  });

  test('one that loads libibverbs with RTLD_DEEPBIND, and the advice works', async () => {
    const program = lister();
    const { stdout, stderr } = await succeedOn(side, program, 'librdmacm.so.1', 'deep');
    assert.equal(stdout, '0\n');
    const [, advice] = /^verbwire: process \d+ has no RDMA device: .*RTLD_DEEPBIND.* set (\S+)\n$/.exec(stderr);
    const script = `$0 libibverbs.so.1; $0 libm.so.6 deep; ${advice} $0 libibverbs.so.1 deep`;
    assert.equal(await quietly(side, 'sh', '-ec', script, program), '1\n0\n1\n');
  });

  test('one that has outlived its run and the daemon', async () => {
    const script = '(while [ -d $VERBWIRE_ROOT ]; do sleep 0.1; done; /bin/true; ibv_devices 2>&1 | grep verbwire) &';
    const { stdout, stderr } = await succeedOn(freshSide(), 'sh', '-c', script);
    assert.match(stdout, /^verbwire: process \d+ has no RDMA device: .*after the end of its run.*\n$/);
    assert.equal(stderr, '');
  });
});

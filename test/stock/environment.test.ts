import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { HERE, holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { onCm, runPair } from '../support/pairs.js';
import { asUser, copyPackage } from '../support/places.js';
import { run, until, VERBWIRE } from '../support/processes.js';
import { NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65, scratchFolder, UNSHARE_NETWORK } from '../support/tools.js';
import { AS_ROOT, COMPILER, freshSide, scenario, TWO_AT_ONCE } from './support.js';

const life = (...words) => scenario('process-life', ...words);

/** A place where a shell runs `script` before each command. */
const after = (script, place = HERE) => ({
  ...place,
  wrap: (words) => place.wrap(['bash', '-ec', `${script}; exec "$@"`, 'bash', ...words]),
});

/** The same, with mounts of its own. */
const afterMounts = (script, verbwire = VERBWIRE) =>
  after(script, {
    verbwire,
    wrap: (words) => [...UNSHARE_NETWORK, '--mount', 'sh', '-ec', 'ip link set lo up; exec "$@"', 'sh', ...words],
  });

async function refusal(side) {
  const { code, stdout, stderr } = await startOn(side, ['echo', 'ran']).ended;
  assert.deepEqual({ code, stdout }, { code: 1, stdout: '' });
  assert.match(stderr, /^verbwire: .*\n$/);
  return stderr;
}

async function problemsOf({ address, place }) {
  const { stdout } = await run(place.wrap([...place.verbwire, 'doctor', '--json', '--address', address]));
  const problems = JSON.parse(stdout).checks.filter(({ status }) => status === 'problem');
  return problems.map(({ name, detail }) => `${name}: ${detail}`).join('\n');
}

describe('resource limits:', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  test('a run works under many at once, and its program keeps them', async () => {
    const place = after('ulimit -v 4000000 -d 1000000 -s 512 -l 64 -t 100 -n 256; ulimit -S -f 0', asUser());
    const script = '"$@"; ulimit -f; ulimit -v';
    const { output } = await succeedOn(freshSide({ place }), 'sh', '-ec', script, 'sh', ...life('transfers'));
    assert.equal(output, '0\n4000000\n');
  });

  test('a small `ulimit -f` serves other runs too, and is named when the rings outgrow it', async () => {
    const side = freshSide();
    const release = await holdNic({ ...side, place: after('ulimit -f 512') });
    await succeedOn({ ...side, adapter: 'mlx5' }, ...life('transfers'));
    const { stderr } = await succeedOn(side, ...life('runs_out_of_rings'));
    assert.match(
      stderr,
      /^verbwire: .* out of room for rings: `ulimit -f` is 512 KiB for the run that started it.*\n$/,
    );
    release();
  });

  test("an idle daemon makes room for one with a later run's looser limits", async () => {
    const side = freshSide();
    await succeedOn({ ...side, place: after('ulimit -f 512') }, 'true');
    const { stderr } = await startOn(side, life('runs_out_of_rings')).ended;
    assert.match(stderr, /^runs_out_of_rings:\d+: not so: \+\+count < COUNT/);
  });

  test('a `ulimit -f` that is too small starts no daemon, but can use one', async () => {
    const side = freshSide({ place: after('ulimit -f 8') });
    assert.match(await refusal(side), /`ulimit -f` is 8 KiB, and .* need 512 KiB/);
    assert.match(await problemsOf(side), /^limits: `ulimit -f` is 8 KiB/);
    const release = await holdNic({ address: side.address });
    await succeedOn(side, ...life('transfers'));
    release();
  });

  // Node's loader decides how many descriptors the start takes, and that differs by its version.
  for (const limit of [24, 64]) {
    test(`\`ulimit -n ${limit}\` works or is named`, async () => {
      const side = freshSide({ place: after(`ulimit -n ${limit}`) });
      const { code, stderr } = await startOn(side, life('transfers')).ended;
      assert.match(stderr, code === 0 ? /^$/ : /^verbwire: .*`ulimit -n`/);
    });
  }

  test('a daemon that is out of descriptors says so, also to a new run, and goes on', async () => {
    const side = freshSide();
    const release = await holdNic({ ...side, place: after('ulimit -n 256') });
    const greedy = startOn(side, life('runs_out_of_channels'), { input: null });
    const line = /^verbwire: .* out of descriptors: `ulimit -n` is 256 for the run that started it/m;
    await greedy.printed(/full/);
    await greedy.printed(line);
    assert.match(await refusal(side), line);
    greedy.child.stdin.end();
    await greedy.succeeded();
    await until('the files to be closed', async () => (await statOf(side)).objects.qp === 0);
    await succeedOn(side, ...life('transfers'));
    release();
  });

  test('a `ulimit -u` with no room for the daemon is named', AS_ROOT, async () => {
    // The limit counts all threads of a user, so this is one who has no others.
    const user = ['setpriv', `--reuid=${100_000 + process.pid}`, '--regid=65534', '--clear-groups'];
    const place = after('cd /; ulimit -u 20', { ...asUser(), wrap: (words) => [...user, ...words] });
    assert.match(await refusal(freshSide({ place })), /`ulimit -u` is 20, and the NIC's daemon needs \d+ more threads/);
  });

  test("a daemon's death names the limits that it had", async () => {
    const side = freshSide({ place: after('ulimit -t 100') });
    const program = startOn(side, ['sh', '-c', 'echo started; cat'], { input: null });
    await program.printed(/started/);
    process.kill((await statOf(side)).pid, 'SIGKILL');
    await program.printed(/has died, perhaps because `ulimit -t` is 100 s/);
    program.kill();
  });
});

describe('the temporary folder:', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  const transfersAndRoot = ['sh', '-ec', '"$@"; echo $VERBWIRE_ROOT', 'sh'];
  const rootOf = async (place) =>
    (await succeedOn(freshSide({ place }), ...transfersAndRoot, ...life('transfers'))).output;

  test('a relative one works, also with any umask, and is left empty', async () => {
    const folder = scratchFolder();
    assert.ok((await rootOf(after(`cd ${folder}; export TMPDIR=.; umask 777`))).startsWith(`${folder}/verbwire-`));
    await until('an empty folder', () => readdirSync(folder).length === 0);
  });

  const UNFIT = {
    'is full': 'mount -t tmpfs -o nr_inodes=12 none $TMPDIR',
    'is read-only': 'mount -t tmpfs -o ro none $TMPDIR',
    'is noexec': 'mount -t tmpfs -o noexec none $TMPDIR',
    'has a space': 'TMPDIR="$TMPDIR/a b"; mkdir "$TMPDIR"',
    'has a long path': `TMPDIR=$TMPDIR${`/${'x'.repeat(200)}`.repeat(5)}; mkdir -p $TMPDIR`,
  };
  let spaced = '';
  for (const [fault, script] of Object.entries(UNFIT)) {
    test(`one that ${fault} is passed over, and left empty`, needs(NAMESPACES), async () => {
      // From such a folder, the shim is preloaded by its copy.
      spaced ||= join(copyPackage('my work'), 'bin/verbwire.js');
      const place = afterMounts(`export TMPDIR=${scratchFolder()}; ${script}`, [process.execPath, spaced]);
      const { output } = await succeedOn(
        freshSide({ place }),
        'sh',
        '-ec',
        '"$@"; ls -A "$TMPDIR"',
        'sh',
        ...life('transfers'),
      );
      assert.equal(output, '');
    });
  }

  test('each is named if none will do', needs(NAMESPACES), async () => {
    const script = `export TMPDIR=/no/such; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp
      mount -t tmpfs -o size=4k none /dev/shm`;
    const side = freshSide({ place: afterMounts(script) });
    const causes = /no temporary folder .*\/no\/such: no such file.*\/tmp: read-only.*\/dev\/shm: no space left/;
    assert.match(await refusal(side), causes);
    assert.match(await problemsOf(side), causes);
  });
});

test('a run works in a deleted folder, with closed standard descriptors and NODE_OPTIONS', COMPILER, async () => {
  const script = `cd ${scratchFolder()}; rmdir $PWD; export TMPDIR=. NODE_OPTIONS='--max-old-space-size=32 --preserve-symlinks'
    exec <&- >&- 2>&-`;
  const closed = ['sh', '-c', 'exec "$@" <&- >&- 2>&-', 'sh'];
  await succeedOn(freshSide({ place: after(script) }), ...closed, ...life('transfers'));
});

const RSPRELOAD = `${RDMA_CORE_65}/lib/rsocket/librspreload.so`;

test('iperf3 moves its data over librspreload', needs('iperf3', RSPRELOAD), async () => {
  const iperf3 = ['env', `LD_PRELOAD=${RSPRELOAD}`, 'iperf3'];
  const pair = {
    server: (port) => [...iperf3, '--server', '--one-off', '--version4', '--port', port],
    client: (port, host) => [...iperf3, '--client', host, '--port', port, '--bytes', '1M', '--json'],
    ready: onCm,
  };
  const { client } = await runPair(pair, freshSide({ env: ON_RDMA_CORE_65 }));
  assert.ok(JSON.parse(client.stdout).end.sum_received.bytes > 500_000, client.stdout);
});

test('a preloaded AddressSanitizer does not report on the launcher', COMPILER, async () => {
  const LD_PRELOAD = (await run(['cc', '-print-file-name=libasan.so'])).stdout.trim();
  const { code, stderr } = await startOn(freshSide({ env: { LD_PRELOAD } }), ['sh', '-c', 'exit 7']).ended;
  assert.deepEqual({ code, stderr }, { code: 7, stderr: '' });
});

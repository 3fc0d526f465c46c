import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { chmodSync, copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';
import { needsCluster } from '../cluster/support.js';
import { COMPILER, TWO_AT_ONCE } from '../stock/support.js';
import { asUser } from '../support/places.js';
import { inNamespace, run, start, succeed, until } from '../support/processes.js';
import { compile, inProject, scratchFolder } from '../support/tools.js';

const SOURCE = 'test/programs/error-paths.c';

/** The limit is that of a user namespace of the test's own. */
const WITHOUT_NAMESPACES = [
  ...['unshare', '--map-root-user', '--net', 'sh', '-ec'],
  'ip link set lo up; echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"',
  'sh',
];

function startSweep(words, { within = [], ...options } = {}) {
  const { wrap, verbwire } = asUser();
  return start(wrap([...within, ...verbwire, 'sweep', ...words]), { seconds: 300, ...options });
}

function writableFolder() {
  const folder = scratchFolder();
  chmodSync(folder, 0o777);
  return folder;
}

/** Each element's name and attributes, as an XML parser that we did not write sees them. */
async function elementsOf(path) {
  const script =
    'import json, sys, xml.etree.ElementTree as x\nprint(json.dumps([[e.tag, e.attrib] for e in x.parse(sys.argv[1]).iter()]))';
  return JSON.parse((await succeed(['python3', '-c', script, path])).stdout);
}

const functionsOf = (stack) => stack.map((frame) => frame.function);

const processesWith = (mark) =>
  readdirSync('/proc').filter((pid) => {
    try {
      return (
        readFileSync(`/proc/${pid}/environ`, 'latin1').includes(mark) &&
        !/daemon/.test(readFileSync(`/proc/${pid}/comm`))
      );
    } catch {
      return false;
    }
  });

describe('a sweep', { ...COMPILER, ...needsCluster('python3', 'addr2line'), ...TWO_AT_ONCE }, () => {
  let program = '';
  before(() => {
    program = compile(SOURCE, '-g', '-O0', '-libverbs');
  });

  test('finds a crash, a hang and a leak, with their stacks and commands that repeat them', async () => {
    const folder = writableFolder();
    const [junit, oddlyNamed] = [join(folder, 'junit.xml'), join(folder, `<a&'"\x1b $b`)];
    copyFileSync(program, oddlyNamed);
    const { code, stdout } = await startSweep(['--json', '--junit', junit, '--jobs', 3, '--', oddlyNamed, 'alone'])
      .ended;
    const { cases, planned } = JSON.parse(stdout);
    assert.deepEqual([code, cases.length], [1, planned]);
    const ruled = (pattern) => cases.filter(({ rule }) => pattern.test(rule));
    for (const [pattern, count] of [
      [/modify_qp/, 1],
      [/^complete/, 2],
      [/^link-down/, 2],
      [/^event/, 2],
      [/^unplug/, 2],
    ])
      assert.equal(ruled(pattern).length, count, `${pattern}`);
    assert.equal(ruled(/create_qp/)[0].outcome, 'failed');
    assert.equal(ruled(/destroy_qp/)[0].outcome, 'recovered');

    const [leak, hang, crash, ...others] = cases.filter(({ outcome }) => !/recovered|failed/.test(outcome));
    assert.deepEqual([leak.outcome, hang.outcome, crash.outcome, others], ['leaked', 'hung', 'crashed', []]);
    assert.deepEqual(functionsOf(leak.stack).slice(0, 3), ['ibv_create_cq', 'leaky_set_up', 'alone']);
    assert.match(leak.reason, /1 pd more/);
    assert.match(functionsOf(hang.threads[0].stack).join(), /mutex_lock.*locked_register,alone,main/);
    const line =
      1 +
      readFileSync(inProject(SOURCE), 'utf8')
        .split('\n')
        .findIndex((text) => /The crash/.test(text));
    assert.deepEqual([crash.threads[0].stack[0].function, crash.threads[0].stack[0].line], ['careless_poll', line]);

    const elements = await elementsOf(junit);
    assert.equal(elements.filter(([tag]) => tag === 'testcase').length, planned);
    assert.deepEqual(
      elements.flatMap(([tag, { type }]) => (tag === 'failure' ? type : [])),
      ['leaked', 'hung', 'crashed'],
    );

    assert.doesNotMatch(crash.command, /\p{Cc}/u);
    const repeat = ({ command }, then = '') => start(inNamespace(...asUser().wrap(['sh', '-c', `${command}${then}`])));
    assert.equal((await repeat(crash).ended).code, 139);
    assert.match((await repeat(leak).succeeded()).stderr, /"leftOpen": {\s+"pd": 2/);
    const hanging = repeat(
      hang,
      ` & until ${asUser().verbwire.join(' ')} fault list | grep ' 1$'; do :; done; kill $!; wait $!`,
    );
    assert.equal((await hanging.ended).code, 143);
  });

  test('takes a script with a server and a client, on one port and one name of a file', async () => {
    const script = `mkfifo $TMPDIR/ready; "$0" serve > $TMPDIR/ready & read _ < $TMPDIR/ready || exit 1
      "$0" call 127.0.0.1; status=$?; wait; exit $status`;
    const { code, stdout } = await startSweep(['--jobs', 4, '--timeout', 3, '--', 'sh', '-c', script, program]).ended;
    assert.equal(code, 1);
    // The server's crash shows in no status, and a server that waits for a client is no hang.
    assert.match(stdout, /^CRASHED when alloc_pd fails in error-paths: error-paths got SIGSEGV\n/);
    assert.match(
      stdout,
      /crashed at:\n +#0 serve .*error-paths.c:\d+\n +#1 main .*\n +to repeat it: .* run --fault fail,/,
    );
    assert.match(stdout, /crashed at:\n +#0 overflow /);
    assert.match(stdout, /\ncall fails +0 +2 +0 +2 +0 +0\n\n2 bugs in 4 cases\n$/);
  });

  test('counts a finding of the sanitizer, and no leak where a process gives up and another takes its place', async () => {
    const { stdout } = await startSweep(['--sanitize', '--', 'sh', '-c', '"$0" tidy || "$0" tidy', program]).ended;
    assert.match(stdout, /^CRASHED when alloc_pd fails in error-paths: the sanitizer found cq-overrun: /);
    assert.match(stdout, /\ncall fails +4 +0 +0 +1 +0 +0\n/);
  });

  test('runs on a cluster, and passes a program that has no bug', async () => {
    const words = ['--json', '--hosts', 2, '--expect', 'traffic', '--', 'ssh', 'host2', program];
    assert.match(
      (await startSweep(words).ended).stderr,
      /the clean run fails.*status 66\n.*--expect traffic is not met/,
    );
    const { stdout } = await startSweep(words.toSpliced(3, 2)).succeeded();
    const [{ outcome, command, output }] = JSON.parse(stdout).cases;
    assert.equal(outcome, 'failed');
    assert.match(output, /gave up on context = ibv_open_device/);
    assert.match(command, / cluster --hosts 2 --fault fail,verb=open_device,stack=\w+,nth=1 -- ssh host2 /);
  });

  test("gives a cluster the adapter's variables, as `cluster` does", async () => {
    const script = 'echo "mtl $OMPI_MCA_mtl"; exit 1';
    const { stderr } = await startSweep(['--hosts', 2, '--adapter', 'efa', '--', 'sh', '-c', script]).ended;
    assert.match(stderr, /mtl ofi/);
  });

  for (const [signal, within] of [
    ['SIGINT', []],
    ['SIGTERM', WITHOUT_NAMESPACES],
    ['SIGKILL', WITHOUT_NAMESPACES],
  ]) {
    test(`leaves no process after ${signal}, with${within.length > 0 ? 'out' : ''} namespaces`, async () => {
      const [mark, folder] = [randomUUID(), writableFolder()];
      const script = `(setsid sleep 600 &); echo >> ${folder}/runs; [ $(wc -l < ${folder}/runs) = 3 ] && sleep 600; "$0" alone`;
      const words = [
        '--json',
        '--jobs',
        1,
        '--timeout',
        600,
        '--junit',
        `${folder}/xml`,
        '--',
        'sh',
        '-c',
        script,
        program,
      ];
      const sweep = startSweep(words, { within, env: { MARK: mark } });
      await until(
        'the second case',
        () => readdirSync(folder).includes('runs') && readFileSync(`${folder}/runs`).length === 3,
        120,
      );
      sweep.child.kill(signal);
      const ended = await sweep.ended;
      assert.equal(ended.signal, signal);
      assert.equal(/one at a time, without namespaces/.test(ended.stderr), within.length > 0);
      if (signal === 'SIGKILL') return until('the end of all', () => processesWith(mark).length === 0);
      assert.deepEqual(processesWith(mark), []);
      const { cases, planned, problem } = JSON.parse(ended.stdout);
      assert.deepEqual([cases.length, planned > 10, problem], [1, true, `the sweep was interrupted by ${signal}`]);
      assert.deepEqual(
        (await elementsOf(`${folder}/xml`)).slice(2).map(([tag]) => tag),
        ['testcase', 'testcase', 'error'],
      );
    });
  }

  test('says why it cannot begin', async () => {
    for (const [words, cause] of [
      [['sh', '-c', 'echo sorry > /dev/stderr; exit 3'], /^verbwire: the clean run fails.*status 3\n {2}sorry\n$/],
      [['true'], /has made no RDMA call/],
      [['--jobs', 0, 'true'], /from 1 to 256/],
      [['--nics', 2, 'true'], /--nics needs --hosts/],
      [['--junit', '/nowhere/x', 'true'], /cannot write the JUnit file/],
      [['--fault', 'fail,verb=reg_mr,stack=main', 'true'], /not the id of a stack/],
    ]) {
      const { code, stdout, stderr } = await run(asUser().wrap([...asUser().verbwire, 'sweep', ...words]));
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, cause);
    }
  });
});

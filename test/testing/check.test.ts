import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CASES } from '../../dist/testing/cases/index.js';
import { Conformance } from '../../dist/testing/conformance.js';
import { freshAddress, run, succeed, underRun, VERBWIRE } from '../support/processes.js';
import { needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const CHECK = [...VERBWIRE, 'check'];

/** Returns the report, in which nothing failed. */
async function passes(command, options) {
  const { stdout, stderr, code } = await run([...command, '--json'], options);
  assert.equal(stderr, '');
  const report = JSON.parse(stdout);
  assert.deepEqual(
    report.cases.filter(({ status }) => status === 'failed'),
    [],
  );
  assert.equal(code, 0);
  return report;
}

const reasons = ({ cases }) => [...new Set(cases.flatMap(({ reason }) => reason ?? []))];

test('the embedded NIC passes every case', async () => {
  const { device, passed, failed, skipped, cases } = await passes(CHECK);
  assert.deepEqual(
    { device, passed, failed, skipped },
    { device: 'soft', passed: cases.length, failed: 0, skipped: 0 },
  );
  assert.ok(passed >= 300);
  assert.equal(new Set(cases.map(({ group, name }) => `${group}: ${name}`)).size, passed);
});

test('it passes every case in a worker thread', async () => {
  assert.equal((await passes([...CHECK, '--thread', 'worker'])).skipped, 0);
});

for (const [where, options] of [
  ['over UDP', { link: 'udp' }],
  ['in a strict run', { strict: true }],
  ['within one NIC', { address: freshAddress() }],
]) {
  test(`it passes every case ${where}`, async () => {
    using conformance = await Conformance.open(options);
    for (const each of CASES) {
      const { group, name, status, reason } = await conformance.run(each);
      assert.equal(status, 'passed', `${group}: ${name}: ${reason}`);
    }
  });
}

for (const [version, tool, env] of [
  ["Debian's rdma-core", VERBS_HEADER, {}],
  ['rdma-core 65', RDMA_CORE_65, ON_RDMA_CORE_65],
]) {
  test(`the system provider passes under run, on ${version}`, needs(tool), async () => {
    const report = await passes(underRun({ address: freshAddress() }, ...CHECK, '--provider', 'system'), { env });
    assert.equal(report.device, 'rxe0');
    assert.ok(report.skipped <= 2, reasons(report).join('\n'));
  });
}

for (const [bug, group, finder] of [
  ['rights-ignored', 'keys', 'write in a region with every right but that'],
  ['bounds-one-too-wide', 'windows', 'type 2: it opens nothing past its end'],
  ['immediate-loses-a-bit', 'ud', 'send with immediate carries all 32 bits'],
  ['solicited-ignored', 'notification', 'only a solicited message on RC wakes one who waits for that'],
  ['limit-stays-armed', 'srq', 'the limit raises one event when fewer receives remain'],
  ['fence-ignored', 'ordering', 'a fenced send carries what the read before it fetched'],
]) {
  test(`it finds the bug ${bug}`, async () => {
    const [node, ...rest] = CHECK;
    const planted = `${new URL('bugs.js', import.meta.url)}?${bug}`;
    const { stdout, code } = await run([node, '--import', planted, ...rest, '--only', group]);
    assert.equal(code, 1, stdout);
    assert.ok(stdout.includes(`  FAILED ${finder}\n`), stdout);
    assert.match(stdout, /^soft: [1-9]\d* passed, [1-9]\d* failed, 0 skipped$/m);
  });
}

test('--only takes a group, a regular expression or stars, in any letter case', async () => {
  const groupsOf = async (pattern) =>
    (await passes([...CHECK, '--provider', ' Soft', '--only', pattern])).cases.map(({ group }) => group);
  assert.deepEqual([...new Set(await groupsOf(' UD '))], ['ud']);
  assert.deepEqual(await groupsOf('^(rc|uc): Write of every'), ['rc', 'uc']);
  assert.deepEqual(await groupsOf('*wraps at 2^64*'), ['atomics']);
});

test('a missing feature is a skip with its reason', async () => {
  const { stdout } = await succeed([...CHECK, '--provider', 'mana', '--only', 'srq']);
  assert.match(stdout, /skipped \d+: the device \S+ has no shared receive queues/);
});

test('a wrong option gets one line, and nothing runs', async () => {
  for (const [flags, line] of [
    [['--only', 'no such ('], /^verbwire: no case matches "no such \("; the groups are device, rc, .*\n$/],
    [['--provider', 'sfot'], /^verbwire: provider is "sfot"; it must be one of "soft", .*\n$/],
    [['--provider', 'soft', '--device', 'mlx5_0'], /^verbwire: the soft provider has no option "device".*\n$/],
    [['--thread', 'other'], /^verbwire: thread is "other".*\n$/],
  ]) {
    const { stdout, stderr, code } = await run([...CHECK, '--json', ...flags]);
    assert.deepEqual({ stdout, code }, { stdout: '', code: 1 });
    assert.match(stderr, line);
  }
});

test('IBV_DEV chooses the device, unless the options do', needs(VERBS_HEADER), async () => {
  const check = (...flags) => underRun({ address: freshAddress() }, ...CHECK, '--only', 'the port is', ...flags);
  assert.equal((await passes(check(), { env: { IBV_DEV: 'rxe0' } })).device, 'rxe0');
  assert.equal((await passes(check('--provider', 'soft'), { env: { IBV_DEV: 'rxe0' } })).device, 'soft');
  assert.match((await run(check(), { env: { IBV_DEV: 'absent0' } })).stderr, /absent0/);
});

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { freshAddress, run, underRun } from '../support/processes.js';
import { inProject, needs, ON_RDMA_CORE_65, RDMA_CORE_65, VERBS_HEADER } from '../support/tools.js';

const SCENARIOS = [
  'busy thread',
  'collected buffer',
  'transferred buffer',
  'resizable buffer',
  'full queue',
  'no allocation',
  'idle wait',
  'failure and event',
  'refused transition',
  'connection',
];

async function play(t, wrap, options, names, env) {
  const program = [process.execPath, '--expose-gc', inProject('test/providers/scenarios.js'), JSON.stringify(options)];
  const { code, stdout, output } = await run(wrap(...program, ...names), { env, seconds: 60 });
  for (const name of names) await t.test(name, () => assert.ok(stdout.includes(`passed: ${name}\n`), output));
  await t.test('the process ends by itself', () => assert.equal(code, 0, output));
}

const directly = (...command) => command;
const withDevice = (...command) => underRun({ address: freshAddress() }, ...command);

test('in a worker thread', (t) => play(t, directly, { thread: 'worker' }, SCENARIOS));

test("on the system's libibverbs", needs(VERBS_HEADER), (t) => play(t, withDevice, { device: 'rxe0' }, SCENARIOS));

test('on rdma-core 65', needs(RDMA_CORE_65), (t) =>
  play(t, withDevice, { provider: 'system' }, [...SCENARIOS, 'close'], ON_RDMA_CORE_65),
);

test('when the device goes away', needs(VERBS_HEADER), (t) =>
  play(t, withDevice, { provider: 'system' }, ['dead device', 'close']),
);

import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { COMPILER, scenario, TWO_AT_ONCE } from '../stock/support.js';
import { freshAddress, run, underRun, VERBWIRE } from '../support/processes.js';
import { NAMESPACES, needs, scratchFolder } from '../support/tools.js';

const address = freshAddress();
const NOTHING = { pd: 0, region: 0, window: 0, cq: 0, srq: 0, qp: 0, addressHandle: 0, connectionId: 0 };

async function summarise(options, ...command) {
  const summary = join(scratchFolder(), 'summary.json');
  writeFileSync(summary, 'of an earlier run '.repeat(100));
  const { code, signal, stderr } = await run(underRun({ address, summary, ...options }, ...command));
  return { code, signal, stderr, ...JSON.parse(readFileSync(summary, 'utf8')) };
}

describe('the verdict', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  test('a run that meets its expectations keeps its status', async () => {
    const options = { expect: ' Traffic, faults', fault: 'duplicate,nth=1' };
    const { code, packets, calls, faults, leftOpen, findings } = await summarise(
      options,
      ...scenario('endings', 'tidy'),
    );
    assert.ok(packets > 20);
    const making = { open_device: 1, alloc_pd: 1, create_comp_channel: 1, create_cq: 1, reg_mr: 1, create_qp: 2 };
    const destroying = { destroy_qp: 2, destroy_cq: 1, dereg_mr: 1, dealloc_pd: 1 };
    assert.deepEqual(calls, { ...making, query_gid: 2, modify_qp: 6, ...destroying });
    assert.deepEqual([code, faults, leftOpen, findings], [0, [{ rule: options.fault, fired: 1 }], NOTHING, []]);
  });

  test('a program that is killed has a summary, with what it has left open', async () => {
    const { signal, packets, leftOpen } = await summarise({ expect: 'traffic' }, ...scenario('endings', 'killed'));
    assert.ok(packets > 20);
    assert.deepEqual([signal, leftOpen], ['SIGKILL', { ...NOTHING, pd: 1, region: 1, cq: 1, qp: 2 }]);
  });

  test('silence and a rule that never fires turn a pass into 66', async () => {
    const options = { expect: ['traffic', 'faults'], fault: 'drop=50%' };
    const { code, stderr, packets } = await summarise(options, ...scenario('endings', 'silent'));
    assert.deepEqual([code, packets], [66, 0]);
    assert.match(
      stderr,
      /traffic is not met: the run has sent no RDMA packet\n.*faults is not met: drop=50% never fired/,
    );
  });

  test('a failure keeps its status, and --explain says that the device was not opened', async () => {
    const { code, stderr } = await summarise({ explain: true, expect: 'faults' }, 'sh', '-c', 'exit 3');
    assert.equal(code, 3);
    assert.match(stderr, /no program of the run has opened the device/);
  });

  test('wrong options are refused before the program starts', async () => {
    const mark = join(scratchFolder(), 'mark');
    for (const [options, reason] of [
      [{ expect: 'trafic' }, /must be traffic, faults/],
      [{ summary: join(mark, 'x') }, /cannot write the summary .*no such file/],
    ]) {
      const { code, stderr } = await run(underRun({ address, ...options }, 'touch', mark));
      assert.match(stderr, reason);
      assert.deepEqual([code, existsSync(mark)], [1, false]);
    }
  });

  test("a cluster's summary covers all hosts", needs(NAMESPACES), async () => {
    const summary = join(scratchFolder(), 'summary.json');
    const flags = ['--hosts', 2, '--summary', summary, '--expect', 'traffic'];
    const { code } = await run([
      ...VERBWIRE,
      'cluster',
      ...flags,
      '--',
      'ssh',
      'host2',
      ...scenario('endings', 'silent'),
    ]);
    assert.deepEqual([code, JSON.parse(readFileSync(summary, 'utf8')).leftOpen.qp], [66, 2]);
  });
});

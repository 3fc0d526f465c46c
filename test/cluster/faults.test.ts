import assert from 'node:assert/strict';
import { copyFileSync, existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, test } from 'node:test';
import { COMPILER, TWO_AT_ONCE } from '../stock/support.js';
import { checkedTransferProgram } from '../support/pairs.js';
import { asUser } from '../support/places.js';
import { succeed } from '../support/processes.js';
import { compile, inProject, scratchFolder } from '../support/tools.js';
import { needsCluster, script, startCluster } from './support.js';

/** The user may be unable to read the clone. */
function copyTo(folder, source) {
  copyFileSync(inProject(source), join(folder, basename(source)));
  return join(folder, basename(source));
}

describe('faults in a cluster', { ...COMPILER, ...needsCluster('ibv_ud_pingpong'), ...TWO_AT_ONCE }, () => {
  test('a partition of one host in three fails its connections alone, and new ones work afterwards', async () => {
    const { verbwire, wrap } = asUser();
    const root = join(verbwire[1], '../..');
    const name = 'test/cluster/partition.js';
    const path = existsSync(join(root, name)) ? join(root, name) : copyTo(root, name);
    await succeed(wrap([verbwire[0], path, checkedTransferProgram()]));
  });

  let failover = '';
  for (const rule of ['', 'unplug,device=host1/rxe0']) {
    test(`the example fails over to its second NIC, under ${rule || 'its own rule'}`, async () => {
      failover ||= compile('examples/failover.c', '-lrdmacm', '-libverbs', '-pthread');
      const steps = copyTo(scratchFolder(), 'examples/failover.sh');
      const { stdout } = await script('--hosts 2 --nics 2 --expect faults', `set -- ${failover} ${rule}; . ${steps}`);
      assert.match(
        stdout,
        /rxe0 carries the stream from message 0 on\nrxe0 has failed: .*\nrxe1 carries .* [1-9]\d* on/,
      );
      const [, sent] = /sent (\d+) messages/.exec(stdout);
      assert.match(stdout, new RegExp(`received ${sent} messages, and every byte is right`));
    });
  }

  test('a wrong rule, an unknown host or one rule too many is refused before anything starts', async () => {
    for (const [rules, cause] of [
      [['drop,pier=host2'], /did you mean peer/],
      [['drop,peer=host3'], /no host "host3"; the cluster has host1 and host2/],
      [Array(33).fill('drop=1%'), /33 fault rules, and a run takes 32/],
    ]) {
      const flags = rules.map((rule) => `--fault=${rule}`);
      const { code, stdout, stderr } = await startCluster(['--hosts', 2, ...flags, '--', 'echo', 'started']).ended;
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, cause);
    }
  });
});

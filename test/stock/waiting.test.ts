import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { countersOf, HERE, holdNic, succeedOn } from '../support/nic.js';
import { freshAddress } from '../support/processes.js';
import { compile, needs, ON_RDMA_CORE_65, RDMA_CORE_65, scratchFolder, VERBS_HEADER } from '../support/tools.js';

const FIRST_CORE = /^Cpus_allowed_list:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'utf8'))[1];
const ON_ONE_CORE = { ...HERE, wrap: (command) => ['taskset', '--cpu-list', FIRST_CORE, ...command] };

for (const [adapter, env] of [['rxe'], ['mlx5'], ['mana', ON_RDMA_CORE_65]]) {
  test(
    `on ${adapter}, more spinning ranks than cores sleep between polls, and miss no message`,
    needs(VERBS_HEADER, RDMA_CORE_65, 'strace'),
    async () => {
      const program = compile('bench/crowd.c', '-Wno-missing-field-initializers', '-libverbs', '-pthread');
      const log = join(scratchFolder(), 'calls');
      const traced = ['strace', '-f', '--seccomp-bpf', '-e', 'trace=futex', '-o', log, program, 'verbs', 6, 0.3];
      await succeedOn({ adapter, env, address: freshAddress(), place: ON_ONE_CORE }, ...traced);
      const sleeps = [...readFileSync(log, 'utf8').matchAll(/FUTEX_WAIT, \d+, \{tv_sec=(\d+), tv_nsec=(\d+)/g)];
      assert.ok(sleeps.length > 0);
      for (const [, seconds, nanoseconds] of sleeps) assert.ok(1e9 * seconds + Number(nanoseconds) <= 1e6);
    },
  );
}

test("a new daemon's warm-up leaves no trace in its counters", needs(VERBS_HEADER), async (t) => {
  const side = { address: freshAddress() };
  t.after(await holdNic(side));
  await succeedOn(
    side,
    compile('bench/control.c', '-Wno-missing-field-initializers', '-libverbs', '-lrdmacm'),
    'queue-pair',
    1,
    side.address,
  );
  assert.deepEqual(
    Object.entries(await countersOf(side)).filter(([, count]) => count !== 0),
    [],
  );
});

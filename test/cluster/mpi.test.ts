import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { ENVIRONMENT_DEFAULTS } from '../../dist/host/cluster/defaults.js';
import { compile, inProject } from '../support/tools.js';
import { LIBRARIES } from './libraries.js';
import { countersIn, linesOf, needsCluster, printCounters, script, untilListening } from './support.js';

const HOSTS = ['host1', 'host2', 'host3', 'host4'];

/** The least that each host must receive: its share of the longest vector, and six of the longest blocks. */
const [REDUCED_BYTES, PUT_BYTES] = [2 << 20, 6 << 20];
const MTU = 4096;

for (const [name, { mpirun, hostsFlag, flags }] of Object.entries(LIBRARIES)) {
  test(`${name} sums and puts across four hosts, by RDMA and with no flag`, needsCluster(mpirun), async () => {
    const counters = HOSTS.map(printCounters).join('\n');
    const steps = ['all-reduce', 'one-sided'].map(
      (program) => `${mpirun} ${hostsFlag} ${HOSTS} ${compile(`test/programs/${program}.c`, ...flags())}\n${counters}`,
    );
    const ended = await script('--hosts 4', steps.join('\n'), { seconds: 300 });
    assert.equal(ended.stdout.match(/rank \d of 4 has 0 wrong sums/g)?.length, 4, ended.output);
    assert.equal(ended.stdout.match(/rank \d of 4 has 0 wrong elements/g)?.length, 4, ended.output);
    const counted = countersIn(ended).flat();
    for (const index of HOSTS.keys()) {
      const [reduced, put] = [counted[index], counted[index + HOSTS.length]];
      const figures = JSON.stringify({ reduced, put });
      assert.ok(reduced.rcvd_bytes > REDUCED_BYTES && reduced.wire_rcvd_pkts > REDUCED_BYTES / MTU, figures);
      assert.ok(put.rcvd_bytes - reduced.rcvd_bytes > PUT_BYTES, figures);
      assert.ok(put.wire_rcvd_pkts - reduced.wire_rcvd_pkts > PUT_BYTES / MTU, figures);
    }
  });
}

for (const name of ["conda-forge's Open MPI", "conda-forge's MPICH"]) {
  const { mpirun, hostsFlag, flags } = LIBRARIES[name];
  test(`${name} sums on mlx5 through loss, with DEVX and tag matching`, needsCluster(mpirun), async () => {
    const program = compile('test/programs/all-reduce.c', ...flags());
    const ended = await script(
      '--hosts 2 --adapter mlx5 --fault drop=2% --expect faults',
      `${mpirun} ${hostsFlag} host1,host2 ${program}\n${['host1', 'host2'].map(printCounters).join('\n')}`,
      { seconds: 300, env: { UCX_RC_TM_ENABLE: 'y', UCX_IB_MLX5_DEVX: 'yes' } },
    );
    assert.equal(ended.stdout.match(/rank \d of 2 has 0 wrong sums/g)?.length, 2, ended.output);
    for (const [{ rcvd_bytes }] of countersIn(ended)) assert.ok(rcvd_bytes > REDUCED_BYTES, ended.output);
  });
}

test('the manual lists each default, and a value of the user is kept', needsCluster(), async () => {
  const manual = readFileSync(inProject('docs/cluster.md'), 'utf8');
  const ended = await script('--hosts 2', 'ssh host2 env', { env: { UCX_TLS: 'all' } });
  const set = linesOf(ended).filter((line) => /^(OMPI|PRTE|UCX)_/.test(line));
  assert.ok(set.includes('UCX_TLS=all') && set.includes('OMPI_MCA_pml=ucx'), `${set}`);
  for (const [name, value] of Object.entries(ENVIRONMENT_DEFAULTS)) {
    const row = manual.split('\n').find((line) => line.includes(`\`${name}\``));
    assert.ok(row?.includes(`\`${value}\``), name);
  }
});

test('UCX spreads large messages over both rails', needsCluster('ucx_perftest'), async () => {
  const perftest = `ucx_perftest -t tag_bw -s ${1 << 20} -n 20 -w 0`;
  const ended = await script(
    '--hosts 2 --nics 2',
    `${perftest} & ${untilListening(13337)}
    ssh host2 ${perftest} host1
    wait $!
    ${printCounters('host1')}`,
  );
  const bytes = countersIn(ended)[0].map(({ rcvd_bytes }) => rcvd_bytes);
  assert.ok(bytes.length === 2 && bytes.every((each) => each > 5 << 20) && bytes[0] + bytes[1] >= 20 << 20, `${bytes}`);
});

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { condaFolder } from '../../scripts/test-tools.js';
import { compile } from '../support/tools.js';
import { countsIn, needsCluster, printCounter, script, untilListening } from './support.js';

const HOSTS = ['host1', 'host2', 'host3', 'host4'];

const debianFlags = () =>
  ['compile', 'link'].flatMap((step) =>
    execFileSync('mpicc', [`--showme:${step}`], { encoding: 'utf8' })
      .trim()
      .split(/\s+/),
  );

function fromConda(name, hostsFlag) {
  const folder = condaFolder(name);
  const flags = () => [`-I${folder}/include`, `-L${folder}/lib`, `-Wl,-rpath,${folder}/lib`, '-lmpi'];
  return { mpirun: `${folder}/bin/mpirun`, hostsFlag, flags };
}

const LIBRARIES = {
  "Debian's Open MPI": { mpirun: '/usr/bin/mpirun.openmpi', hostsFlag: '--host', flags: debianFlags },
  "conda-forge's Open MPI": fromConda('openmpi', '--host'),
  "conda-forge's MPICH": fromConda('mpich', '-hosts'),
};

/** The least that each host must receive: its share of the longest vector, and six of the longest blocks. */
const [REDUCED_BYTES, PUT_BYTES] = [2 << 20, 6 << 20];

for (const [name, { mpirun, hostsFlag, flags }] of Object.entries(LIBRARIES)) {
  test(`${name} sums and puts across four hosts, by RDMA and with no flag`, needsCluster(mpirun), async () => {
    const counters = HOSTS.map((host) => printCounter(host, 'rxe0', 'port_rcv_data')).join('\n');
    const steps = ['all-reduce', 'one-sided'].map(
      (program) => `${mpirun} ${hostsFlag} ${HOSTS} ${compile(`test/programs/${program}.c`, ...flags())}\n${counters}`,
    );
    const ended = await script('--hosts 4', steps.join('\n'), { seconds: 300 });
    assert.equal(ended.stdout.match(/rank \d of 4 has 0 wrong sums/g)?.length, 4, ended.output);
    assert.equal(ended.stdout.match(/rank \d of 4 has 0 wrong elements/g)?.length, 4, ended.output);
    // The counter is of four bytes.
    const bytes = countsIn(ended).map((count) => 4 * count);
    for (const index of HOSTS.keys()) {
      assert.ok(bytes[index] >= REDUCED_BYTES, `${bytes}`);
      assert.ok(bytes[index + HOSTS.length] - bytes[index] >= PUT_BYTES, `${bytes}`);
    }
  });
}

test('UCX spreads large messages over both rails', needsCluster('ucx_perftest'), async () => {
  const perftest = `ucx_perftest -t tag_bw -s ${1 << 20} -n 20 -w 0`;
  const ended = await script(
    '--hosts 2 --nics 2',
    `${perftest} & ${untilListening(13337)}
    ssh host2 ${perftest} host1
    wait $!
    ${['rxe0', 'rxe1'].map((device) => printCounter('host1', device, 'port_rcv_data')).join('\n')}`,
  );
  const bytes = countsIn(ended).map((count) => 4 * count);
  assert.ok(bytes.length === 2 && bytes.every((each) => each > 5 << 20) && bytes[0] + bytes[1] >= 20 << 20, `${bytes}`);
});

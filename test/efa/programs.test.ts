// Programs that were written for the real adapter.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { condaFolder } from '../../scripts/test-tools.js';
import { LIBRARIES } from '../cluster/libraries.js';
import { countersIn, needsCluster, printCounters, script, untilListening } from '../cluster/support.js';
import { PYVERBS_TESTS, pyverbsSuite } from '../support/pairs.js';
import { compile, NAMESPACES, needs } from '../support/tools.js';

test("rdma-core's own tests of EFA all pass", needs(NAMESPACES, PYVERBS_TESTS), async () => {
  const { passed, failed, skipped } = await pyverbsSuite({ adapter: 'efa' }, '--only', 'test_efa');
  assert.deepEqual([passed.length, failed, skipped], [16, [], []]);
});

const LIBFABRICS = { "Debian's": '', "conda-forge's": `${condaFolder('mpich')}/lib` };

let lastPort = 20_000;

/** The server runs on host1, and the client on host2. */
function pair(command, serverFlag, clientFlag = serverFlag) {
  const port = ++lastPort;
  return `${command} ${serverFlag} ${port} & ${untilListening(port)}
    ssh host2 ${command} ${clientFlag} ${port} host1
    wait $!`;
}

describe('between two hosts', needsCluster('fi_pingpong', 'ib_send_bw', condaFolder('mpich')), () => {
  for (const [name, folder] of Object.entries(LIBFABRICS)) {
    test(`fi_pingpong checks its data with ${name} libfabric, on rdm also under loss and reordering`, async () => {
      const pingpong = (type) =>
        pair(
          `env FI_EFA_USE_DEVICE_RDMA=1 LD_LIBRARY_PATH=${folder} fi_pingpong -p efa -c -I 5 -e ${type}`,
          '-B',
          '-P',
        );
      // A lost datagram is not sent again, on any adapter.
      const { stdout } = await script(
        '--hosts 2 --adapter efa --seed 1 --expect faults',
        `${pingpong('dgram')}
        ${pingpong('rdm')}
        verbwire fault add reorder=20%
        ${pingpong('dgram')}
        verbwire fault add drop=2% drop,every=25
        ${pingpong('rdm')}`,
      );
      assert.equal(stdout.match(/^4k +5 +=5 /gm)?.length, 8, stdout);
    });
  }

  test('perftest sends and reads on SRD', async () => {
    const programs = ['ib_send_bw', 'ib_send_lat', 'ib_read_bw', 'ib_read_lat'];
    const steps = programs.map((program) => pair(`${program} -c SRD -x 0 -F -n 200 -s 4096`, '-p'));
    const ended = await script('--hosts 2 --adapter efa', [...steps, printCounters('host1')].join('\n'));
    assert.ok(countersIn(ended)[0][0].sent_bytes > 3 * 200 * 4096, ended.output);
  });
});

for (const [name, { mpirun, hostsFlag, flags }] of Object.entries(LIBRARIES)) {
  test(`${name} sums across four hosts by libfabric's EFA provider, with no flag`, needsCluster(mpirun), async () => {
    const { stdout } = await script(
      '--hosts 4 --adapter efa',
      `${mpirun} ${hostsFlag} host1,host2,host3,host4 ${compile('test/programs/all-reduce.c', ...flags())}
      cat /sys/class/infiniband/efa_0/ports/1/hw_counters/rx_bytes`,
      { seconds: 300 },
    );
    assert.equal(stdout.match(/rank \d of 4 has 0 wrong sums/g)?.length, 4, stdout);
    assert.ok(stdout.trim().split('\n').at(-1) >= 2 << 20, stdout);
  });
}

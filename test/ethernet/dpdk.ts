// DPDK is the one outside reader of compressed completions. Its 200 packages are too many for every test run, so:
//   apt-get install dpdk-dev && node --import tsx --test test/ethernet/dpdk.ts
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { countersOf, startOn } from '../support/nic.js';
import { newHosts } from '../support/places.js';
import { until } from '../support/processes.js';
import { mixedTraffic, writeCapture } from './traffic.js';

const TRAFFIC = mixedTraffic();
const [host] = await newHosts(1, 1500);

const TESTPMD = `SYSFS_PCI_DEVICES=$VERBWIRE_ROOT/sys/devices exec stdbuf -oL dpdk-testpmd --no-huge -m 256 --no-shconf \
  --no-telemetry -l 0-1 -a 7677:00:00.0,dv_flow_en=0,$0 -- -i --total-num-mbufs=4096 --no-mlockall --no-flush-rx \
  --forward-mode=rxonly --enable-rx-cksum`;

/** testpmd's line for each packet: its addresses, length and types, and what the completion said of it. */
async function receive(driverOptions) {
  const side = { ...host, adapter: 'mlx5', replay: writeCapture(TRAFFIC) };
  const testpmd = startOn(side, ['sh', '-c', TESTPMD, driverOptions], { input: null });
  const packets = () => testpmd.stdout.match(/src=.*\n.*ol_flags.*\n/g) ?? [];
  testpmd.child.stdin.write('set verbose 1\nstart\n');
  await until('all packets', () => testpmd.hasEnded || packets().length === TRAFFIC.length);
  testpmd.child.stdin.end('quit\n');
  await testpmd.succeeded();
  return packets();
}

test('testpmd forwards from two queues, and does not hear itself', async () => {
  const side = { ...host, adapter: 'mlx5', replay: writeCapture(TRAFFIC) };
  const command = `${TESTPMD} --forward-mode=io --rxq=2 --txq=2 --txd=4096 --total-num-mbufs=16384`;
  const testpmd = startOn(side, ['sh', '-c', command, 'rx_vec_en=1'], { input: null });
  testpmd.child.stdin.write('start\n');
  await testpmd.printed(/testpmd> start/);
  await until('all packets to be sent', async () => (await countersOf(host)).sent_pkts >= TRAFFIC.length);
  testpmd.child.stdin.end('stop\nquit\n');
  const { stdout } = await testpmd.succeeded();
  assert.match(stdout, /RX Port= 0\/Queue= 1 /);
  assert.match(
    stdout,
    new RegExp(`all ports.*\\n +RX-packets: ${TRAFFIC.length} .*\\n +TX-packets: ${TRAFFIC.length} `),
  );
});

for (const vector of [0, 1]) {
  test(`testpmd's ${vector ? 'vector' : 'scalar'} code reads the same with and without compression`, async () => {
    const plain = await receive(`rx_vec_en=${vector},rxq_cqe_comp_en=0`);
    const lengths = plain.map((line) => Number(line.match(/length=(\d+)/)[1]));
    assert.deepEqual(
      lengths,
      TRAFFIC.map(({ length }) => length),
    );
    assert.deepEqual(await receive(`rx_vec_en=${vector},rxq_cqe_comp_en=1`), plain);
  });
}

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, describe, test } from 'node:test';
import { condaFolder } from '../../scripts/test-tools.js';
import { countDuring } from '../support/nic.js';
import { runPair } from '../support/pairs.js';
import { newHosts } from '../support/places.js';
import { NAMESPACES, needs, scratchFolder } from '../support/tools.js';

const NEWEST = `${condaFolder('ucx')}/bin/ucx_perftest`;

const TESTS = {
  short_tags: 'tag_lat -s 8',
  long_tags: 'tag_bw -s 100000',
  active_messages: 'ucp_am_bw -s 3000',
  put: 'ucp_put_bw -s 20000',
  get: 'ucp_get -s 20000',
  add: 'ucp_add -s 8',
  fetch_and_add: 'ucp_fadd -s 8',
  compare_and_swap: 'ucp_cswap -s 8',
};

/** UCX offloads no tag below 1 kB. These are eager in one packet and in several, a rendezvous, and an unexpected one. */
const TAG_TESTS = {
  one_packet: 'tag_lat -s 2000',
  synchronous: 'tag_sync_lat -s 2000',
  several_packets: 'tag_bw -s 7000',
  rendezvous: 'tag_lat -s 300000',
  unexpected: 'tag_bw -s 300000 -U',
};

async function runAll(hosts, program, env, tests = TESTS) {
  const batch = join(scratchFolder(), 'tests');
  const lines = Object.entries(tests).map(([name, flags]) => `${name} -t ${flags} -n 20 -w 2\n`);
  writeFileSync(batch, lines.join(''));
  const server = (port) => [program, '-p', port, '-b', batch, '-f'];
  const sides = hosts.map((host) => ({ ...host, adapter: 'mlx5', env, explain: true }));
  const ends = await runPair({ server, client: (port, host) => [...server(port), host] }, ...sides);
  for (const name of Object.keys(tests)) assert.match(ends.client.stdout, new RegExp(`${name}\\s+20\\s`));
  for (const { output } of Object.values(ends)) assert.doesNotMatch(output, /UCX\s+ERROR|fails with/);
}

describe('UCX between two NICs', needs(NAMESPACES, 'ucx_perftest', NEWEST), () => {
  let hosts = [];
  before(async () => {
    hosts = await newHosts(2);
  });

  for (const UCX_TLS of ['rc_x', 'dc_x', 'ud_x']) {
    test(`the newest on ${UCX_TLS}`, () => runAll(hosts, NEWEST, { UCX_TLS }));
    test(`Debian's on ${UCX_TLS}`, () => runAll(hosts, 'ucx_perftest', { UCX_TLS, UCX_IB_MLX5_DEVX: 'yes' }));
  }
  test('the newest, which must use DEVX', () =>
    runAll(hosts, NEWEST, { UCX_TLS: 'rc_x,dc_x', UCX_IB_MLX5_DEVX: 'yes' }));

  for (const UCX_TLS of ['rc_x', 'dc_x']) {
    test(`the NIC matches the newest's tags on ${UCX_TLS}`, async () => {
      const [server] = await countDuring(hosts, () =>
        runAll(hosts, NEWEST, { UCX_TLS, UCX_RC_TM_ENABLE: 'y' }, TAG_TESTS),
      );
      assert.ok(server.tag_matches >= 20, `${server.tag_matches}`);
    });
  }
});

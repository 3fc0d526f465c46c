import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { countDuring } from '../support/nic.js';
import { newHosts } from '../support/places.js';
import { succeed, VERBWIRE } from '../support/processes.js';
import { compile, NAMESPACES, needs, scratchFolder } from '../support/tools.js';

const SETTINGS = {
  plm_rsh_no_tree_spawn: 1,
  routed: 'direct',
  mpi_yield_when_idle: 1,
  pml: 'ucx',
  btl: 'self',
  // Open MPI takes UCX by itself only for one vendor's cards.
  pml_ucx_tls: 'any',
  pml_ucx_devices: 'any',
};

/** Stands for ssh: it runs a command on a host, under that host's name and with its NIC. */
function writeAgent(hosts) {
  const agent = join(scratchFolder(), 'agent');
  const cases = hosts.map(({ address, place }, index) => `host${index}) ip=${address} pid=${place.pid} ;;`);
  const script = `#!/bin/sh
    case $1 in ${cases.join(' ')} esac
    name=$1; shift
    exec nsenter --target $pid --net unshare --uts "${VERBWIRE.join('" "')}" run --address $ip -- sh -c "hostname $name; $*"`;
  writeFileSync(agent, script, { mode: 0o755 });
  return agent;
}

test(
  'an Open MPI all-reduce gives the right sums across four hosts',
  needs(NAMESPACES, 'mpirun', 'mpicc', 'ucx_info'),
  async () => {
    const flags = ['compile', 'link'].map((step) => execFileSync('mpicc', [`--showme:${step}`], { encoding: 'utf8' }));
    const program = compile('test/programs/all-reduce.c', ...flags.join(' ').trim().split(/\s+/));
    const hosts = await newHosts(4);
    const settings = Object.entries({ ...SETTINGS, plm_rsh_agent: writeAgent(hosts) }).flatMap((pair) => [
      '--mca',
      ...pair,
    ]);
    const mpirun = [
      'mpirun',
      '--allow-run-as-root',
      '--host',
      'host0,host1,host2,host3',
      '--bind-to',
      'none',
      ...settings,
    ];
    const counted = await countDuring(hosts, async () => {
      const { stdout } = await succeed(
        hosts[0].place.wrap([...mpirun, '-x', 'UCX_TLS=rc_verbs,ud_verbs,self', program]),
      );
      assert.equal(stdout.match(/rank \d of 4 has 0 wrong sums/g)?.length, 4);
    });
    for (const { rcvd_bytes, wire_rcvd_pkts } of counted) assert.ok(rcvd_bytes > 8 << 18 && wire_rcvd_pkts > 500);
  },
);

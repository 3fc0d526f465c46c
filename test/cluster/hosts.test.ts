import assert from 'node:assert/strict';
import { chmodSync, existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { HERE } from '../support/nic.js';
import { asUser } from '../support/places.js';
import { run, succeed, until } from '../support/processes.js';
import { compile, scratchFolder } from '../support/tools.js';
import { countersIn, linesOf, needsCluster, printCounters, script, startCluster, untilListening } from './support.js';

const PINGPONG = `ibv_rc_pingpong -g 1 -n 5 >/dev/null & ${untilListening(18515)}
  ssh host2 ibv_rc_pingpong -g 1 -n 5 host1 >/dev/null; wait $!`;

function sharedFolder() {
  const folder = scratchFolder();
  chmodSync(folder, 0o777);
  return folder;
}

test('each host has its own name, identity, interfaces, NICs and shared memory', needsCluster(), async () => {
  const describe = `hostname; cat /proc/sys/kernel/random/boot_id; ls /dev/shm | wc -l; ipcs -m | grep -c ^0x
    echo $(ls /sys/class/net /sys/class/infiniband/ | grep -v :) $(cat /sys/class/infiniband/rxe1/ports/1/gids/1)`;
  const ended = await script(
    '--hosts 3 --nics 2',
    `touch /dev/shm/own; ipcmk -M 4096 >/dev/null
    for host in host1 host3; do ssh $host '${describe}'; done
    getent ahostsv4 host2 | head -1 | cut -d' ' -f1
    ip route get 192.0.2.1 2>&1 || true`,
  );
  const lines = linesOf(ended);
  const [one, three] = [lines.splice(0, 5), lines.splice(0, 5)];
  const gid = (host) => `rxe0 rxe1 eth0 eth1 lo 0000:0000:0000:0000:0000:ffff:0a00:010${host}`;
  assert.deepEqual(one.toSpliced(1, 1), ['host1', '1', '1', gid(1)]);
  assert.deepEqual(three.toSpliced(1, 1), ['host3', '0', '0', gid(3)]);
  assert.notEqual(one[1], three[1]);
  assert.deepEqual(lines, ['10.0.0.2', 'RTNETLINK answers: Network is unreachable']);
});

for (const [who, place] of Object.entries({ 'another user': asUser, 'the user of the tests': () => HERE })) {
  test(`a program of ${who} keeps its id, descriptors, input and status`, needsCluster(), async () => {
    const { wrap, verbwire } = place();
    const { stdout: id } = await succeed(wrap(['id', '-u']));
    const inner = 'id -u; ssh host2 id -u; cat; echo seven >&7; script -qec tty /dev/null; exit 5';
    const command = [...verbwire, 'cluster', '--hosts', 2, 'sh', '-c', inner];
    const { code, stdout } = await run(wrap(['sh', '-c', 'exec "$@" 7>&1', 'sh', ...command]), { input: 'given\n' });
    assert.deepEqual([code, stdout], [5, `${id}${id}given\nseven\n/dev/pts/0\r\n`]);
  });
}

for (const [adapter, device, counter] of [
  ['rxe', 'rxe0', 'hw_counters/rcvd_pkts'],
  ['mlx5', 'mlx5_0', 'counters/port_rcv_packets'],
]) {
  test(`a program that bypasses libc finds ${device}, and its counters`, needsCluster('ibv_rc_pingpong'), async () => {
    const read = compile('test/programs/raw-sysfs.c', '-static');
    const folder = `/sys/class/infiniband/${device}`;
    const files = ['ports/1/state', 'ports/1/gids/1', 'device/net'].map((name) => `${folder}/${name}`);
    const ended = await script(
      `--hosts 2 --adapter ${adapter}`,
      `ssh host2 ${read} /sys/class/infiniband ${files.join(' ')} /sys/class/misc/rdma_cm/abi_version
      ssh host2 ${read} /dev/infiniband | grep -c 'uverbs\\|rdma_cm'
      ${PINGPONG}
      until [ $(${read} ${folder}/ports/1/${counter}) -ge 5 ]; do sleep 0.05; done`,
    );
    const gid = '0000:0000:0000:0000:0000:ffff:0a00:0002';
    assert.deepEqual(linesOf(ended), [device, '4: ACTIVE', gid, 'eth0', '4', '2']);
  });
}

test('one capture has each packet once, and explanations name the host', needsCluster('tshark'), async () => {
  const capture = join(sharedFolder(), 'all.pcapng');
  const ended = await script(
    `--hosts 2 --capture ${capture} --explain --fault drop,nth=2`,
    `${PINGPONG}\n${printCounters('host1')}\n${printCounters('host2')}`,
  );
  assert.match(ended.stderr, /^verbwire: host\d: a .* packet from 10\.0\.0\.\d to .* is lost/m);
  const sources = linesOf(await succeed(['tshark', '-r', capture, '-T', 'fields', '-e', 'ip.src']));
  const captured = ['10.0.0.1', '10.0.0.2'].map((address) => sources.filter((source) => source === address).length);
  assert.deepEqual(
    captured,
    countersIn(ended).map(([nic]) => nic.sent_pkts),
  );
});

test("librdmacm follows each host's routes, and a port its interface", needsCluster('rping', 'mckey'), async () => {
  const ended = await script(
    '--hosts 2 --nics 2',
    `ssh host2 rping -s -C 3 &
    until ssh host2 "${asUser().verbwire.join(' ')}" stat --address 10.0.1.2 | grep -q listens; do :; done
    rping -c -a 10.0.1.2 -C 3 -V; wait $!
    cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts
    mckey -m 239.1.1.1 -b 10.0.0.1 -s -C 1 >/dev/null
    ssh host2 ip link set eth1 down
    for host in host1 host2; do ssh $host ibv_devinfo | grep -o 'PORT_[A-Z]*' | sort | xargs; done`,
  );
  assert.deepEqual(linesOf(ended), ['0', 'PORT_ACTIVE PORT_ACTIVE', 'PORT_ACTIVE PORT_DOWN']);
});

test('it works within another, and with a TMPDIR in /dev/shm', needsCluster('ibv_devices'), async () => {
  const inner =
    'touch $TMPDIR/own; ssh host2 "hostname; mktemp >/dev/null; ls $TMPDIR | wc -l; ibv_devices | grep -c rxe"';
  const ended = await script(
    '--hosts 2 --nics 2',
    `export TMPDIR=/dev/shm/job; mkdir $TMPDIR; verbwire cluster --hosts 2 -- sh -ec '${inner}'; ls $TMPDIR`,
  );
  assert.deepEqual(linesOf(ended), ['host2', '1', '1']);
});

test('signals reach the command, and one that kills it kills the cluster', needsCluster(), async () => {
  const inner = 'trap "echo caught" USR1; echo ready; while :; do sleep 0.05; done';
  const cluster = startCluster(['--hosts', 1, 'sh', '-c', inner]);
  await cluster.printed(/ready/);
  process.kill(cluster.pid, 'SIGUSR1');
  await cluster.printed(/caught/);
  process.kill(cluster.pid, 'SIGTERM');
  assert.equal((await cluster.ended).signal, 'SIGTERM');
});

function processesIn(namespace) {
  return readdirSync('/proc').filter((pid) => {
    try {
      return readlinkSync(`/proc/${pid}/ns/pid`) === namespace && !/\) Z /.test(readFileSync(`/proc/${pid}/stat`));
    } catch {
      return false;
    }
  });
}

const ENDINGS = {
  'its command ends': (cluster) => cluster.child.stdin.end(),
  'it is killed': (cluster) => process.kill(cluster.pid, 'SIGKILL'),
  'its process group is killed': (cluster) => cluster.kill(),
};

for (const [ending, end] of Object.entries(ENDINGS)) {
  test(`nothing is left when ${ending}`, needsCluster(), async () => {
    const { wrap, verbwire } = asUser();
    const folder = sharedFolder();
    const place = { verbwire, wrap: (command) => wrap(['env', `TMPDIR=${folder}`, ...command]) };
    const inner = 'ssh -f host2 setsid sleep 600; readlink /proc/self/ns/pid; cat';
    const cluster = startCluster(['--hosts', 2, 'sh', '-c', inner], { place, input: null });
    const [namespace] = await cluster.printed(/pid:\[\d+\]/);
    assert.ok(processesIn(namespace).length >= 5);
    end(cluster);
    await cluster.ended;
    await until('the end of all its processes', () => processesIn(namespace).length === 0);
    assert.deepEqual([readdirSync(folder), existsSync('/dev/verbwire')], [[], false]);
  });
}

test('wrong words are refused, and an earlier capture is kept', needsCluster(), async () => {
  const capture = join(sharedFolder(), 'kept');
  await succeed(asUser().wrap(['sh', '-c', `echo kept >${capture}`]));
  for (const [words, code, message] of [
    ['true', 1, /required option '--hosts/],
    ['--hosts 0 true', 1, /whole number from 1 to 64/],
    ['--hosts 65 true', 1, /whole number from 1 to 64/],
    ['--hosts 2 --nics 1.5 true', 1, /whole number from 1 to 4/],
    ['--hosts 2 --fault drip true', 1, /drip/],
    ['--hosts 1 no-such-program', 127, /no-such-program: command not found/],
  ]) {
    const ended = await startCluster(['--capture', capture, ...words.split(' ')]).ended;
    assert.equal(ended.code, code, words);
    assert.match(ended.stderr, new RegExp(`^verbwire: .*${message.source}.*\n$`));
  }
  assert.equal(readFileSync(capture, 'utf8'), 'kept\n');
});

test('where user namespaces are forbidden, it says what to change', needsCluster(), async () => {
  const { wrap, verbwire } = asUser();
  // The limit is that of a user namespace of the test's own.
  const forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"';
  const within = ['unshare', '--map-root-user', 'sh', '-ec', forbid, 'sh'];
  const { code, stderr } = await run(wrap([...within, ...verbwire, 'cluster', '--hosts', 2, 'true']));
  assert.equal(code, 1);
  assert.match(stderr, /^verbwire: .*user namespaces.*sysctl user\.max_user_namespaces/m);
});

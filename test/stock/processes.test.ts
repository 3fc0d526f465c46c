import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { ALL_OPERATIONS, checkedTransfer, perftest, rping, runPair, startPair } from '../support/pairs.js';
import { asUser, newHosts, newNetwork } from '../support/places.js';
import { until } from '../support/processes.js';
import { compile, NAMESPACES, needs, RDMA_CORE_65 } from '../support/tools.js';
import { COMPILER, freshSide, scenario, TWO_AT_ONCE, untilEmpty, untilEnded } from './support.js';

const life = (...words) => scenario('process-life', ...words);

describe('a process with a device', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  const side = freshSide({ place: asUser() });
  const SCENARIOS = {
    threads: 'uses it from eight threads',
    forks: 'forks while another thread is in a call',
    dups: 'moves its descriptor',
    closes_others: 'closes every descriptor that it does not know',
    signals: 'makes calls from a signal handler every 200 µs, and has its waits interrupted',
    bad_memory: 'gets errors for memory that is read-only or unmapped',
  };
  for (const [name, what] of Object.entries(SCENARIOS)) test(what, () => succeedOn(side, ...life(name)));

  test('leaves its context to a child that outlives the run', async () => {
    assert.match((await succeedOn(side, ...life('inherits'))).output, /the child has used the context/);
  });

  test('goes on after its main thread has left', async () => {
    for (const words of [[], ['opened']])
      assert.match((await succeedOn(side, ...life('main_thread_leaves', ...words))).stdout, /the last thread has used/);
  });

  test('loses its objects by exec, and can open the device again', async () => {
    const own = freshSide();
    const script = `echo started; read line; exec ${life('transfers').join(' ')}`;
    const program = startOn(own, life('execs', 'sh', '-c', script), { input: null });
    await program.printed(/started/);
    await untilEmpty(own);
    program.child.stdin.end('\n');
    await program.succeeded();
  });

  test('keeps the library that LD_PRELOAD names', async () => {
    const env = { LD_PRELOAD: compile('test/programs/other-preload.c', '-shared', '-fPIC') };
    const { stderr } = await succeedOn({ ...side, env }, ...life('transfers'));
    assert.match(stderr, /process-life has mapped a file through the other library/);
  });

  test('may be built with AddressSanitizer', async () => {
    const program = compile('test/programs/process-life.c', '-O0', '-fsanitize=address', '-libverbs', '-lrdmacm');
    await succeedOn({ ...side, env: { ASAN_OPTIONS: 'detect_leaks=0' } }, program, 'transfers');
  });

  test('may be in a PID namespace of its own, or outside that of its daemon', needs(NAMESPACES), async () => {
    const network = await newNetwork();
    const apart = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
    await succeedOn({ place: network }, ...apart, ...life('transfers'));
    const { address } = freshSide();
    const release = await holdNic({
      address,
      place: { ...network, wrap: (words) => network.wrap([...apart, ...words]) },
    });
    await succeedOn({ address, place: network }, ...life('transfers'));
    release();
  });

  test('is told why, if it lets nobody read its memory', async () => {
    const { code, stderr } = await startOn(side, life('hides_memory')).ended;
    assert.equal(code, 1);
    assert.match(stderr, /lets nobody read its memory/);
  });
});

describe('where process_vm_readv is forbidden', COMPILER, () => {
  const filtered = () => {
    const user = asUser();
    return freshSide({ place: { ...user, wrap: (command) => user.wrap(life('forbids_process_vm', ...command)) } });
  };
  const everyByte = checkedTransfer({ ops: ALL_OPERATIONS.rc, sges: 3, iterations: 1 });

  test('every byte arrives on one NIC', () => runPair(everyByte, filtered()));
  test('every byte arrives between two', () => runPair(everyByte, filtered(), { ...filtered(), link: 'udp' }));
  test('bad memory is still refused', () => succeedOn(filtered(), ...life('bad_memory')));
});

describe('when a process is killed', { ...COMPILER, ...needs('rping', 'ib_write_bw') }, () => {
  const untilTraffic = (side) => until('traffic', async () => (await statOf(side)).counters.rcvd_pkts > 100);

  test('its objects are freed', async () => {
    const side = freshSide();
    const release = await holdNic(side);
    const program = startOn(side, life('idles'));
    const [, pid] = await program.printed(/process (\d+)\nready/);
    assert.equal((await statOf(side)).objects.qp, 2);
    process.kill(Number(pid), 'SIGKILL');
    assert.equal((await program.ended).signal, 'SIGKILL');
    assert.deepEqual((await untilEmpty(side)).processes, []);
    release();
  });

  test('its peer through the connection manager is disconnected', async () => {
    const sides = [freshSide(), freshSide()];
    const { server, client } = await startPair(rping('-C', 0), ...sides);
    await untilTraffic(sides[0]);
    client.kill();
    await server.printed(/server DISCONNECT EVENT/);
    server.kill();
  });

  test('a peer that writes to it runs out of retries', async () => {
    const sides = [freshSide(), freshSide()];
    const { server, client } = await startPair(perftest('ib_write_bw', '-n', 10_000_000, '-u', 12, '-s', 64), ...sides);
    await untilTraffic(sides[0]);
    server.kill();
    assert.match((await client.ended).output, /Failed status 12/);
  });

  test('as the launcher, its program goes too', async () => {
    const program = startOn(freshSide(), life('idles'));
    const [, pid] = await program.printed(/process (\d+)/);
    process.kill(program.pid, 'SIGKILL');
    await untilEnded(pid);
  });
});

describe('the connection manager', COMPILER, () => {
  const SCENARIOS = {
    private_data: 'carries private data with a request, a refusal and an acceptance',
    ports: 'keeps ports and port spaces apart',
    polling: 'has channels that are readable just while they have events',
    closing: 'keeps a closed channel while a thread waits on it, and until that thread is cancelled',
    starting: 'serves threads that start while librdmacm probes for AF_IB',
    destroying: 'lets a starved thread read the event that it has polled before the id goes',
  };
  const side = freshSide();
  for (const [name, what] of Object.entries(SCENARIOS))
    test(what, () => succeedOn(side, ...scenario('connections', name, side.address)));

  test('lets that thread read also in a PID namespace that has the outer /proc', needs(NAMESPACES), () => {
    const apart = ['unshare', '--map-current-user', '--pid', '--fork', '--kill-child'];
    return succeedOn(side, ...apart, ...scenario('connections', 'destroying', side.address));
  });

  const RULES = {
    states: 'refuses a call in the wrong state with the errno of Linux',
    options: 'refuses options as Linux does',
    failing: 'rejects the peer when accepting fails, and lets a request be cancelled',
    stale: 'rejects a second connection of a queue pair, and disconnects the first',
    paths: 'carries ECE, the traffic class and the time-out to the other side',
    datagrams: 'lets a datagram id join a group twice, but not once it has a route',
    newer_commands: 'answers the newer commands as it does the older',
    low_ports: 'keeps ports below 1024 for the privileged',
  };
  for (const [name, what] of Object.entries(RULES))
    test(what, () => succeedOn(side, ...scenario('cm-rules', name, side.address)));

  test('counts localhost as a wildcard, and a resolved wildcard as its address', needs(NAMESPACES), async () => {
    const [host] = await newHosts(1);
    await succeedOn(host, ...scenario('cm-rules', 'wildcards', host.address));
  });

  test("raises the events that rdma-core 65's library writes", needs(`${RDMA_CORE_65}/lib/librdmacm.so`), () => {
    const lib = `${RDMA_CORE_65}/lib`;
    const flags = [`-I${RDMA_CORE_65}/include`, `-L${lib}`, `-Wl,-rpath,${lib}`, '-lrdmacm', '-libverbs'];
    return succeedOn(side, compile('test/programs/cm-events.c', ...flags), side.address);
  });

  test('connects although a third of the packets are lost', needs('rping'), async () => {
    const [server, client] = [1, 2].map((seed) => freshSide({ link: 'udp', seed }));
    await runPair(rping('-C', 1), server, { ...client, fault: 'drop=30%' });
  });
});

test('every byte arrives although packets are lost, doubled and reordered', COMPILER, async () => {
  const sides = [1, 2].map((seed) =>
    freshSide({ link: 'udp', seed, fault: ['drop=2%', 'duplicate=2%', 'reorder=2%'] }),
  );
  await runPair(checkedTransfer({ ops: ALL_OPERATIONS.rc, sges: 3, qps: 2, iterations: 2, timeout: 13 }), ...sides);
});

test('a call that its process does not outlive is not explained as a mistake', COMPILER, async () => {
  const repeatedly = ['sh', '-ec', 'for round in $(seq 100); do "$@"; done', 'sh', ...life('exits_in_call')];
  assert.equal(
    (await succeedOn(freshSide({ explain: true }), ...repeatedly)).stderr,
    'verbwire: the run has sent no RDMA packet\n',
  );
});

import assert from 'node:assert/strict';
import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { examineBuffers } from '../../dist/cli/doctor/machine.js';
import { examineProgram } from '../../dist/cli/doctor/program.js';
import { holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { checkedTransfer, onCm, rping, startPair } from '../support/pairs.js';
import { asUser } from '../support/places.js';
import { freshAddress, freshPort, inNamespace, run, start, succeed, until, VERBWIRE } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { AS_ROOT, COMPILER, freshSide, holdRocePort, scenario, TWO_AT_ONCE } from './support.js';

function scratchFile(name, text, mode = 0o755) {
  const path = join(scratchFolder(), name);
  writeFileSync(path, text, { mode });
  return path;
}

describe('run', TWO_AT_ONCE, () => {
  const side = freshSide();

  test('passes on input, output, arguments and the exit status', async () => {
    const command = ['sh', '-c', 'cat; echo "$@" >&2; exit 42', 'sh', '--help', 'a  b'];
    const { code, stdout, stderr } = await startOn(side, command, { input: 'in' }).ended;
    assert.deepEqual({ code, stdout, stderr }, { code: 42, stdout: 'in', stderr: '--help a  b\n' });
  });

  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGUSR1']) {
    test(`passes on ${signal}`, async () => {
      const script = `trap 'kill $!; exit 7' ${signal.slice(3)}; sleep 60 & echo ready; wait`;
      const program = startOn(side, ['sh', '-c', script]);
      await program.printed(/ready/);
      process.kill(program.pid, signal);
      assert.equal((await program.ended).code, 7);
    });
  }

  test('passes on a signal that comes just as its program starts', async () => {
    const script = "trap 'exit 7' TERM; kill -TERM $PPID; while :; do sleep 0.01; done";
    for (let round = 0; round < 5; round++) assert.equal((await startOn(side, ['sh', '-c', script]).ended).code, 7);
  });

  test('dies of the signal that its program died of', async () => {
    assert.equal((await startOn(side, ['sh', '-c', 'kill -TERM $$']).ended).signal, 'SIGTERM');
  });

  test('fails as a shell reports it if that was a real-time signal', async () => {
    assert.equal((await startOn(side, ['sh', '-c', 'kill -40 $$']).ended).code, 128 + 40);
  });

  test('can be nested, and the inner run counts', needs('ibv_devinfo'), async () => {
    const inner = freshAddress();
    const { stdout } = await succeedOn(side, ...VERBWIRE, 'run', '--address', inner, '--', 'ibv_devinfo', '-v');
    assert.ok(stdout.includes(`::ffff:${inner},`));
  });

  test('starts without loading the NIC, which only the daemon needs', async () => {
    const { stderr } = await succeedOn({ ...side, env: { NODE_DEBUG: 'esm' } }, 'true');
    assert.deepEqual(
      [stderr.includes('launcher/launch.js'), stderr.includes('nic/queues/queue-pair.js')],
      [true, false],
    );
  });

  test('takes options as people type them', async () => {
    await succeed([...VERBWIRE, 'run', `--address= ${side.address} `, '--link', 'UDP', '--adapter', 'RXE', 'true']);
  });

  const at = ['--address', side.address];
  const MISTAKES = [
    [['run', ...at, '--', 'no-such-program'], 127, /no-such-program: command not found/],
    [['run', ...at, '--', inProject('package.json')], 126, /permission denied/],
    [['run', ...at, '--', inProject('package.json/x')], 126, /package.json\/x: not a directory/],
    [['run', ...at, '--', 'a\x1b[2Jb'], 127, /a\\x1b\[2Jb/],
    [['run'], 1, /missing required argument/],
    [['run', '--adress', '127.0.0.2', 'true'], 1, /unknown option '--adress' \(Did you mean --address\?\)/],
    [['run', '--address', '127.0.0.256', 'true'], 1, /must be an IPv4 or IPv6 address/],
    [['run', '--address', '0.0.0.0', 'true'], 1, /one unicast address/],
    [['run', '--address', '198.51.100.1', 'true'], 1, /no interface/],
    [['run', '--link', 'tcp', 'true'], 1, /one of auto, udp/],
    [['run', '--adapter', 'siw', 'true'], 1, /one of rxe/],
    [['stat', '--json', '--address', freshAddress()], 1, /no NIC of yours runs at/],
  ];
  for (const [words, status, message] of MISTAKES) {
    test(`a mistake gets one line: ${message.source}`, async () => {
      const { code, stdout, stderr } = await run([...VERBWIRE, ...words]);
      assert.deepEqual({ code, stdout }, { code: status, stdout: '' });
      assert.match(stderr, /^verbwire: .*\n$/);
      assert.match(stderr, message);
    });
  }
});

describe('stat', { ...COMPILER, ...TWO_AT_ONCE }, () => {
  const stat = ({ address }, ...flags) => [...VERBWIRE, 'stat', '--address', address, ...flags];

  test('shows processes, queue pairs, states and counters', async () => {
    const side = freshSide();
    const [path, ...words] = scenario('process-life', 'idles');
    const oddlyNamed = join(scratchFolder(), 'a\x1b[2Jb');
    copyFileSync(path, oddlyNamed);
    const program = startOn(side, [oddlyNamed, ...words]);
    const [first, second, pid] = (await program.printed(/queue pairs (\d+) (\d+) of process (\d+)/))
      .slice(1)
      .map(Number);

    const { processes, counters, objects } = await statOf(side);
    const peer = (qpn) => ({ address: side.address, qpn });
    assert.deepEqual(
      processes.map((owner) => owner.pid),
      [pid],
    );
    assert.deepEqual(
      processes[0].queuePairs.map((qp) => [qp.qpn, qp.type, qp.state, qp.peer]),
      [
        [first, 'rc', 'rts', peer(second)],
        [second, 'rc', 'rts', peer(first)],
      ],
    );
    assert.deepEqual(
      [counters.rdma_sends, counters.rdma_recvs, counters.retry_exceeded_err, objects.region],
      [1, 1, 0, 1],
    );

    const { stdout } = await succeed(stat(side));
    assert.match(stdout, new RegExp(`\\n${pid} +a\\\\x1b\\[2Jb +0x0*${first.toString(16)} +rc +rts +${side.address} `));
    assert.match(stdout, /errors +none/);
    program.kill();
  });

  test('shows listeners', needs('rping'), async () => {
    const [side, port] = [freshSide(), freshPort()];
    const server = startOn(side, rping().server(port, side.address));
    await onCm(server, port, side);
    assert.ok((await succeed(stat(side))).stdout.includes(`listens  ${side.address} port ${port}\n`));
    server.kill();
  });

  test('--watch goes on showing rates and errors, until the NIC has gone', async () => {
    const [side, other] = [freshSide({ link: 'udp', fault: 'duplicate=5%' }), freshSide({ link: 'udp' })];
    const { server, client } = await startPair(checkedTransfer({ iterations: 0, events: true }), other, side, {
      input: null,
    });
    await client.printed(/connected/);
    const [json, text] = [start(stat(other, '--watch', '--json')), start(stat(other, '--watch'))];
    const reports = () =>
      json.stdout
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    await until('two reports with traffic', () => reports().filter(({ rates }) => rates.rcvd_bytes > 0).length >= 2);
    await text.printed(/errors +duplicate_request \d+/);
    client.child.stdin.end();
    await server.succeeded();
    assert.match((await json.ended).stderr, /no NIC of yours/);
    await text.ended;
  });
});

describe('doctor', { ...needs('ibv_devinfo'), ...TWO_AT_ONCE }, () => {
  async function doctor(words, { wrap = (command) => command, env } = {}) {
    const { code, stdout } = await run(wrap([...VERBWIRE, 'doctor', '--json', ...words]), { env });
    const { ok, checks } = JSON.parse(stdout);
    assert.equal(code, ok ? 0 : 1);
    return {
      ok,
      ...Object.fromEntries(checks.map((check) => [check.name, `${check.status}: ${check.detail}; ${check.mend}`])),
    };
  }
  const elsewhere = () => ['--address', freshAddress()];

  test('finds nothing where a run works, also while one does', async () => {
    const side = freshSide();
    const release = await holdNic(side);
    const { stdout } = await succeed([...VERBWIRE, 'doctor', '--address', side.address, '--', 'ibv_devinfo', '-v']);
    assert.match(stdout, /ok +port +your daemon[\s\S]*ok +provider .*rxe0[\s\S]*ok +program .*\n\nNothing stops a run/);
    release();
  });

  test('names a missing provider', needs(NAMESPACES), async () => {
    const hide = ['sh', '-c', 'mount -t tmpfs none /etc/libibverbs.d && exec "$@"', 'sh'];
    const { provider } = await doctor([], {
      wrap: (command) => inNamespace('unshare', '--mount', ...hide, ...command),
    });
    assert.match(provider, /^problem: .*no provider.*install ibverbs-providers/);
  });

  test('names a library that does not load', async () => {
    const env = { LD_LIBRARY_PATH: join(scratchFile('libibverbs.so.1', 'damaged'), '..') };
    assert.match((await doctor(elsewhere(), { env })).libibverbs, /^problem: .*install libibverbs1/);
  });

  test('names a port in use, and a wrong address', async () => {
    const address = freshAddress();
    const holder = await holdRocePort(address);
    assert.match((await doctor(['--address', address])).port, /^problem: UDP port 4791 of .* is in use; `ss /);
    holder.kill();
    assert.match((await doctor(['--address', '198.51.100.1'])).address, /^problem: no interface/);
  });

  test('names a static binary', needs('/bin/busybox'), async () => {
    const { ok, program } = await doctor([...elsewhere(), '/bin/busybox']);
    assert.equal(ok, false);
    assert.match(program, /^problem: .*statically linked.*link it dynamically/);
  });

  test('names file capabilities, for a user who is not root', { ...AS_ROOT, ...needs('setcap') }, async () => {
    const program = join(scratchFolder(), 'env');
    copyFileSync('/usr/bin/env', program);
    await succeed(['setcap', 'cap_net_bind_service+p', program]);
    const { wrap, verbwire } = asUser();
    const script = `import('${join(verbwire[1], '../../dist/cli/doctor/program.js')}')
      .then(({ examineProgram }) => console.log(examineProgram('${program}').detail))`;
    assert.match((await succeed(wrap([verbwire[0], '--eval', script]))).stdout, /has file capabilities/);
    assert.equal(examineProgram(program).status, 'ok');
  });

  test('follows a script to its interpreter', needs('/bin/busybox'), () => {
    const detailOf = (text) => examineProgram(scratchFile('script', text)).detail;
    assert.match(detailOf('#!/bin/sh\n'), /^\/bin\/sh is dynamically linked/);
    assert.match(detailOf('#! /usr/bin/env -S A=b busybox sh\n'), /busybox is statically linked/);
    assert.match(detailOf('#!/no/such/shell\n'), /^\/no\/such\/shell is not found/);
    assert.match(detailOf('\x7fELF\x01'), /another processor or word size/);
    assert.match(detailOf(''), /names no interpreter/);
  });

  test('names small socket buffers', () => {
    assert.match(examineBuffers(425_984).mend, /sysctl -w net\.core\.rmem_max=/);
    assert.equal(examineBuffers(8 << 20).status, 'ok');
  });
});

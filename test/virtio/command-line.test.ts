import assert from 'node:assert/strict';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { open } from 'verbwire';
import { freshAddress, run, start, succeed, until, VERBWIRE } from '../support/processes.js';
import { needs, scratchFolder } from '../support/tools.js';
import { connectedPair, startDevice } from './support.js';

const virtio = (...flags) => [...VERBWIRE, 'virtio', '--address', freshAddress(), ...flags];

test('the arguments that it prints survive a shell and QEMU, whatever the path', async () => {
  const { socket, qemuArguments } = await startDevice([], { name: "it's a, $socket" });
  const { stdout } = await succeed(['sh', '-c', `printf '%s\\n' ${qemuArguments}`]);
  assert.ok(stdout.split('\n').includes(`socket,id=rdma,path=${socket.replace(',', ',,')}`), stdout);
  assert.equal(statSync(socket).mode & 0o777, 0o600);
});

test('it takes over an abandoned socket, and touches nothing else', async () => {
  const { socket, program } = await startDevice();
  assert.match((await run(virtio('--socket', socket))).stderr, /another program listens there/);
  process.kill(program.pid, 'SIGKILL');
  await until('it to end', () => program.hasEnded);
  const next = start(virtio('--socket', socket));
  await next.printed(/Give QEMU/);
  process.kill(next.pid, 'SIGTERM');
  await next.succeeded();
  assert.equal(existsSync(socket), false);

  writeFileSync(socket, 'precious');
  assert.match((await run(virtio('--socket', socket))).stderr, /is not a socket/);
  assert.equal(readFileSync(socket, 'utf8'), 'precious');
});

test('a signal that comes again while it ends leaves no socket', async () => {
  const { socket, program, daemonPid } = await startDevice(['--explain']);
  const isPending = () => !/ShdPnd:\s+0+\n/.test(readFileSync(`/proc/${program.pid}/status`, 'utf8'));
  // The end of the run waits for the daemon.
  process.kill(daemonPid, 'SIGSTOP');
  try {
    for (let count = 0; count < 20 && !program.hasEnded; count++) {
      process.kill(program.pid, 'SIGINT');
      await until('the signal to be taken', () => program.hasEnded || !isPending());
    }
  } finally {
    process.kill(daemonPid, 'SIGCONT');
  }
  await until('it to end', () => program.hasEnded);
  assert.deepEqual([program.code, existsSync(socket)], [0, false]);
});

test('bad options are refused, and leave no socket', async () => {
  const socket = join(scratchFolder(), 'rdma.sock');
  const refusals = [
    [[], /--socket/],
    [['--socket', ''], /1 to 107 bytes/],
    [['--socket', socket + 'x'.repeat(100)], /1 to 107 bytes/],
    [['--socket', join(socket, 'below')], /cannot listen on .*ENOENT/],
    [['--socket', socket, '--max-qp', '65'], /from 1 to 64/],
    [['--socket', socket, '--max-mr-size', 'lots'], /whole number/],
    [['--socket', socket, '--fault', 'dorp=1%'], /drop/],
  ];
  for (const [flags, why] of refusals) {
    const { code, stderr, stdout } = await run(virtio(...flags));
    assert.deepEqual([code, stdout, existsSync(socket)], [1, '', false]);
    assert.match(stderr, why);
  }
});

test('faults, a capture and explanations apply to its guests', needs('tshark'), async () => {
  const capture = join(scratchFolder(), 'guest.pcapng');
  const { socket, program } = await startDevice([
    '--fault',
    'drop=10%',
    '--seed',
    '3',
    '--capture',
    capture,
    '--explain',
  ]);
  await using guest = await open({ provider: 'virtio', device: socket });
  await using host = await open();
  const [a, b] = connectedPair(guest, host);
  const [source, target] = [a.pd.alloc(200_000), b.pd.alloc(200_000, { access: ['local_write', 'remote_write'] })];
  source.bytes.fill('checked');
  await a.write(source, target.remote);
  assert.deepEqual(target.bytes, source.bytes);
  assert.throws(() => a.modify({ state: 'init' }), { code: 'EINVAL' });

  process.kill(program.pid, 'SIGINT');
  assert.equal((await guest.nextEvent()).type, 'device_fatal');
  await program.printed(/drop=10%/);
  assert.match(program.stderr, /MODIFY_QP refused/);
  assert.match((await succeed(['tshark', '-r', capture])).stdout, /RDMA Write Middle/);
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { open } from 'verbwire';
import { checkPattern, fillPattern } from 'verbwire/testing';
import { Gid } from '../../dist/model/gid.js';
import { freshAddress, freshPort, start, succeed, underRun, until } from '../support/processes.js';
import { inProject, NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { attachQemu } from './qemu.js';
import { connectToRaw, startDevice } from './support.js';

const BIG = 16 << 20;
const SECONDS = 280;

/** Compiled beforehand, since the guest's processor is emulated. */
async function bootGuest(device) {
  const scratch = scratchFolder();
  const options = ['--ignoreConfig', '--noCheck', '--noResolve', '--target', 'es2022', '--module', 'es2022'];
  await succeed([
    inProject('node_modules/.bin/tsc'),
    ...options,
    '--rootDir',
    inProject('test/virtio'),
    '--outDir',
    inProject('build/virtio'),
    inProject('test/virtio/guest-program.ts'),
  ]);
  const command = [
    // A distribution's guest takes the device for a disk at first.
    'modprobe virtio_blk && test -e /sys/block/vda',
    'echo 0 > /proc/sys/vm/compact_unevictable_allowed',
    `${process.execPath} build/virtio/guest-program.js`,
  ].join(' && ');
  const flags = ['-c', 1, '-t', SECONDS, '-s', scratch, '-q', device.qemuArguments];
  const program = start([inProject('test/tools/rxe-guest'), ...flags, command], {
    cwd: inProject(''),
    seconds: SECONDS + 10,
  });
  return {
    program,
    async hear(topic) {
      const find = () => program.output.match(new RegExp(`^${topic} (.*)\n`, 'm'));
      await until(`"${topic}" from the guest`, () => find() || program.hasEnded, SECONDS);
      return JSON.parse(find()?.[1] ?? assert.fail(program.output + device.program.output));
    },
    tell(topic, value) {
      writeFileSync(join(scratch, 'draft'), JSON.stringify(value));
      renameSync(join(scratch, 'draft'), join(scratch, topic));
    },
  };
}

/** Swaps endpoints with ibv_rc_pingpong over TCP, as its client would. */
async function greetPingpong(port, { gid, qpn, psn }) {
  const digits = (value) => value.toString(16).padStart(6, '0');
  const socket = connect(port, '127.0.0.1');
  socket.write(`0000:${digits(qpn)}:${digits(psn)}:${Buffer.from(Gid.parse(gid).bytes).toString('hex')}\0`);
  const [, ...theirs] = String((await once(socket, 'data'))[0]).split(/[:\0]/);
  socket.end('done\0');
  const [peerQpn, peerPsn] = theirs.map((text) => Number.parseInt(text, 16));
  return { gid: String(new Gid(Buffer.from(theirs[2], 'hex'))), qpn: peerQpn, psn: peerPsn, mtu: 1024 };
}

test(
  'a Linux guest under stock QEMU',
  needs('qemu-system-x86_64', 'ibv_rc_pingpong', 'busybox', 'cpio', NAMESPACES),
  async (t) => {
    const device = await startDevice();
    const guest = await bootGuest(device);
    t.after(() => guest.program.kill());
    const host = await open();
    t.after(() => host.closeAll());
    const qp = host.createPd().createQp({ type: 'rc', cq: host.createCq() });
    const exposed = qp.pd.alloc(BIG, { access: ['local_write', 'remote_read', 'remote_write'] });

    await t.test('exchanges checked sends with ibv_rc_pingpong on the host', async () => {
      const endpoint = await guest.hear('pingpong');
      const [port, size, rounds] = [freshPort(), 10_000, 50];
      const side = { address: freshAddress(), link: 'udp' };
      const server = start(
        underRun(side, 'ibv_rc_pingpong', '-g', 1, '-e', '-c', '-p', port, '-s', size, '-n', rounds),
      );
      await server.listensOnTcp(port);
      guest.tell('pingpong', { endpoint: await greetPingpong(port, endpoint), size, rounds });
      assert.deepEqual(await guest.hear('echoed'), { rounds });
      await server.succeeded();
      assert.match(server.output, /50 iters in/);
      assert.doesNotMatch(server.output, /invalid data/);
    });

    await t.test('reads and writes 16 MiB of scattered pages, as requester and as responder', async () => {
      const { endpoint, address, rkey, runs } = await guest.hear('region');
      assert.ok(runs > 3000, `the region has only ${runs} runs of pages`);
      const remote = { address: BigInt(address), rkey };
      const scratch = qp.pd.alloc(BIG);
      fillPattern(exposed, 1);
      qp.connect(endpoint);
      guest.tell('region', { endpoint: qp.endpoint, address: String(exposed.address), rkey: exposed.rkey });
      const signal = () =>
        Promise.race([qp.receive(), guest.program.ended.then(() => assert.fail(guest.program.output))]);
      await signal();
      await qp.read(scratch, remote);
      checkPattern(scratch, 1);
      await qp.write(fillPattern(scratch, 2), remote);
      await Promise.all([signal(), qp.send()]);
      checkPattern(exposed, 2);
    });

    await t.test('is killed in mid-transfer: all is freed, and a new guest attaches', async () => {
      exposed.bytes.fill(0);
      await until('more writes', () => exposed.bytes.subarray(0, 64).some(Boolean));
      const { processes } = await device.stat();
      assert.deepEqual(
        processes.map(({ command, queuePairs }) => [command, queuePairs.length]),
        [['qemu-system-x86', 2]],
      );
      process.kill(processes[0].pid, 'SIGKILL');
      await guest.program.ended;
      await device.isEmptied();

      const next = await (await attachQemu(t, device)).side();
      await connectToRaw(qp.pd.createQp({ type: 'rc', cq: qp.sendCq }), next, device);
      const target = [
        [40, 8, exposed.address],
        [48, 4, exposed.rkey],
      ];
      assert.equal(await next.perform(0, [next.local(Buffer.from('again'))], ...target), 0);
      assert.equal(exposed.bytes.toString('utf8', 0, 5), 'again');
      assert.equal(device.program.stderr, '');
    });
  },
);

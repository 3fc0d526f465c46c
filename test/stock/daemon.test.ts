import assert from 'node:assert/strict';
import { existsSync, readFileSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { socketNameFor } from '../../dist/host/control.js';
import { LocalSocket } from '../../dist/os/local-socket.js';
import { HERE, holdNic, startOn, statOf, succeedOn } from '../support/nic.js';
import { pingpong, runPair } from '../support/pairs.js';
import { asUser, copyPackage, newNetwork } from '../support/places.js';
import { until } from '../support/processes.js';
import { NAMESPACES, needs, scratchFolder } from '../support/tools.js';
import { AS_ROOT, COMPILER, freshSide, holdRocePort, scenario, statusOf, TWO_AT_ONCE, untilEnded } from './support.js';

function placeOfCopy(name, change = (text) => text) {
  const folder = copyPackage(name);
  const manifest = join(folder, 'package.json');
  writeFileSync(manifest, change(readFileSync(manifest, 'utf8')));
  return { ...HERE, verbwire: [process.execPath, join(folder, 'bin/verbwire.js')] };
}

/** Runs `action` while a program's call waits for a daemon that is stopped. Returns the program. */
async function whileStopped(action) {
  const side = freshSide();
  const program = startOn(side, scenario('process-life', 'calls_when_told'), { input: null });
  const child = Number((await program.printed(/process (\d+) is ready/))[1]);
  const blocked = () => BigInt(`0x${/SigBlk:\s*(\w+)/.exec(readFileSync(`/proc/${child}/status`, 'utf8'))[1]}`);
  const blocks = (signal) => ((blocked() >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
  const { pid } = await statOf(side);
  process.kill(pid, 'SIGSTOP');
  try {
    program.child.stdin.end('\n');
    await until('its call', () => blocks('SIGUSR1'));
    await action({ program, child, blocks });
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  return program;
}

describe('the daemon', TWO_AT_ONCE, () => {
  test('ten runs started at once get one daemon, which goes with its files after the last', async () => {
    const side = freshSide();
    const runs = Array.from({ length: 10 }, () =>
      startOn(side, ['sh', '-c', 'echo "$VERBWIRE_ROOT"; cat'], { input: null }),
    );
    const roots = await Promise.all(runs.map(async (program) => (await program.printed(/(.+)\n/))[1]));
    const { pid } = await statOf(side);
    for (const { child } of runs) child.stdin.end();
    for (const program of runs) assert.equal((await program.succeeded()).stderr, '');
    await untilEnded(pid);
    assert.deepEqual(roots.filter(existsSync), []);
  });

  test("the daemon keeps none of its caller's descriptors, nor its folder", async () => {
    const side = freshSide();
    const withMore = { ...HERE, wrap: (command) => ['sh', '-c', 'exec "$@" 7>&1 40>&2', 'sh', ...command] };
    const first = startOn({ ...side, place: withMore }, ['sh', '-c', 'echo started >&7; cat'], { input: null });
    await first.printed(/started/);
    const release = await holdNic(side);
    first.child.stdin.end();
    // This needs the end of both pipes.
    await first.succeeded();
    assert.equal(readlinkSync(`/proc/${(await statOf(side)).pid}/cwd`), '/');
    release();
  });

  test('the daemon does not wake while its clients are idle', COMPILER, async () => {
    const side = freshSide();
    const program = startOn(side, scenario('process-life', 'idles'));
    await program.printed(/ready/);
    const { pid } = await statOf(side);
    const wakings = () => /\nvoluntary_ctxt_switches:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
    await until('a second in which the daemon sleeps throughout', async () => {
      const before = wakings();
      await sleep(1000);
      return wakings() === before && statusOf(pid)[0] === 'S';
    });
    program.kill();
  });

  for (const signal of ['SIGKILL', 'SIGTERM']) {
    test(
      `after ${signal} to the daemon, its client gets a fatal event and errors, and the next run a new one`,
      COMPILER,
      async () => {
        const side = freshSide({ seconds: 60 });
        const program = startOn(side, scenario('process-life', 'outlives_daemon'));
        await program.printed(/ready/);
        process.kill((await statOf(side)).pid, signal);
        assert.match((await program.succeeded()).stderr, /^verbwire: the daemon for .* has died/);
        await succeedOn(side, ...scenario('process-life', 'transfers'));
      },
    );
  }

  test('a program that waits for a stopped daemon can be interrupted', COMPILER, () =>
    whileStopped(async ({ program }) => {
      program.kill('SIGINT');
      assert.equal((await program.ended).signal, 'SIGINT');
    }),
  );

  test('a signal handler waits for the end of a slow call, and can then make its own', COMPILER, async () => {
    const program = await whileStopped(async ({ child, blocks }) => {
      process.kill(child, 'SIGUSR1');
      await until('the call to grow long', () => !blocks('SIGINT'));
    });
    assert.match((await program.succeeded()).stdout, /the handler has made its call/);
  });

  test("another version's daemon makes room if it is idle, and is named if it is not", async () => {
    const side = freshSide();
    const older = {
      ...side,
      place: placeOfCopy('older', (text) => text.replace(/"version": "[^"]*"/, '"version": "0.0.1"')),
    };
    const release = await holdNic(older);
    const { pid } = await statOf(older);
    const refused = await startOn(side, ['true']).ended;
    assert.equal(refused.code, 1);
    assert.match(refused.stderr, new RegExp(`^verbwire: .* is served by verbwire 0\\.0\\.1.*process ${pid}.*\\n$`));
    release();
    await succeedOn(side, 'true');
    await untilEnded(pid);
  });

  test('a daemon outlives the TMPDIR of the run that started it', needs('ibv_devices'), async () => {
    const [side, TMPDIR] = [freshSide(), scratchFolder()];
    const first = startOn({ ...side, env: { TMPDIR } }, ['sh', '-c', 'echo started; cat'], { input: null });
    await first.printed(/started/);
    rmSync(TMPDIR, { recursive: true });
    assert.match((await succeedOn(side, 'ibv_devices')).stdout, /rxe0/);
    first.kill();
  });

  test("a run is refused if it cannot see the daemon's files", needs(NAMESPACES), async () => {
    const [network, folder] = [await newNetwork(), scratchFolder()];
    const script = `mount -t tmpfs none ${folder} && TMPDIR=${folder} exec "$@"`;
    const wrap = (words) => network.wrap(['unshare', '--mount', 'sh', '-c', script, 'sh', ...words]);
    const release = await holdNic({ place: { ...network, wrap } });
    const { code, stderr } = await startOn({ place: network }, ['true']).ended;
    assert.equal(code, 1);
    assert.match(stderr, /^verbwire: the daemon for 127\.0\.0\.1 runs in another container.*\n$/);
    release();
  });

  test('the package works from a folder with a space and a colon in its name', needs('ibv_devices'), async () => {
    const { stdout } = await succeedOn(freshSide({ place: placeOfCopy('my work: verbwire') }), 'ibv_devices');
    assert.match(stdout, /rxe0/);
  });

  test(
    'with the default port taken, local programs work and other runs are refused',
    needs(NAMESPACES, 'ibv_rc_pingpong'),
    async () => {
      const place = await newNetwork();
      const holder = await holdRocePort('0.0.0.0', place);
      const { client } = await runPair(pingpong('rc'), { place });
      assert.match(client.stderr, /^verbwire: UDP port 4791 of 127\.0\.0\.1 is taken.*\n$/);
      for (const options of [{ link: 'udp' }, { address: '127.0.0.2' }]) {
        const { code, stdout, stderr } = await startOn({ place, ...options }, ['echo', 'ran']).ended;
        assert.deepEqual({ code, stdout }, { code: 1, stdout: '' });
        assert.match(stderr, /^verbwire: UDP port 4791 of .* is taken.*\n$/);
      }
      holder.kill();
      await holder.ended;
      assert.equal((await succeedOn({ place, link: 'udp' }, 'true')).stderr, '');
    },
  );

  test('the daemon serves its own user only', AS_ROOT, async () => {
    const theirs = freshSide({ place: asUser() });
    const release = await holdNic(theirs);
    const socket = LocalSocket.connect(socketNameFor(theirs.address).replace('/0/', '/65534/'));
    assert.equal(socket.peer().uid, 65_534);
    socket.send(Buffer.from('{"type":"stat"}'));
    assert.equal(await until('an answer', () => socket.receive()), 'closed');
    socket.close();
    await assert.rejects(statOf({ address: theirs.address }), /no NIC of yours/);
    release();
  });

  test('a daemon shrugs off messages that make no sense', async () => {
    const side = freshSide();
    const release = await holdNic(side);
    const { pid } = await statOf(side);
    for (const text of ['{', '{}', '{"type":"run"}', 'x', 'x'.repeat(40), 'x'.repeat(100_000)]) {
      const socket = LocalSocket.connect(socketNameFor(side.address));
      socket.send(Buffer.from(text));
      await until('an answer', () => socket.receive());
      socket.close();
    }
    assert.equal((await statOf(side)).pid, pid);
    release();
  });
});

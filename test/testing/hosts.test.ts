import assert from 'node:assert/strict';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { startCluster, startNic } from 'verbwire/testing';
import { needsCluster } from '../cluster/support.js';
import { statusOf, untilEnded } from '../stock/support.js';
import { freshAddress, freshPort, start, succeed } from '../support/processes.js';
import { inProject, needs, scratchFolder } from '../support/tools.js';

test('stock programs meet across two NICs, under rules', needs('ibv_rc_pingpong', 'tshark'), async () => {
  const [lines, capture, port] = [[], join(scratchFolder(), 'a b.pcapng'), freshPort()];
  await using one = await startNic({ faults: ['drop,nth=3'], capture, explain: (line) => lines.push(line) });
  await using other = await startNic({ adapter: 'mlx5', address: [freshAddress(), freshAddress()] });
  const pingpong = ['ibv_rc_pingpong', '-g', 1, '-n', 5, '-p', port];
  const server = one.start(pingpong);
  await server.listening(port);
  assert.match((await other.run([...pingpong, '-d', 'mlx5_1', one.address])).stdout, /5 iters in/);
  await server.succeeded();
  await one.close();
  assert.match(lines.join('\n'), /is lost.*drop,nth=3/s);
  assert.ok((await succeed(['tshark', '-r', capture])).stdout.includes(other.addresses[1]));
});

const PLACES = {
  'a NIC': async () => {
    const nic = await startNic();
    return [nic, nic];
  },
  'a cluster': async () => {
    const cluster = await startCluster({ hosts: 2 });
    assert.deepEqual(cluster.hosts[1].addresses, ['10.0.0.2']);
    assert.equal((await cluster.hosts[1].run(['hostname'])).stdout, 'host2\n');
    return [cluster, cluster.hosts[1]];
  },
};

for (const [name, open] of Object.entries(PLACES)) {
  test(`a program on ${name} is fed, awaited, signalled and disposed of`, needsCluster(), async () => {
    const [opened, host] = await open();
    await using owner = opened;
    const words = ["it's", '$HOME', '', 'a  b\n', '-x'];
    assert.equal((await host.run(['printf', '[%s]', ...words])).stdout, words.map((word) => `[${word}]`).join(''));
    const options = { env: { WORD: 'set' }, cwd: '/usr', input: 'fed' };
    const ended = await host.start(['sh', '-c', 'echo $WORD; pwd >&2; cat; exit 3'], options).ended();
    assert.deepEqual(ended, { code: 3, signal: null, stdout: 'set\nfed', stderr: '/usr\n' });

    const input = new PassThrough();
    const echo = host.start(['cat'], { input });
    input.write('step 1\n');
    assert.deepEqual(await echo.printed(/step (\d)/), ['step 1', '1']);
    echo.kill();
    assert.equal((await echo.ended()).signal, 'SIGTERM');
    await assert.rejects(echo.printed('step 2'), /cat on .* ended with SIGTERM, and did not print step 2:\nstep 1/);
    await assert.rejects(host.run(['sh', '-c', 'echo why >&2; exit 2']), /ended with status 2:\nwhy/);
    await assert.rejects(host.run(['no-such-program']), /status 127/);
    await assert.rejects(host.run(['sleep', 600], { timeout: 1 }), /sleep 600 on .* did not end within 1 ms/);
    assert.throws(() => host.start('ls -l'), /must list a program and its arguments/);

    const left = host.start(['sleep', 600]);
    await owner.close();
    assert.equal((await left.ended()).signal, 'SIGKILL');
    assert.throws(() => host.start(['true']), /closed/);
  });
}

test('wrong options are refused with their cause', async () => {
  await assert.rejects(startNic({ fault: [] }), /no option "fault"/);
  await assert.rejects(startNic({ faults: ['drip'] }), /drip/);
  await assert.rejects(startCluster({ hosts: 65 }), /from 1 to 64/);
});

test("programs go with a test's process that is killed", async () => {
  const code = `const nic = await (await import('verbwire/testing')).startNic();
    console.log((await nic.start(['sh', '-c', 'echo $$; exec sleep 600']).printed(/\\d+\\n/))[0]);`;
  const owner = start([process.execPath, '--input-type=module', '-e', code], { cwd: inProject('.') });
  const [, pid] = await owner.printed(/(\d+)\n/);
  assert.ok(statusOf(pid));
  owner.kill();
  await untilEnded(pid);
});

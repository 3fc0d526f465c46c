// A NIC in software waits for cores. That must never look like a peer that has gone.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { countersOf, startOn, statOf } from '../support/nic.js';
import { perftest, startPair } from '../support/pairs.js';
import { newHosts } from '../support/places.js';
import { freshAddress, succeed, until } from '../support/processes.js';
import { compile, inProject, NAMESPACES, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';

let program = '';

function startRanks(t, sides, { ranksEach, steps = 0, timeout = 12, retries = 0 }) {
  program ||= compile('test/programs/all-to-all.c', '-libverbs');
  const file = join(scratchFolder(), 'ranks');
  const runs = sides.map((side, index) => {
    const words = [program, file, index * ranksEach, ranksEach, sides.length * ranksEach, steps, timeout, retries];
    return startOn(side, words, { input: null });
  });
  t.after(() => {
    for (const run of runs) run.kill();
  });
  return runs;
}

const onLoopback = (count, link) => Array.from({ length: count }, () => ({ address: freshAddress(), link }));

for (const link of ['auto', 'udp']) {
  test(`16 spinning ranks on 4 new NICs run out of no retries, on the link ${link}`, needs(VERBS_HEADER), async (t) => {
    const runs = startRanks(t, onLoopback(4, link), { ranksEach: 4, steps: 3, timeout: 14, retries: 7 });
    await Promise.all(runs.map((run) => run.succeeded()));
  });
}

const PLACES = {
  'on one NIC': () => Array(2).fill(onLoopback(1)[0]),
  'on shared memory': () => onLoopback(2),
  'on UDP': () => onLoopback(2, 'udp'),
  'between two hosts': () => newHosts(2),
};

for (const [place, sidesOf] of Object.entries(PLACES)) {
  test(
    `a NIC that stands still for 30 time-outs costs not one retry, ${place}`,
    needs(VERBS_HEADER, NAMESPACES),
    async (t) => {
      const sides = await sidesOf();
      const runs = startRanks(t, sides, { ranksEach: 2 });
      await runs[0].printed(/running/);
      for (const side of sides) {
        const { pid } = await statOf(side);
        process.kill(pid, 'SIGSTOP');
        await sleep(500);
        process.kill(pid, 'SIGCONT');
      }
      runs[0].child.stdin.end();
      await Promise.all(runs.map((run) => run.succeeded()));
    },
  );
}

test('a NIC that dies while it is late is found to be gone', needs('ib_write_bw'), async (t) => {
  const [far, near] = onLoopback(2, 'udp');
  // It always has a write under way. A rank may only be waiting for its peer, and then nothing fails.
  const { server, client } = await startPair(perftest('ib_write_bw', '-n', 1e6, '--noPeak'), far, near);
  t.after(() => server.kill());
  t.after(() => client.kill());
  await until('the first write', async () => (await countersOf(far)).rcvd_bytes > 0);
  const { pid } = await statOf(far);
  process.kill(pid, 'SIGSTOP');
  await sleep(200);
  process.kill(pid, 'SIGKILL');
  await client.printed(/Failed status 12/, 8);
});

const MESH = `
  import { openSync } from 'node:fs';
  import { open } from 'verbwire';
  const ends = [];
  for (let count = 0; count < 32; count++) {
    const device = await open();
    const pd = device.createPd();
    ends.push({ device, pd, cq: device.createCq(), region: pd.alloc(64, { access: ['local_write', 'remote_write'] }) });
  }
  const { stdout } = process;
  const hog = [];
  if (process.argv[1] === 'full') try { for (;;) hog.push(openSync('/dev/null')); } catch {}
  const writes = ends.flatMap((a, from) => ends.filter((b) => b !== a).map((b) => {
    const [near, far] = [a, b].map(({ pd, cq }) => pd.createQp({ type: 'rc', cq }));
    near.connect(far.endpoint, { retryCount: 0 });
    far.connect(near.endpoint);
    a.region.bytes[32] = from + 1;
    return near.write(a.region.slice(32, 33), b.region.remote.slice(from, from + 1));
  }));
  await Promise.all(writes);
  if (hog.length === 0) for (let count = 0; count < 256; count++) openSync('/dev/null');
  const arrived = ends.map(({ region }) => region.bytes.subarray(0, 32).filter((byte, from) => byte === from + 1).length);
  stdout.write(String(Math.min(...arrived)));`;

for (const [state, name] of [
  ['free', 'and leave the program descriptors of its own'],
  ['full', 'also with no descriptor left'],
]) {
  test(`32 NICs under a limit of 1,024 open files all reach each other, ${name}`, async () => {
    const node = [process.execPath, '--input-type=module', '-e', MESH, state];
    assert.equal((await succeed(['prlimit', '--nofile=1024', ...node], { cwd: inProject('.') })).stdout, '31');
  });
}

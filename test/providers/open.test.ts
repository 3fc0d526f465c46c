import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { CompletionBatch, open } from 'verbwire';
import { freshAddress, run, succeed, underRun, until, VERBWIRE } from '../support/processes.js';
import { inProject, needs, scratchFolder, VERBS_HEADER } from '../support/tools.js';

const script = (source) => [
  ...[process.execPath, '--input-type=module', '--eval'],
  `import { open } from '${inProject('dist/index.js')}'; ${source}`,
];

function connectedPair(here, there) {
  const [client, server] = [here, there].map((device) =>
    device.createPd().createQp({ type: 'rc', cq: device.createCq() }),
  );
  client.connect(server.endpoint);
  server.connect(client.endpoint);
  return { client, server };
}

function withBrokenLibibverbs() {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'libibverbs.so.1'), '');
  return { env: { LD_LIBRARY_PATH: folder } };
}

test('an option that does not apply to the provider is refused by name', async () => {
  for (const [options, message] of [
    [{ provider: 'soft', device: 'mlx5_0' }, /the soft provider has no option "device"/],
    [{ device: 'mlx5_0', address: '127.0.0.2' }, /the system provider has no option "address"/],
    [{ provider: 'system', thread: 'worker' }, /the system provider has no option "thread"/],
    [{ provider: 'hard' }, /provider is "hard"; it must be one of "soft", "system"/],
    [{ thread: true }, /thread is true; it must be one of "caller", "worker"/],
    [{ device: 5 }, /device is 5; it must be a name/],
    [{ devise: 'mlx5_0' }, /open has no option "devise"/],
  ]) {
    await assert.rejects(open(options), { code: 'EINVAL', message });
  }
});

test('an option that is undefined counts as absent', async () => {
  await using device = await open({ provider: undefined, device: undefined, thread: undefined });
  assert.equal(device.name, 'soft');
});

test('a device that is not there is an error, which names those that are', needs(VERBS_HEADER), async () => {
  const { stderr } = await run(underRun({ address: freshAddress() }, ...script("await open({ device: 'absent0' })")));
  assert.match(stderr, /libibverbs finds no RDMA device "absent0"; it has rxe0/);
});

test('without libibverbs the software NIC works, and the system provider names the package', async () => {
  const source = "console.log((await open()).name); await open({ provider: 'system' })";
  const { stdout, stderr } = await run(script(source), withBrokenLibibverbs());
  assert.equal(stdout, 'soft\n');
  assert.match(stderr, /cannot load libibverbs\.so\.1 .*; install libibverbs1/);
});

test('devices lists both kinds', needs(VERBS_HEADER), async () => {
  const address = freshAddress();
  const { devices, problems } = JSON.parse(
    (await succeed(underRun({ address }, ...VERBWIRE, 'devices', '--json'))).stdout,
  );
  const { addresses, ...card } = devices.at(-1);
  assert.deepEqual(problems, []);
  assert.equal(devices[0].provider, 'soft');
  assert.deepEqual(card, { provider: 'system', device: 'rxe0', network: 'RoCE', state: 'active', mtu: 4096 });
  assert.ok(addresses.includes(address));
});

test('devices still lists the software NIC without libibverbs', async () => {
  const { stdout, stderr } = await succeed([...VERBWIRE, 'devices'], withBrokenLibibverbs());
  assert.match(stdout, /^soft +\(software NIC\)/m);
  assert.match(stderr, /install libibverbs1/);
});

test('a worker that cannot start says why, as the NIC does in this thread', async () => {
  await using first = await open();
  for (const options of [{ address: first.address }, { address: 'nowhere' }, { faults: ['drop=lots'] }]) {
    const { code, message } = await open(options).catch((error) => error);
    await assert.rejects(open({ ...options, thread: 'worker' }), { code, message });
  }
});

test('a worker gives its address back when it is closed', async () => {
  const options = { thread: 'worker', address: freshAddress() };
  (await open(options)).close();
  await using again = await open(options);
  assert.equal(again.address, options.address);
});

test('a worker explains failures to a callback in this thread', async () => {
  const lines = [];
  await using device = await open({ thread: 'worker', explain: (line) => lines.push(line) });
  const { client, server } = connectedPair(device, device);
  await assert.rejects(client.write(Buffer.of(1), server.pd.alloc(8).remote), { code: 'rem_access_err' });
  await until('the explanation', () => lines.some((line) => line.includes('rem_access_err')));
});

test("polling a worker's queue drives the NICs of this thread", async () => {
  await using here = await open({ thread: 'worker' });
  await using there = await open();
  const { client, server } = connectedPair(here, there);
  const { remote } = server.pd.alloc(8, { access: ['local_write', 'remote_write'] });
  const batch = new CompletionBatch(1);
  client.postSend({ opcode: 'write', local: Buffer.of(1), remote });
  while (client.sendCq.poll(batch) === 0);
  assert.equal(batch.at(0).status, 'success');
});

test('a worker that ends with a system device open shuts its peers out', needs(VERBS_HEADER), async () => {
  await succeed(underRun({ address: freshAddress() }, process.execPath, inProject('test/providers/ended-worker.js')));
});

// Parts host3 from the other two, through verbwire/testing. It takes the path of checked-transfer.
import assert from 'node:assert/strict';
import { PassThrough } from 'node:stream';
import { startCluster } from 'verbwire/testing';

const cluster = await startCluster({ hosts: 3, explain: () => {} });
const { hosts, faults } = cluster;
const [one, two, three] = hosts;
let lastPort = 7000;

/** It goes on until `finish`. Between the hosts that are parted, 8 tries take half a second. */
async function transfer(from, to, timeout = 14) {
  const words = [process.argv[2], '--port', ++lastPort, '--timeout', timeout];
  words.push('--iterations=0', '--events', '--ops=send,write,read', '--sizes=5000');
  const [input, server] = [new PassThrough(), to.start(words)];
  await server.listening(words[2]);
  const client = from.start([...words, to.name], { input });
  await client.printed('connected');
  const finish = async () => {
    input.end();
    for (const { stdout } of await Promise.all([client.succeeded(), server.succeeded()]))
      assert.match(stdout, /checked [1-9]\d* messages/);
  };
  const failed = async () => assert.match((await client.ended()).stderr, /ended with: transport retry counter/);
  return { finish, failed };
}

const [into, outOf, beside, within] = await Promise.all([
  transfer(one, three),
  transfer(three, two),
  transfer(one, two, 18),
  transfer(three, three, 18),
]);
await assert.rejects(faults.add('drop,peer=host4'), /no host "host4"; the cluster has host1 to host3/);
await assert.rejects(faults.add('unplug,device=host2/rxe1'), /no device "host2\/rxe1"/);
assert.deepEqual(await faults.list(), []);

const partition = await faults.add('drop,peer=host3');
await Promise.all([into.failed(), outOf.failed()]);
await Promise.all([beside.finish(), within.finish()]);
assert.ok((await faults.remove(partition)).fired > 0);

// A datagram needs no answer, so it shows that a rule can cut one way alone.
const oneWay = await faults.add('drop,peer=host3,direction=out');
const pingpong = ['ibv_ud_pingpong', '-g', 1, '-n', 1, '-e'];
const server = one.start(pingpong);
await server.listening(18515);
const client = three.start([...pingpong, one.name]);
await server.succeeded();
client.kill();
assert.equal((await client.ended()).signal, 'SIGTERM');
assert.deepEqual(await faults.clear(), [{ ...oneWay, fired: 1 }]);

await Promise.all([transfer(one, three, 18), transfer(three, two, 18)].map(async (made) => (await made).finish()));
await cluster.close();

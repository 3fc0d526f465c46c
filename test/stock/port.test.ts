import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { startOn, succeedOn } from '../support/nic.js';
import { newNetwork } from '../support/places.js';
import { succeed } from '../support/processes.js';
import { inProject, NAMESPACES, needs, ON_RDMA_CORE_65, RDMA_CORE_65 } from '../support/tools.js';
import { COMPILER, scenario } from './support.js';

const VETH = `ip link add near type veth peer name far; ip address add 10.7.0.1/24 dev near
  ip address add fd07::1/64 dev near nodad; ip link set far up`;

async function withVeth(more = 'ip link set near up') {
  const place = await newNetwork();
  await place.shell(`${VETH}; ${more}`);
  return { address: '10.7.0.1', place, env: ON_RDMA_CORE_65, seconds: 60 };
}

/** `far` is another host, 10.7.0.2. */
async function withPeer() {
  const side = await withVeth();
  const peer = await newNetwork(side.place);
  await side.place.shell(`ip link set far netns ${peer.pid}`);
  await peer.shell(`ip address add 10.7.0.2/24 dev far; ip address add fd07::2/64 dev far nodad; ip link set far up`);
  return Object.defineProperty(side, 'peer', { value: peer });
}

describe('the port', {
  ...COMPILER,
  ...NAMESPACES,
  ...needs(RDMA_CORE_65, 'rping', 'ibv_rc_pingpong', 'ib_send_bw'),
  concurrency: 4,
}, () => {
  for (const adapter of ['rxe', 'mlx5', 'mana']) {
    test(`of ${adapter} follows its interface`, async () => {
      const { stderr } = await succeedOn(
        { ...(await withVeth()), adapter, explain: true },
        ...scenario('port', 'follows'),
      );
      assert.match(stderr, /port_err: the interface near is down/);
      assert.match(stderr, /port_err: the interface renamed has no carrier/);
      assert.match(stderr, /a packet is lost: the interface renamed is down/);
    });

    test(`of ${adapter} goes with its interface, and a later run has the one in its place`, async () => {
      const side = { ...(await withVeth()), adapter };
      await succeedOn(side, ...scenario('port', 'deleted'));
      await side.place.shell(VETH);
      await succeedOn(side, ...scenario('port', 'starts_down'));
    });
  }

  test('starts on an interface that is down, also with IPv6', async () => {
    await succeedOn({ ...(await withVeth('')), address: 'fd07::1' }, ...scenario('port', 'starts_down'));
  });

  test('consults routes and neighbours, and serves other threads meanwhile', async () => {
    const { stderr } = await succeedOn({ ...(await withPeer()), explain: true }, ...scenario('port', 'resolves'));
    assert.match(stderr, /ENETUNREACH: cannot reach 10.8.0.1: there is no route/);
    assert.match(stderr, /ETIMEDOUT: cannot reach 10.7.0.9: neither it nor a gateway answers on near/);
    assert.match(stderr, /does not resolve: cannot reach 10.7.0.9/);
  });

  test('does so for IPv6', async () => {
    const side = { ...(await withPeer()), address: 'fd07::1' };
    const { stdout } = await succeedOn(side, ...scenario('port', 'reaches', 'fd08::1', 'fd07::9', 'fd07::2'));
    assert.equal(stdout, 'ENETUNREACH\nETIMEDOUT\n0\n');
  });

  test('on loopback reaches this machine, and names the mend for another host unasked', async () => {
    const { place } = await withPeer();
    const { stdout, stderr } = await succeedOn(
      { place },
      ...scenario('port', 'reaches', '127.9.9.9', '10.7.0.1', '10.7.0.2'),
    );
    assert.equal(stdout, '0\n0\nENETUNREACH\n');
    assert.match(stderr, /^verbwire: cannot reach 10.7.0.2: .*`--address auto`.*\n$/);
    const client = await startOn({ place }, ['rping', '-c', '-a', '10.7.0.2']).ended;
    assert.match(client.stderr, /ADDR_ERROR/);
    assert.match(client.stderr, /`--address auto`/);
  });

  for (const [line, ...command] of [
    [/connected to itself/, 'ibv_rc_pingpong', '-g', '1'],
    [/talks to 10.7.0.1 over TCP/, 'ib_send_bw', '-c', 'UD', '-D', '30'],
  ]) {
    test(`names the mend when two hosts of ${command[0]} exchange the default GID`, async () => {
      const { place, peer } = await withPeer();
      const server = startOn({ place }, command);
      await server.listensOnTcp(18_515);
      const client = startOn({ place: peer }, [...command, '10.7.0.1']);
      await client.printed(new RegExp(`${line.source}.* own GID.*--address auto`));
      for (const program of [server, client]) program.kill();
    });
  }

  for (const thread of ['caller', 'worker']) {
    test(`of open() follows its interface, on the ${thread}'s thread`, async () => {
      const { place } = await withVeth();
      await succeed(place.wrap([process.execPath, inProject('test/stock/open-port.js'), thread]));
    });
  }
});

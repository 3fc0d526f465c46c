/** The connection manager's rules that take a minute, or a lost message, on virtual time. */
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Gid } from '../../dist/model/gid.js';
import { CmEventType, NO_PARAMETERS, PortSpace } from '../../dist/nic/cm/types.js';
import { HostedCmId } from '../../dist/providers/hosted-cm.js';
import { SimulatedNic, Simulation } from '../../dist/providers/simulated.js';
import { About, decodeCm, encodeCm, RejectReason } from '../../dist/wire/cm.js';

const SERVICE = { ip: Gid.parse('10.0.0.1'), port: 7471 };
const offering = (qpn) => ({ ...NO_PARAMETERS, qpn });

class Pair {
  simulation = new Simulation(1, () => {});
  server = this.start('10.0.0.1');
  client = this.start('10.0.0.2');

  /** Its `filter` may change each message that it sends, or drop it. */
  start(address) {
    const host = new SimulatedNic(this.simulation, Gid.parse(address), 4096, {});
    const { gsi } = host.nic.cm;
    const send = gsi.send.bind(gsi);
    host.filter = (message) => message;
    gsi.send = (peer, mad, run) => {
      const message = host.filter(decodeCm(Buffer.from(mad)));
      if (message) send(peer, encodeCm(message.kind, message.transaction, message), run);
      host.transmit();
    };
    return host;
  }

  /** Notes its events, and the second of the last. */
  watch(id) {
    id.events = [];
    id.onEvent = ({ type, child }) => {
      id.events.push(type);
      id.second = Math.round(this.simulation.network.now / 1000);
      if (child) id.child = this.watch(child);
    };
    return id;
  }

  newId(host, type = 'rc') {
    return host.nic.cm.createId(host.run, type === 'ud' ? PortSpace.Udp : PortSpace.Tcp, type);
  }

  listen() {
    const id = this.watch(this.newId(this.server));
    id.bind(SERVICE);
    id.listen();
    return id;
  }

  dial(qpn = 100, type = 'rc') {
    const id = this.newId(this.client, type);
    id.resolveAddress(undefined, SERVICE);
    id.resolveRoute();
    this.watch(id).connect(offering(qpn));
    return id;
  }

  dialFromTypeScript() {
    const id = this.watch(new HostedCmId(this.newId(this.client), () => {}));
    id.resolve(SERVICE);
    id.events.length = 0;
    id.connect(offering(100));
    return id;
  }

  async pass(seconds) {
    const { simulation } = this;
    simulation.hold(true);
    await new Promise((resolve) => simulation.timers.create(resolve).start(1000 * seconds));
    simulation.hold(false);
  }

  async establish(listener, client) {
    await this.pass(0.01);
    listener.child.accept(offering(101));
    await this.pass(0.01);
    client.accept(undefined);
    await this.pass(0.01);
  }
}

const outcomeOf = ({ events, second }) => [...events, second];

test('a silent host is given up after 16 tries of Linux, and after 13.5 s from TypeScript', async () => {
  const pair = new Pair();
  pair.server.filter = () => undefined;
  const ids = [pair.dial(), pair.dial(100, 'ud'), pair.dialFromTypeScript()];
  await pair.pass(100);
  assert.deepEqual(ids.map(outcomeOf), [
    [CmEventType.Unreachable, 74],
    [CmEventType.Unreachable, 66],
    ['unreachable', 14],
  ]);
});

for (const [serviceTimeout, second] of [
  [24, 1057],
  [18, 25],
]) {
  test(`an MRA with a service time of ${serviceTimeout} ends the wait after ${second} s, however often it comes`, async () => {
    const pair = new Pair();
    pair.server.filter = (message) => ({ ...message, serviceTimeout });
    pair.listen();
    const id = pair.dial();
    await pair.pass(1100);
    assert.deepEqual(outcomeOf(id), [CmEventType.Unreachable, second]);
  });
}

test('an MRA about another message changes nothing', async () => {
  const pair = new Pair();
  pair.server.filter = (message) => ({ ...message, about: About.Reply });
  pair.listen();
  const id = pair.dial();
  await pair.pass(100);
  assert.deepEqual(outcomeOf(id), [CmEventType.Unreachable, 74]);
});

test('a reply is sent for as long as the request says', async () => {
  const pair = new Pair();
  const listener = pair.listen();
  pair.client.filter = (message) => message.kind === 'req' && { ...message, localResponseTimeout: 18, maxRetries: 4 };
  pair.dial();
  await pair.pass(0.01);
  listener.child.accept(offering(101));
  await pair.pass(10);
  assert.deepEqual(outcomeOf(listener.child), [CmEventType.Unreachable, 5]);
});

test('a DREQ that overtakes the RTU raises DISCONNECTED alone, and one for another queue pair nothing', async () => {
  const pair = new Pair();
  const [listener, client] = [pair.listen(), pair.dial()];
  pair.client.filter = (message) => message.kind === 'dreq' && { ...message, remoteQpn: 5 };
  await pair.establish(listener, client);
  client.disconnect();
  await pair.pass(0.01);
  assert.deepEqual(listener.child.events, []);
  pair.client.filter = (message) => message;
  await pair.pass(200);
  assert.deepEqual(listener.child.events, [CmEventType.Disconnected]);
});

test('a listener in TypeScript still gets a connection whose RTU was lost', async () => {
  const pair = new Pair();
  const [listener, client] = [pair.listen(), pair.dial()];
  pair.client.filter = (message) => message.kind !== 'rtu' && message;
  await pair.pass(0.01);
  const server = pair.watch(new HostedCmId(listener.child, () => {}));
  await pair.establish({ child: server }, client);
  client.disconnect();
  await pair.pass(0.01);
  assert.deepEqual(server.events, ['established', 'disconnected']);
});

test('a program in TypeScript connects although the peer has a connection with its dead forerunner', async () => {
  const pair = new Pair();
  const listener = pair.listen();
  await pair.establish(listener, pair.dial());
  const stale = listener.child;
  pair.client.close();
  pair.client = pair.start('10.0.0.2');
  const client = pair.dialFromTypeScript();
  await pair.pass(0.01);
  listener.child.accept(offering(102));
  await pair.pass(0.01);
  assert.deepEqual([client.events, stale.events], [['response'], [CmEventType.Established, CmEventType.Disconnected]]);
});

test('requests reach a program that is about to listen again, and are rejected if it does not', async () => {
  const pair = new Pair();
  const reasons = [];
  pair.server.filter = (message) => (message.kind !== 'rej' || reasons.push(message.reason)) && message;
  pair.listen().destroy();
  for (const qpn of [100, 101, 102]) pair.dial(qpn);
  await pair.pass(0.2);
  const listener = pair.listen();
  await pair.pass(0.2);
  assert.deepEqual([listener.events.length, reasons], [3, []]);

  listener.destroy();
  pair.dial(103);
  await pair.pass(0.4);
  assert.deepEqual(reasons, [RejectReason.InvalidService]);
});

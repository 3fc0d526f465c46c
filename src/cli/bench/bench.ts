import { type ChildProcess, fork } from 'node:child_process';
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { open } from '../../index.js';
import { table, warn } from '../output.js';
import { bytesWrittenBy, type Contender, digestOf, LARGE_BYTES, type Tally, type Task } from './contender.js';
import { RdmaContender, type RdmaGreeting } from './rdma.js';
import type { Greeting, Order } from './server.js';
import { TcpContender } from './tcp.js';

const ROUNDS = 5;

interface Measure {
  readonly task: Task;
  readonly title: string;
  readonly unit: string;
  figure(tally: Tally): number;
}

const oneWay = ({ messages, seconds }: Tally): number => (1e6 * seconds) / messages / 2;

const MEASURES: readonly Measure[] = [
  { task: 'latency', title: '8-byte send, one way, polling', unit: 'µs', figure: oneWay },
  { task: 'promise-latency', title: '8-byte send, one way, promises', unit: 'µs', figure: oneWay },
  {
    task: 'bandwidth',
    title: '64 KiB writes',
    unit: 'Gb/s',
    figure: ({ messages, seconds }) => (8 * LARGE_BYTES * messages) / seconds / 1e9,
  },
  { task: 'rate', title: '8-byte writes', unit: 'M/s', figure: ({ messages, seconds }) => messages / seconds / 1e6 },
];

const median = (values: number[]): number => values.toSorted((left, right) => left - right)[values.length >> 1];

async function ask<Answer>(server: ChildProcess, question: Greeting | Order): Promise<Answer> {
  server.send(question);
  return (await once(server, 'message'))[0];
}

async function runOnce(server: ChildProcess, order: Order, client: Contender, seconds: number): Promise<Tally> {
  const written = randomFillSync(client.buffer.subarray(0, bytesWrittenBy(order.task)));
  const [digest, tally] = await Promise.all([ask<string>(server, order), client.drive(order.task, seconds)]);
  if (digest !== digestOf(written)) throw new Error(`the data of the ${order.task} test arrived changed`);
  return tally;
}

function onServerExit(): never {
  warn("the benchmark's second process has ended");
  process.exit(1);
}

export async function bench({ seconds, json }: { seconds: number; json?: boolean }): Promise<void> {
  await using device = await open({ link: 'udp' });
  const listener = createServer({ noDelay: true, allowHalfOpen: true }).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const accept = async (): Promise<Socket> => (await once(listener, 'connection'))[0];
  const clients = { ours: new RdmaContender(device), peer: new TcpContender({ accept }) };
  const server = fork(new URL('server.js', import.meta.url), { serialization: 'advanced' }).on('exit', onServerExit);
  const { port } = listener.address() as AddressInfo;
  clients.ours.connect(await ask<RdmaGreeting>(server, { ...clients.ours.greeting, port }));

  if (!json)
    console.log(`RC over RoCEv2 between two processes, beside TCP. Medians of ${ROUNDS}; the data is checked.\n`);
  const results = [];
  for (const { task, title, unit, figure } of MEASURES) {
    const figures = { ours: [] as number[], peer: [] as number[] };
    // Round 0 warms the compiler up. The two take turns, so that both meet the same machine.
    for (let round = 0; round <= ROUNDS; round++) {
      for (const contender of ['ours', 'peer'] as const) {
        const tally = await runOnce(server, { contender, task }, clients[contender], seconds);
        if (round > 0) figures[contender].push(figure(tally));
      }
    }
    results.push({ id: `udp-${task}`, title, unit, ours: median(figures.ours), peer: median(figures.peer) });
  }
  server.off('exit', onServerExit).disconnect();
  listener.close();

  const rows = results.map(({ title, unit, ours, peer }) => [
    title,
    unit,
    ...[ours, peer, ours / peer].map((value) => value.toFixed(2)),
  ]);
  if (json) console.log(JSON.stringify(results.map(({ id, ours, peer, unit }) => ({ id, ours, peer, unit }))));
  else console.log(table([['', '', 'verbwire', 'node:net', 'ratio'], ...rows], 2));
}

import { type ChildProcess, fork } from 'node:child_process';
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { type Device, open } from '../../index.js';
import { warn } from '../output.js';
import { bytesWrittenBy, type Contender, digestOf, type Tally, type Task } from './contender.js';
import { RdmaContender, type RdmaGreeting } from './rdma.js';
import type { Greeting, Link, Order } from './server.js';
import { TcpContender } from './tcp.js';

function onServerExit(): never {
  warn("the benchmark's second process has ended");
  process.exit(1);
}

/** This process and a second one, connected by RC over one link, and by TCP. */
export class Match {
  private readonly server: ChildProcess;
  private readonly clients: { ours: RdmaContender; peer: Contender };

  private constructor(
    private readonly device: Device,
    private readonly listener: Server,
  ) {
    const accept = async (): Promise<Socket> => (await once(listener, 'connection'))[0];
    this.clients = { ours: new RdmaContender(device), peer: new TcpContender({ accept }) };
    this.server = fork(new URL('server.js', import.meta.url), { serialization: 'advanced' }).on('exit', onServerExit);
  }

  static async begin(link: Link): Promise<Match> {
    const listener = createServer({ noDelay: true, allowHalfOpen: true }).listen(0, '127.0.0.1');
    await once(listener, 'listening');
    const match = new Match(await open({ link }), listener);
    const { ours } = match.clients;
    const { port } = listener.address() as AddressInfo;
    ours.connect(await match.ask<RdmaGreeting>({ ...ours.greeting, port, link }));
    return match;
  }

  /** Throws if the data arrives changed. */
  async play(contender: Order['contender'], task: Task, seconds: number): Promise<Tally> {
    const client = this.clients[contender];
    const written = randomFillSync(client.buffer.subarray(0, bytesWrittenBy(task)));
    const [digest, tally] = await Promise.all([this.ask<string>({ contender, task }), client.drive(task, seconds)]);
    if (digest !== digestOf(written)) throw new Error(`the data of the ${task} test arrived changed`);
    return tally;
  }

  async end(): Promise<void> {
    this.server.off('exit', onServerExit).disconnect();
    this.listener.close();
    this.device.closeAll();
    await once(this.server, 'exit');
  }

  private async ask<Answer>(question: Greeting | Order): Promise<Answer> {
    this.server.send(question);
    return (await once(this.server, 'message'))[0];
  }
}

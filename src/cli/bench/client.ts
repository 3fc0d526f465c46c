import { type ChildProcess, fork } from 'node:child_process';
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { type Device, open } from '../../index.js';
import { warn } from '../output.js';
import { type RdmaSetup, RdmaTransport } from './rdma.js';
import type { Link, Setup, TaskRequest } from './server.js';
import { bytesWrittenBy, digestOf, type Sample, type Task, type Transport } from './tasks.js';
import { TcpTransport } from './tcp.js';

function onServerExit(): never {
  warn("the benchmark's second process has ended");
  process.exit(1);
}

/** This process and a second one, connected by RC over one link, and by TCP. */
export class BenchClient {
  private readonly server: ChildProcess;
  private readonly clients: { ours: RdmaTransport; peer: Transport };

  private constructor(
    private readonly device: Device,
    private readonly listener: Server,
  ) {
    const accept = async (): Promise<Socket> => (await once(listener, 'connection'))[0];
    this.clients = { ours: new RdmaTransport(device), peer: new TcpTransport({ accept }) };
    this.server = fork(new URL('server.js', import.meta.url), { serialization: 'advanced' }).on('exit', onServerExit);
  }

  static async begin(link: Link): Promise<BenchClient> {
    const listener = createServer({ noDelay: true, allowHalfOpen: true }).listen(0, '127.0.0.1');
    await once(listener, 'listening');
    const client = new BenchClient(await open({ link }), listener);
    const { ours } = client.clients;
    const { port } = listener.address() as AddressInfo;
    ours.connect(await client.ask<RdmaSetup>({ ...ours.setup, port, link }));
    return client;
  }

  /** Throws if the data arrives changed. */
  async measure(transport: TaskRequest['transport'], task: Task, seconds: number): Promise<Sample> {
    const client = this.clients[transport];
    const written = randomFillSync(client.buffer.subarray(0, bytesWrittenBy(task)));
    const [digest, sample] = await Promise.all([this.ask<string>({ transport, task }), client.drive(task, seconds)]);
    if (digest !== digestOf(written)) throw new Error(`the data of the ${task} test arrived changed`);
    return sample;
  }

  async end(): Promise<void> {
    this.server.off('exit', onServerExit).disconnect();
    this.listener.close();
    this.device.closeAll();
    await once(this.server, 'exit');
  }

  private async ask<Answer>(question: Setup | TaskRequest): Promise<Answer> {
    this.server.send(question);
    return (await once(this.server, 'message'))[0];
  }
}

/** The benchmark's second process. */
import { once } from 'node:events';
import { open } from '../../index.js';
import { type RdmaSetup, RdmaTransport } from './rdma.js';
import { bytesWrittenBy, digestOf, type Task } from './tasks.js';
import { TcpTransport } from './tcp.js';

export type Link = 'auto' | 'udp';

export interface Setup extends RdmaSetup {
  readonly link: Link;
  readonly port: number;
}

export interface TaskRequest {
  readonly transport: 'ours' | 'peer';
  readonly task: Task;
}

const [setup] = (await once(process, 'message')) as [Setup];
const transports = {
  ours: new RdmaTransport(await open({ link: setup.link })),
  peer: new TcpTransport({ port: setup.port }),
};
transports.ours.connect(setup);

process.on('disconnect', () => process.exit());
process.on('message', async ({ transport, task }: TaskRequest) => {
  await transports[transport].serve(task);
  process.send?.(digestOf(transports[transport].buffer.subarray(0, bytesWrittenBy(task))));
});
process.send?.(transports.ours.setup);

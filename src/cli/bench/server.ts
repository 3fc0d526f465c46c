/** The benchmark's second process. */
import { once } from 'node:events';
import { open } from '../../index.js';
import { bytesWrittenBy, digestOf, type Task } from './contender.js';
import { RdmaContender, type RdmaGreeting } from './rdma.js';
import { TcpContender } from './tcp.js';

export type Link = 'auto' | 'udp';

export interface Greeting extends RdmaGreeting {
  readonly link: Link;
  readonly port: number;
}

export interface Order {
  readonly contender: 'ours' | 'peer';
  readonly task: Task;
}

const [greeting] = (await once(process, 'message')) as [Greeting];
const contenders = {
  ours: new RdmaContender(await open({ link: greeting.link })),
  peer: new TcpContender({ port: greeting.port }),
};
contenders.ours.connect(greeting);

process.on('disconnect', () => process.exit());
process.on('message', async ({ contender, task }: Order) => {
  await contenders[contender].serve(task);
  process.send?.(digestOf(contenders[contender].buffer.subarray(0, bytesWrittenBy(task))));
});
process.send?.(contenders.ours.greeting);

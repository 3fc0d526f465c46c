import { resolve } from 'node:path';
import { warn } from '../../../cli/output.js';
import { LaunchedRun, type RunOptions } from '../../../host/launcher/run.js';
import { hex, printable, shellWord } from '../../../model/text.js';
import { Watcher } from '../../../os/watch.js';
import { attachFrontEnd, listenAt } from '../launcher.js';
import { BORROWED_CLASS, MAX_QUEUE_SIZE, QUEUE_COUNT } from '../layout.js';
import { type GuestLimits, USUAL_LIMITS } from '../limits.js';

/** Any QEMU has a vhost-user block device, which passes on the queues without looking into them. */
function qemuArguments(path: string): string[] {
  const socket = `socket,id=rdma,path=${resolve(path).replaceAll(',', ',,')}`;
  const queues = `num-queues=${QUEUE_COUNT},queue-size=${MAX_QUEUE_SIZE}`;
  return [
    '-m 2G -object memory-backend-memfd,id=ram,size=2G,share=on -machine memory-backend=ram',
    `-chardev ${printable(shellWord(socket))}`,
    `-device vhost-user-blk-pci,chardev=rdma,${queues},disable-legacy=on,class=${hex(BORROWED_CLASS)}`,
  ];
}

export async function serve(options: Omit<RunOptions, 'warn'> & GuestLimits & { socket: string }): Promise<never> {
  if (options.addresses.length > 1) throw new Error('virtio serves one NIC; start it once for each address');
  const stopped = new Promise((resolve) => {
    // A signal often comes twice: to the process group, and from a parent that passes it on.
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, resolve);
  });
  const limits = { ...USUAL_LIMITS };
  for (const name of Object.keys(limits) as (keyof GuestLimits)[]) limits[name] = options[name];
  const listener = listenAt(options.socket);
  const run = await LaunchedRun.begin({ ...options, warn });
  run.onMessage = (message) => message ?? process.exit(1);
  new Watcher(listener.fd, () => {
    const frontEnd = listener.accept();
    if (frontEnd) attachFrontEnd(run, frontEnd, limits);
  });
  console.log(
    `A virtio-rdma device at ${options.addresses[0]} waits on ${printable(options.socket)}. Give QEMU these arguments:`,
  );
  console.log(`  ${qemuArguments(options.socket).join(' \\\n  ')}`);
  await stopped;
  await run.end();
  return process.exit(0);
}

/** The daemon's process. Its launcher gives it the address as an argument, and the listening socket as descriptor 3. */

import { setFlagsFromString } from 'node:v8';
import { FAMILIES } from './adapters/index.js';
import { sendControl } from './host/control.js';
import { Daemon } from './host/daemon/daemon.js';
import { adapterNames, loadAdapter } from './host/manifest.js';
import { Gid } from './model/gid.js';
import { raiseSoftLimits } from './os/limits.js';
import { LocalSocket } from './os/local-socket.js';
import { leaveProcessGroup } from './os/process.js';

const listener = new LocalSocket(3);

// With more inlining the same code is compiled many times over, and the warm-up takes twice as long.
setFlagsFromString('--max-inlined-bytecode-size-cumulative=400');
// Left alone, V8 lets the heap grow to four times what is in use, and the garbage of past clients stays for long.
setFlagsFromString('--heap-growing-percent=25');
leaveProcessGroup();
raiseSoftLimits();
process.umask(0o022);
process.title = `verbwire-daemon ${process.argv[2]}`;
process.on('SIGHUP', () => {});

/** It has no output of its own, so the launchers say what went wrong. */
async function startOrExplain(): Promise<Daemon> {
  try {
    const loading = adapterNames(FAMILIES).map(async (name) => [name, await loadAdapter(FAMILIES, name)] as const);
    return new Daemon(Gid.parse(process.argv[2]), listener, FAMILIES, new Map(await Promise.all(loading)));
  } catch (error) {
    const text = `the daemon cannot start: ${(error as Error).message}`;
    for (let socket = listener.accept(); socket; socket = listener.accept())
      sendControl(socket, { type: 'warning', text });
    process.exit(1);
  }
}

const daemon = await startOrExplain();
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => daemon.stop(1));
process.on('uncaughtException', (error) => {
  for (const run of daemon.runs.values()) run.tell({ type: 'warning', text: `the daemon failed: ${error.stack}` });
  daemon.stop(1);
});

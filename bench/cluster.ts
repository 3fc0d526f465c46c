import { median } from '../dist/cli/bench/tasks.js';
import { timed, VERBWIRE } from './programs.js';
import { type Measurement, ROUNDS } from './results.js';

const HOSTS = 32;

/** Every host opens its device, and then `last` runs on the first. */
function onCluster(last: string): ReturnType<typeof timed> {
  const script = `for n in $(seq ${HOSTS}); do ssh host$n ibv_devinfo >/dev/null; done; ${last}`;
  return timed([...VERBWIRE, 'cluster', '--hosts', HOSTS, '--', 'sh', '-ec', script]);
}

export const CLUSTER: Record<string, Measurement> = {
  async 'cluster-start'() {
    const seconds: number[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      const start = performance.now();
      await onCluster('');
      seconds.push((performance.now() - start) / 1000);
    }
    return { ours: median(seconds), peer: 10, unit: 's', atMost: 1 };
  },

  /** The resident memory of all its processes, and its files. The launcher outside is as large as the one inside. */
  async 'cluster-host-memory'() {
    const { output } = await onCluster(
      "awk '/^VmRSS/ { print $2 }' /proc/1/status /proc/[0-9]*/status; du -sxk /dev | cut -f1",
    );
    const kilobytes = output.split('\n').reduce((sum, line) => sum + Number(line), 0);
    return { ours: kilobytes / 1024 / HOSTS, peer: 40, unit: 'MB', atMost: 1 };
  },
};

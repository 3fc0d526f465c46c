import { Cluster } from '../host/cluster/cluster.js';
import { enclose, isEnclosed, serveEnclosed } from '../host/cluster/enclosure.js';
import { DEFAULT_ADDRESS } from '../host/launcher/run.js';
import type { ClusterSize } from '../model/cluster.js';
import { parseFaults } from '../nic/faults/rules.js';
import { endAs, type RunCommandOptions, runToEnd } from './run.js';

type Options = Omit<RunCommandOptions, 'addresses' | 'hosts'> & ClusterSize;

export async function cluster(command: string[], { hosts, nics, ...rest }: Options): Promise<never> {
  // The address is that of the daemon, in the namespace that joins the hosts. Those share no memory.
  const options = { ...rest, addresses: [DEFAULT_ADDRESS], link: 'udp' } as const;
  if (isEnclosed())
    return serveEnclosed(() => runToEnd(command, { ...options, buildCluster: () => Cluster.build({ hosts, nics }) }));
  parseFaults(options.fault ?? []);
  return endAs(await enclose());
}

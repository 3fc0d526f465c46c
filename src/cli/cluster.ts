import { Cluster } from '../host/cluster/cluster.js';
import { enclose, isEnclosed, serveEnclosed } from '../host/cluster/enclosure.js';
import { checkFaults } from '../host/launcher/launch.js';
import { DEFAULT_ADDRESS } from '../host/launcher/run.js';
import { type ClusterSize, planHosts } from '../model/cluster.js';
import { endAs, type RunCommandOptions, runToEnd } from './run.js';

type Options = Omit<RunCommandOptions, 'addresses' | 'hosts'> & ClusterSize;

export async function cluster(command: string[], { hosts, nics, ...rest }: Options): Promise<never> {
  // The address is that of the daemon, in the namespace that joins the hosts. Those share no memory.
  const options = { ...rest, addresses: [DEFAULT_ADDRESS], link: 'udp' } as const;
  const buildCluster = (environment?: NodeJS.ProcessEnv): Promise<Cluster> =>
    Cluster.build({ hosts, nics }, environment);
  if (isEnclosed()) return serveEnclosed(() => runToEnd(command, { ...options, buildCluster }));
  await checkFaults(options, planHosts({ hosts, nics }));
  return endAs(await enclose());
}

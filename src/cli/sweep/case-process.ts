/** The process of one case. It is a launcher, as `run` or `cluster` is, and it ends with the sweep. */

import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster } from '../../host/cluster/cluster.js';
import type { LaunchOptions } from '../../host/launcher/launch.js';
import type { Manifest } from '../../host/manifest.js';
import { CLUSTER_FOLDER, type ClusterSize } from '../../model/cluster.js';
import { Gid } from '../../model/gid.js';
import { exitUnchecked, reapOrphans } from '../../os/process.js';
import { runToEnd } from '../run.js';
import type { CaseRequest, CaseResult } from './case.js';
import { Supervisor } from './supervisor.js';

/** Each host has a /dev/shm of its own, and they must share their temporary folder. */
async function buildCluster(size: ClusterSize, environment?: NodeJS.ProcessEnv): Promise<Cluster> {
  const cluster = await Cluster.build(size, environment);
  process.env.TMPDIR = join(CLUSTER_FOLDER, 'tmp');
  mkdirSync(process.env.TMPDIR);
  return cluster;
}

export async function serveCase(manifests: readonly Manifest[]): Promise<never> {
  let supervisor: Supervisor | undefined;
  let result: CaseResult | undefined;
  process.title = 'verbwire-case';
  process.on('disconnect', () => {
    supervisor?.killAll();
    exitUnchecked(1);
  });
  process.send?.('ready');
  const [request] = (await once(process, 'message')) as [CaseRequest];
  const { hosts, nics = 1, ...options } = request.options;
  const supervise: LaunchOptions['supervise'] = async (run, start) => {
    supervisor = new Supervisor(run, request);
    const { pid, ended } = start();
    if (!hosts) reapOrphans(pid ?? 0);
    result = await supervisor.watch(ended);
    return result.outcome;
  };
  let findings: CaseResult['findings'];
  const outcome = await runToEnd(request.command, {
    ...options,
    ...(hosts && {
      link: 'udp',
      buildCluster: (environment?: NodeJS.ProcessEnv) => buildCluster({ hosts, nics }, environment),
    }),
    addresses: request.addresses.map((address) => Gid.parse(address)),
    manifests,
    stacks: true,
    supervise,
    onFindings: (all) => {
      findings = all;
    },
  });
  if (result) await new Promise((resolve) => process.send?.({ ...result, outcome, findings }, resolve));
  return exitUnchecked(0);
}

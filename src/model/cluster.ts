/** The names and addresses of a cluster. Each NIC of a host is on a rail, which is an Ethernet that joins all hosts. */
import { checkRange } from './errors.js';
import { Gid } from './gid.js';

export const MAX_HOSTS = 64;
export const MAX_NICS = 4;

/** Holds the cluster's own files, in memory. `bin/cluster-ssh.sh` knows it too. */
export const CLUSTER_FOLDER = '/dev/verbwire';

export interface ClusterSize {
  readonly hosts: number;
  /** Of each host. */
  readonly nics: number;
}

export interface HostPlan {
  readonly name: string;
  /** By rail. */
  readonly addresses: readonly Gid[];
}

export const PREFIX_LENGTH = 24;

export const interfaceOnRail = (rail: number): string => `eth${rail}`;

export function planHosts({ hosts, nics }: ClusterSize): HostPlan[] {
  checkRange('hosts', hosts, 1, MAX_HOSTS);
  checkRange('nics', nics, 1, MAX_NICS);
  return Array.from({ length: hosts }, (_, index) => ({
    name: `host${index + 1}`,
    addresses: Array.from({ length: nics }, (_, rail) => Gid.ofIpv4([10, 0, rail, index + 1])),
  }));
}

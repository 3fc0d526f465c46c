import { Gid } from '../../model/gid.js';
import { Run } from '../../nic/run.js';
import type { RunGroup } from '../../nic/run-group.js';
import { NetworkNamespace } from '../../os/network-namespace.js';
import type { RunRequest } from '../control.js';
import { checkAddresses, type Device, type RunDevice } from '../devices.js';
import type { Nics } from './nics.js';
import type { ServedNic } from './served-nic.js';

/** The NICs that the programs of one host see. */
export interface HostNics {
  /** In a cluster. */
  readonly name?: string;
  readonly nics: readonly ServedNic[];
}

/** A run has one host, and by default the NIC at `called`. Each host of a cluster has its NICs in its own network. */
export function obtainHosts(all: Nics, { hosts, addresses }: RunRequest, called: Gid): HostNics[] {
  const obtain = (texts: readonly string[]): ServedNic[] =>
    all.obtain(checkAddresses(texts.map((text) => Gid.parse(text))));
  if (!hosts) return [{ nics: obtain(addresses ?? [called.toString()]) }];
  return hosts.map((host) => ({
    name: host.name,
    nics: new NetworkNamespace(host.pid).enter(() => obtain(host.addresses)),
  }));
}

/** Gives the devices of one host their parts in a run. Explanations name the host and the device, if there are others. */
export function joinDevices(group: RunGroup, devices: readonly Device[], hostName?: string): RunDevice[] {
  return devices.map((device) => {
    const label = [hostName, devices.length > 1 && device.name].filter(Boolean).join(' ');
    return { ...device, hostName, run: Run.join(group, device.host.nic, { name: device.name, hostName }, label) };
  });
}

import { invalid } from '../model/errors.js';
import type { Gid } from '../model/gid.js';
import type { Place } from '../nic/faults/aim.js';
import type { Run } from '../nic/run.js';
import { sourceAddressFor } from '../os/interfaces.js';
import type { Host } from './call.js';
import type { Family } from './uverbs/family.js';

/** The connection manager's file in /dev/infiniband. */
export const CM_DEVICE = 'rdma_cm';
export const CM_ABI = 4;
/**
 * The device number of every node, in netlink, sysfs and the shim's `fstat`; `ibv_import_device` compares them.
 * Given any other, a library that is refused a node would wait 5 s for it in /dev/char, and lose the errno.
 */
export const NODE_NUMBER = 0;

/** Of one run. */
const MAX_DEVICES = 16;

export function checkAddresses(addresses: readonly Gid[]): readonly Gid[] {
  if (addresses.length < 1 || addresses.length > MAX_DEVICES)
    throw invalid(`a run has 1 to ${MAX_DEVICES} devices, and this one asks for ${addresses.length}`);
  const repeated = addresses.find((address, index) => addresses.slice(0, index).some((other) => other.equals(address)));
  if (repeated) throw invalid(`the address ${repeated} is given twice; each device needs its own`);
  return addresses;
}

/** A NIC as a run's programs see it. Another run may see the same NIC under another name, or as another family's. */
export interface Device {
  /** Its place among the run's devices. */
  readonly index: number;
  /** Such as `rxe1`. */
  readonly name: string;
  /** Its file in /dev/infiniband. */
  readonly node: string;
  readonly family: Family;
  readonly host: Host;
}

export interface RunDevice extends Device {
  /** The run's part on this NIC. */
  readonly run: Run;
  /** In a cluster. */
  readonly hostName?: string;
}

/** What netlink knows a device by. One that has come back has a new index, by which librdmacm tells it from the old. */
export function kernelIndexOf(run: Run): number {
  const onHost = run.group.members.filter(({ place }) => place.hostName === run.place.hostName);
  return onHost.indexOf(run) + MAX_DEVICES * run.unplugs;
}

/** Names and nodes count on from the family's first. */
const countOn = (name: string, by: number): string => name.replace(/\d+$/, (first) => String(Number(first) + by));

export const devicesOf = (family: Family, hosts: readonly Host[]): Device[] =>
  hosts.map((host, index) => ({
    index,
    name: countOn(family.deviceName, index),
    node: countOn(family.node, index),
    family,
    host,
  }));

/** What a run's fault rules can name. Only the hosts of a cluster have names. */
export const placesOf = (family: Family, hosts: readonly { name?: string; addresses: readonly Gid[] }[]): Place[] =>
  hosts.flatMap(({ name: hostName, addresses }) =>
    addresses.map((address, index) => ({ address, hostName, name: countOn(family.deviceName, index) })),
  );

/** The device with the address that the system would send from, or else the first on the same interface. */
export function deviceByRoute<D extends Device>(devices: readonly D[], destination: Gid): D | undefined {
  const source = devices[0].host.network.enter(() => sourceAddressFor(destination.ip));
  if (!source) return undefined;
  const able = devices.filter(({ host }) => host.nic.port.address.isIpv4 === destination.isIpv4);
  return (
    able.find(({ host }) => source.ip.equals(host.nic.port.address.ip)) ??
    able.find(({ host }) => host.device.name === source.interfaceName)
  );
}

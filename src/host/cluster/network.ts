/** The input of `ip -batch` that builds a cluster's network. */

import { type HostPlan, interfaceOnRail, PREFIX_LENGTH } from '../../model/cluster.js';
import type { Gid } from '../../model/gid.js';
import { macOf } from '../../nic/port.js';

const MTU = 9000;

const macText = (address: Gid): string =>
  Buffer.from(macOf(address))
    .toString('hex')
    .replace(/..(?=.)/g, '$&:');

/** With no link-local address, an interface sends nothing of its own accord. */
const bringUp = (name: string): string[] => [`link set ${name} addrgenmode none`, `link set ${name} up`];

/** For the namespace that no host is in: a bridge for each rail. */
export const bridgeCommands = ({ addresses }: HostPlan): string[] => [
  'link set lo up',
  ...addresses.flatMap((_, rail) => [
    `link add rail${rail} mtu ${MTU} type bridge mcast_snooping 0`,
    ...bringUp(`rail${rail}`),
  ]),
];

/** For the same namespace: the cables to the host that the process `pid` is in. */
export const cableCommands = ({ name, addresses }: HostPlan, pid: number): string[] =>
  addresses.flatMap((address, rail) => [
    `link add ${name}-${rail} mtu ${MTU} master rail${rail} type veth ` +
      `peer name ${interfaceOnRail(rail)} mtu ${MTU} address ${macText(address)} netns ${pid}`,
    ...bringUp(`${name}-${rail}`),
  ]);

/** For a host. All namespaces of a machine share 1024 learned neighbours, which 32 hosts use up, so these are static. */
export const interfaceCommands = (host: HostPlan, all: readonly HostPlan[]): string[] => [
  'link set lo up',
  ...host.addresses.flatMap((address, rail) => {
    const name = interfaceOnRail(rail);
    const neighbours = all.filter((other) => other.name !== host.name).map((other) => other.addresses[rail]);
    return [
      `address add ${address}/${PREFIX_LENGTH} broadcast + dev ${name}`,
      ...bringUp(name),
      ...neighbours.map((other) => `neighbour add ${other} lladdr ${macText(other)} dev ${name}`),
    ];
  }),
  `route add 224.0.0.0/4 dev ${interfaceOnRail(0)}`,
];

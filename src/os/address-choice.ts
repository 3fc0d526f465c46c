/** The addresses that `--netdev NAME` and `--address auto` stand for. */
import { existsSync, readFileSync } from 'node:fs';
import { allInterfaces, interfaceAddresses, LOOPBACK_INDEX, type NetworkInterface } from './interfaces.js';

const ROUTE_IS_UP = 0x1;
const ROUTE_REJECTS = 0x200;

const isLinkLocal = (ip: Uint8Array): boolean => ip.length === 16 && ip[0] === 0xfe && ip[1] >> 6 === 2;

/** Those that a NIC can have, with IPv4 first. */
const addressesOf = (netdev: NetworkInterface | undefined): Uint8Array[] =>
  interfaceAddresses()
    .flatMap(({ index, ip }) =>
      index === netdev?.index && [4, 16].includes(ip.length) && !isLinkLocal(ip) ? [ip] : [],
    )
    .sort((one, other) => one.length - other.length);

const namesOf = (netdevs: readonly NetworkInterface[]): string => netdevs.map(({ name }) => name).join(', ');

/** The lines of a table of this network namespace, in words. A kernel without IPv6 lacks its tables. */
function rowsOf(table: string): string[][] {
  const path = `/proc/self/net/${table}`;
  const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n') : [];
  return lines.map((line) => line.trim().split(/\s+/));
}

/** Those of the default routes, the best first. */
function defaultRoutes(): { name: string; isIpv4: boolean }[] {
  const ipv4 = rowsOf('route')
    .filter((row) => row[7] === '00000000')
    .map((row) => ({ name: row[0], isIpv4: true, flags: row[3], metric: Number(row[6]) }));
  const ipv6 = rowsOf('ipv6_route')
    .filter((row) => row[1] === '00')
    .map((row) => ({ name: row[9], isIpv4: false, flags: row[8], metric: Number.parseInt(row[5], 16) }));
  return [ipv4, ipv6]
    .flatMap((routes) => routes.sort((one, other) => one.metric - other.metric))
    .filter(({ flags }) => (Number.parseInt(flags, 16) & (ROUTE_IS_UP | ROUTE_REJECTS)) === ROUTE_IS_UP);
}

/** Its first IPv4 address, or else its first IPv6 one. */
export function addressOfNetdev(name: string): Uint8Array {
  const all = allInterfaces();
  const netdev = all.find((each) => each.name === name);
  if (!netdev) throw new Error(`There is no such interface, only ${namesOf(all)}.`);
  const [address] = addressesOf(netdev);
  if (!address) throw new Error('The interface has no address, or only link-local ones.');
  return address;
}

/** The address of the interface that has the default route. With no such route, of the only one beside loopback. */
export function outwardAddress(): Uint8Array {
  const outward = allInterfaces().filter(({ index, isUp }) => isUp && index !== LOOPBACK_INDEX);
  for (const { name, isIpv4 } of defaultRoutes()) {
    const address = addressesOf(outward.find((each) => each.name === name)).find((ip) => (ip.length === 4) === isIpv4);
    if (address) return address;
  }
  const usable = outward.filter((each) => addressesOf(each).length > 0);
  if (usable.length === 1) return addressesOf(usable[0])[0];
  throw new Error(
    usable.length === 0
      ? 'No interface leads to other hosts: none but loopback is up and has an address.'
      : `There is no default route, so choose one of ${namesOf(usable)} with --netdev.`,
  );
}

/** The addresses that `--netdev NAME` and `--address auto` stand for. */
import { existsSync, readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';

const ROUTE_IS_UP = 0x1;
const ROUTE_REJECTS = 0x200;

/** IPv4 comes first. A link-local IPv6 address, which alone has a scope, cannot be a NIC's. */
const usableAddressesOf = (name: string): string[] =>
  Object.entries(networkInterfaces())
    .flatMap(([other, entries = []]) => (other === name ? entries : []))
    .filter(({ scopeid }) => !scopeid)
    .sort((one, other) => one.family.localeCompare(other.family))
    .map(({ address }) => address);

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
    .filter(
      ({ name, flags }) =>
        name !== 'lo' && (Number.parseInt(flags, 16) & (ROUTE_IS_UP | ROUTE_REJECTS)) === ROUTE_IS_UP,
    );
}

/** Its first IPv4 address, or else its first IPv6 one. */
export function addressOfNetdev(name: string): string {
  const [address] = usableAddressesOf(name);
  if (address !== undefined) return address;
  const names = rowsOf('dev').flatMap(([first]) => /^(.+):/.exec(first)?.[1] ?? []);
  if (!names.includes(name)) throw new Error(`There is no such interface, only ${names.join(', ')}.`);
  throw new Error('The interface must be up, and have an address that is not link-local.');
}

/** The address of the interface that has the default route. With no such route, of the only one beside loopback. */
export function outwardAddress(): string {
  for (const { name, isIpv4 } of defaultRoutes()) {
    const address = usableAddressesOf(name).find((address) => address.includes(':') !== isIpv4);
    if (address !== undefined) return address;
  }
  // An alias such as eth0:1 is no interface of its own.
  const names = Object.keys(networkInterfaces()).filter(
    (name) => name !== 'lo' && !name.includes(':') && usableAddressesOf(name).length > 0,
  );
  if (names.length === 1) return addressOfNetdev(names[0]);
  throw new Error(
    names.length === 0
      ? 'No interface leads to other hosts: none but loopback is up and has an address.'
      : `There is no default route, so choose one of ${names.join(', ')} with --netdev.`,
  );
}

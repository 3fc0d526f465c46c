import { BlockList, isIPv4 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { closeDescriptor, syscall } from './addon.js';
import { AF_INET, openDatagramSocket } from './udp.js';

export interface NetworkInterface {
  readonly name: string;
  readonly index: number;
  readonly mtu: number;
}

const SIOCGIFMTU = 0x8921;
const SIOCGIFINDEX = 0x8933;

/** Asks a socket, because sysfs may belong to another network namespace. */
function ask(name: string, question: number): number {
  const request = Buffer.alloc(40);
  request.write(name, 0, 15);
  const fd = openDatagramSocket(AF_INET);
  try {
    syscall('ioctl', fd, question, request);
  } finally {
    closeDescriptor(fd);
  }
  return request.readInt32LE(16);
}

function nameOfInterface(address: string): string | undefined {
  if (address.startsWith('127.')) return 'lo';
  const wanted = new BlockList();
  wanted.addAddress(address, isIPv4(address) ? 'ipv4' : 'ipv6');
  return Object.entries(networkInterfaces()).find(([, entries]) =>
    entries?.some((entry) => wanted.check(entry.address, entry.family === 'IPv4' ? 'ipv4' : 'ipv6')),
  )?.[0];
}

/** The running interface that has this address. */
export function interfaceOf(address: string): NetworkInterface | undefined {
  const name = nameOfInterface(address)?.replace(/:.*/, '');
  return name === undefined ? undefined : { name, index: ask(name, SIOCGIFINDEX), mtu: ask(name, SIOCGIFMTU) };
}

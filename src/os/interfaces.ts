import { BlockList, isIPv4 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { closeDescriptor, syscall, trySyscall } from './addon.js';
import { AF_INET, AF_INET6, openDatagramSocket, socketAddress } from './udp.js';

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

/** Where the system would send from to reach `ip`, of 4 or 16 bytes. Nothing if it has no route. No packet is sent. */
export function sourceAddressFor(ip: Uint8Array): { ip: Buffer; interfaceName: string | undefined } | undefined {
  const name = socketAddress(ip, 1);
  const fd = openDatagramSocket(ip.length === 4 ? AF_INET : AF_INET6);
  try {
    if (trySyscall('connect', fd, name, name.length) < 0) return undefined;
    syscall('getsockname', fd, name, Int32Array.of(name.length));
  } finally {
    closeDescriptor(fd);
  }
  const source = ip.length === 4 ? name.subarray(4, 8) : name.subarray(8, 24);
  const text = ip.length === 4 ? source.join('.') : source.toString('hex').replace(/.{4}(?=.)/g, '$&:');
  return { ip: source, interfaceName: interfaceOf(text)?.name };
}

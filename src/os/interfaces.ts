import { closeDescriptor, syscall, trySyscall } from './addon.js';
import { AF_INET, AF_INET6 } from './constants.js';
import { attributesOf } from './netlink-attributes.js';
import { ask, dump, MessageType } from './rtnetlink.js';
import { i32, Struct, u8, u16, u32 } from './struct.js';
import { openDatagramSocket, socketAddress } from './udp.js';

export interface NetworkInterface {
  readonly name: string;
  readonly index: number;
  readonly mtu: number;
  readonly mac: string;
  /** As `ip link set` has left it. */
  readonly isUp: boolean;
  readonly hasCarrier: boolean;
}

export interface InterfaceAddress {
  readonly index: number;
  /** 4 or 16 bytes. */
  readonly ip: Buffer;
}

export const LOOPBACK_INDEX = 1;

const LINK = new Struct('ifinfomsg', {
  ifi_family: u8,
  ifi_type: u16,
  ifi_index: i32,
  ifi_flags: u32,
  ifi_change: u32,
});
const ADDRESS = new Struct('ifaddrmsg', {
  ifa_family: u8,
  ifa_prefixlen: u8,
  ifa_flags: u8,
  ifa_scope: u8,
  ifa_index: u32,
});
const [IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU] = [1, 3, 4];
const [IFA_ADDRESS, IFA_LOCAL] = [1, 2];
const [IFF_UP, IFF_LOWER_UP] = [1, 1 << 16];

/** Nothing for the messages of the same types that tell of a bridge's ports, or of a radio. */
export function decodeInterface(body: Buffer): NetworkInterface | undefined {
  const { ifi_family, ifi_index, ifi_flags } = LINK.read(body);
  const attributes = attributesOf(body, LINK.size);
  const [name, mtu] = [attributes.get(IFLA_IFNAME), attributes.get(IFLA_MTU)];
  if (ifi_family !== 0 || !name || !mtu) return undefined;
  return {
    name: name.toString().split('\0')[0],
    index: ifi_index,
    mtu: mtu.readUInt32LE(),
    mac: attributes.get(IFLA_ADDRESS)?.toString('hex') ?? '',
    isUp: (ifi_flags & IFF_UP) !== 0,
    hasCarrier: (ifi_flags & IFF_LOWER_UP) !== 0,
  };
}

export function decodeAddress(body: Buffer): InterfaceAddress {
  const attributes = attributesOf(body, ADDRESS.size);
  // On a link from point to point, IFA_ADDRESS is the peer's.
  const ip = attributes.get(IFA_LOCAL) ?? attributes.get(IFA_ADDRESS) ?? Buffer.alloc(0);
  return { index: ADDRESS.read(body).ifa_index, ip };
}

export function interfaceAt(index: number): NetworkInterface | undefined {
  const answer = ask(MessageType.GetLink, LINK.encode({ ifi_index: index }));
  return typeof answer === 'number' ? undefined : decodeInterface(answer);
}

export const allInterfaces = (): NetworkInterface[] =>
  dump(MessageType.GetLink, LINK.encode({})).flatMap((body) => decodeInterface(body) ?? []);

/** Also those of interfaces that are down, which Node leaves out. */
export const interfaceAddresses = (): InterfaceAddress[] =>
  dump(MessageType.GetAddress, ADDRESS.encode({})).map(decodeAddress);

/** Of several that have the address, one that is running. */
export function interfaceOf(ip: Uint8Array): NetworkInterface | undefined {
  if (ip.length === 4 && ip[0] === 127) return interfaceAt(LOOPBACK_INDEX);
  const found = interfaceAddresses().flatMap((address) => (address.ip.equals(ip) && interfaceAt(address.index)) || []);
  return found.find(({ hasCarrier }) => hasCarrier) ?? found[0];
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
  return { ip: source, interfaceName: interfaceOf(source)?.name };
}

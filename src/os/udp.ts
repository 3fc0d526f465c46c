import { addon, closeDescriptor, syscall, trySyscall } from './addon.js';
import { AF_INET, AF_INET6, CLOSE_ON_EXEC, NON_BLOCKING, SO_REUSEADDR, SOL_SOCKET } from './constants.js';

const SOCK_DGRAM = 2;

type Option = readonly [level: number, name: number];
const SO_SNDBUF: Option = [1, 7];
const SO_RCVBUF: Option = [1, 8];
const SO_MEMINFO: Option = [1, 55];
const SK_MEMINFO_DROPS = 8;
const IP_MTU_DISCOVER: Option = [0, 10];
const IP_RECVTTL: Option = [0, 12];
const IP_RECVTOS: Option = [0, 13];
const IP_FREEBIND: Option = [0, 15];
const IP_MULTICAST_TTL: Option = [0, 33];
const IP_MULTICAST_IF: Option = [0, 32];
const IP_ADD_MEMBERSHIP: Option = [0, 35];
const IP_MULTICAST_ALL: Option = [0, 49];
const IPV6_MULTICAST_IF: Option = [41, 17];
const IPV6_FLOWINFO: Option = [41, 11];
const IPV6_MULTICAST_HOPS: Option = [41, 18];
const IPV6_RECVHOPLIMIT: Option = [41, 51];
const IPV6_AUTOFLOWLABEL: Option = [41, 70];
const IPV6_ADD_MEMBERSHIP: Option = [41, 20];
const IPV6_MTU_DISCOVER: Option = [41, 23];
const UDP_NO_CHECK6_RX: Option = [17, 102];
const UDP_SEGMENT: Option = [17, 103];
const UDP_GRO: Option = [17, 104];
const PMTUDISC_DO = 2;
const WANTED_BUFFER_BYTES = 4 << 20;

/** One send or receive: a datagram, or several of `SegmentSize` bytes back to back, of which the last may be shorter. */
export const enum DatagramField {
  Offset,
  Length,
  SegmentSize,
  Port,
  /** Four words: an IPv6 address, or an IPv4 address mapped into one. */
  Address,
  /** The traffic class above the flow label. Of what is received, 0 unless the socket shows markings. */
  FlowInfo = 8,
  /** 0 stands for the socket's own, or for one that is not shown. */
  HopLimit,
  Count,
}

/** A `sockaddr_in` for 4 bytes of address, a `sockaddr_in6` for 16. */
export function socketAddress(ip: Uint8Array, port: number, scope = 0): Buffer {
  const name = Buffer.alloc(ip.length === 4 ? 16 : 28);
  name.writeUInt16LE(ip.length === 4 ? AF_INET : AF_INET6, 0);
  name.writeUInt16BE(port, 2);
  name.set(ip, ip.length === 4 ? 4 : 8);
  if (ip.length === 16) name.writeUInt32LE(scope, 24);
  return name;
}

const integer = (value: number): Uint8Array => new Uint8Array(Int32Array.of(value).buffer);

const multicastInterface = (ip: Uint8Array, index: number): [Option, Uint8Array] =>
  ip.length === 4 ? [IP_MULTICAST_IF, ip] : [IPV6_MULTICAST_IF, integer(index)];

const membership = (group: Uint8Array, index: number): [Option, Uint8Array] =>
  group.length === 4
    ? [IP_ADD_MEMBERSHIP, Buffer.concat([group, integer(0), integer(index)])]
    : [IPV6_ADD_MEMBERSHIP, Buffer.concat([group, integer(index)])];

/** An IPv6 address is tentative until its interface has been up for a while, and cannot be bound without this. */
export const allowTentative = (fd: number): number => trySyscall('setsockopt', fd, ...IP_FREEBIND, integer(1), 4);

export const openDatagramSocket = (family: number): number =>
  syscall('socket', family, SOCK_DGRAM | CLOSE_ON_EXEC | NON_BLOCKING, 0);

/**
 * Never connected, and never fragmenting. Linux then numbers the IPv4 packets of each send from 0, so the sender knows
 * their Identification fields.
 */
export class UdpSocket {
  readonly fd: number;
  /** Whether one send can carry several datagrams. */
  readonly canSegment: boolean;

  private constructor(private readonly isIpv4: boolean) {
    this.fd = openDatagramSocket(isIpv4 ? AF_INET : AF_INET6);
    this.trySet(isIpv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, PMTUDISC_DO);
    this.trySet(SO_SNDBUF, WANTED_BUFFER_BYTES);
    this.trySet(SO_RCVBUF, WANTED_BUFFER_BYTES);
    this.trySet(UDP_GRO, 1);
    // RoCE senders leave the UDP checksum zero, also on IPv6.
    if (!isIpv4) this.trySet(UDP_NO_CHECK6_RX, 1);
    if (!isIpv4) this.trySet(IPV6_AUTOFLOWLABEL, 0);
    this.canSegment = this.trySet(UDP_SEGMENT, 0);
  }

  static bind(ip: Uint8Array, port: number, interfaceIndex: number): UdpSocket {
    return new UdpSocket(ip.length === 4).setUp((socket) => {
      if (!socket.isIpv4) allowTentative(socket.fd);
      socket.bindTo(socketAddress(ip, port));
      socket.set(...multicastInterface(ip, interfaceIndex));
    });
  }

  /** A socket that receives one multicast group on one interface, beside any others that do. */
  static join(group: Uint8Array, port: number, interfaceIndex: number): UdpSocket {
    return new UdpSocket(group.length === 4).setUp((socket) => {
      socket.trySet([SOL_SOCKET, SO_REUSEADDR], 1);
      socket.trySet(IP_MULTICAST_ALL, 0);
      socket.bindTo(socketAddress(group, port, interfaceIndex));
      socket.set(...membership(group, interfaceIndex));
    });
  }

  /** What the kernel grants a socket for queued datagrams, their bookkeeping included. */
  static grantedBufferBytes(): number {
    const socket = new UdpSocket(true);
    const value = new Int32Array(1);
    trySyscall('getsockopt', socket.fd, ...SO_RCVBUF, value, Int32Array.of(4));
    socket.close();
    return value[0];
  }

  /** How many datagrams its buffer has had no room for. */
  get overruns(): number {
    const values = new Uint32Array(SK_MEMINFO_DROPS + 1);
    trySyscall('getsockopt', this.fd, ...SO_MEMINFO, values, Int32Array.of(values.byteLength));
    return values[SK_MEMINFO_DROPS];
  }

  setMulticastHopLimit(hopLimit: number): void {
    this.trySet(this.isIpv4 ? IP_MULTICAST_TTL : IPV6_MULTICAST_HOPS, hopLimit);
  }

  trySetMulticastInterface(ip: Uint8Array, interfaceIndex: number): void {
    const [option, value] = multicastInterface(ip, interfaceIndex);
    trySyscall('setsockopt', this.fd, ...option, value, value.length);
  }

  tryRejoin(group: Uint8Array, interfaceIndex: number): void {
    const [option, value] = membership(group, interfaceIndex);
    trySyscall('setsockopt', this.fd, ...option, value, value.length);
  }

  showMarkings(): void {
    for (const option of this.isIpv4 ? [IP_RECVTOS, IP_RECVTTL] : [IPV6_FLOWINFO, IPV6_RECVHOPLIMIT])
      this.trySet(option, 1);
  }

  send(data: Uint8Array, rows: Int32Array, count: number): number {
    return addon.sendDatagrams(this.fd, data, rows, count);
  }

  receive(data: Uint8Array, rows: Int32Array, count: number): number {
    return addon.receiveDatagrams(this.fd, data, rows, count);
  }

  close(): void {
    closeDescriptor(this.fd);
  }

  private setUp(steps: (socket: UdpSocket) => void): UdpSocket {
    try {
      steps(this);
      return this;
    } catch (error) {
      this.close();
      throw error;
    }
  }

  private bindTo(name: Buffer): void {
    syscall('bind', this.fd, name, name.length);
  }

  private set(option: Option, value: Uint8Array): void {
    syscall('setsockopt', this.fd, ...option, value, value.length);
  }

  private trySet(option: Option, value: number): boolean {
    return trySyscall('setsockopt', this.fd, ...option, integer(value), 4) === 0;
  }
}

import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { isIP, isIPv6 } from 'node:net';
import type { SocketAddress } from '../model/connection-manager.js';
import { checkRange, invalid, quote } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { ConnectionError } from './errors.js';

/** The ports are the connection manager's own, and have nothing to do with those of TCP. */
export interface Address {
  readonly host: string;
  readonly port: number;
}

const MAX_NAME_LENGTH = 254;

export const toAddress = ({ ip, port }: SocketAddress): Address => Object.freeze({ host: ip.toString(), port });

export const describe = ({ ip, port }: SocketAddress): string => (ip.isIpv4 ? `${ip}:${port}` : `[${ip}]:${port}`);

/** Also takes digits, as they come from a command line or the environment. */
export const checkPort = (port: unknown, least: number): number =>
  checkRange('port', typeof port === 'string' && /^\s*\d+\s*$/.test(port) ? Number(port) : port, least, 65_535);

/** Of a name's addresses, prefers one of the same IP version as `local`, or else IPv4. */
export async function resolveHost(host: string, local: string | undefined): Promise<Gid> {
  const name = typeof host === 'string' ? host.trim() : '';
  if (isIP(name) || name.startsWith('[')) return Gid.parse(name, 'host');
  if (name.length > MAX_NAME_LENGTH || !/^[^\s:/]+$/.test(name)) {
    throw invalid(`host is ${quote(host)}; it must be a host name or an IP address, without a port`);
  }
  const family = local !== undefined && isIPv6(local) ? 6 : 4;
  const found = await lookup(name, { all: true }).catch((cause: NodeJS.ErrnoException) => {
    throw new ConnectionError('ENOTFOUND', `cannot look up the host ${quote(name)} (${cause.code})`, { cause });
  });
  return Gid.parse((found.find((entry) => entry.family === family) ?? found[0]).address, 'host');
}

/** This machine's address on the route to `ip`. Connecting a UDP socket finds it, and sends nothing. */
export async function sourceFor(ip: Gid): Promise<string> {
  const socket = createSocket(ip.isIpv4 ? 'udp4' : 'udp6');
  try {
    socket.connect(1, ip.toString());
    await once(socket, 'connect');
    return socket.address().address;
  } catch (cause) {
    throw new ConnectionError('ENETUNREACH', `this machine has no route to ${ip}`, { cause });
  } finally {
    socket.close();
  }
}

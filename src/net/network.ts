import { LONGEST_TIMER_MS } from '../model/environment.js';
import { checkRange, invalid } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { checkWaitOptions } from '../verbs/arguments.js';
import type { ProtectionDomain } from '../verbs/protection-domain.js';
import { checkPort, resolveHost, sourceFor } from './addresses.js';
import { Connection } from './connection.js';
import type { DefaultDevices } from './default-devices.js';
import { ConnectionError } from './errors.js';
import { Listener, type ListenOptions } from './listener.js';
import {
  CONNECTION_OPTIONS,
  type ConnectionOptions,
  chosenDomain,
  type PrivateData,
  privateBytes,
  settingsOf,
} from './options.js';
import { Session } from './session.js';

export interface ConnectOptions extends ConnectionOptions {
  /**
   * A name or an IP address. Of a name's addresses it prefers the device's IP version, or else IPv4. Default 127.0.0.1.
   */
  readonly host?: string;
  /** A number or its digits. */
  readonly port: number | string;
  /** Up to 56 bytes for the listener. */
  readonly privateData?: PrivateData;
  /** In milliseconds. Default 10,000. The software NIC itself gives a silent host up after about 13 s. */
  readonly timeout?: number;
  /** Gives up the attempt. It has no effect on a connection that is made. */
  readonly signal?: AbortSignal;
}

const LOCALHOST = '127.0.0.1';

export async function listenOn(defaults: DefaultDevices, options: ListenOptions): Promise<Listener> {
  checkWaitOptions('listen', options, ['host', 'port', 'onRequest', 'backlog', ...CONNECTION_OPTIONS]);
  const port = checkPort(options.port ?? 0, 0);
  const chosen = chosenDomain(options);
  const host = options.host ?? chosen?.device.address ?? (port === 0 ? undefined : LOCALHOST);
  const ip = host === undefined ? undefined : await resolveHost(host, chosen?.device.address);
  if (ip?.isUnspecified && !chosen) throw invalid(`listening on ${ip} needs a device; a NIC has one unicast address`);
  const make = (pd: ProtectionDomain): Listener => {
    options.signal?.throwIfAborted();
    pd.checkOpen();
    return new Listener(pd, { ip: ip ?? Gid.parse(pd.device.address), port }, options);
  };
  return chosen ? make(chosen) : defaults.use(ip?.toString(), make);
}

export async function connectFrom(defaults: DefaultDevices, options: ConnectOptions): Promise<Connection> {
  checkWaitOptions('connect', options, ['host', 'port', 'privateData', 'timeout', ...CONNECTION_OPTIONS]);
  const { host = LOCALHOST, signal } = options;
  const port = checkPort(options.port, 1);
  const timeout = checkRange('timeout', options.timeout ?? 10_000, 1, LONGEST_TIMER_MS);
  const privateData = privateBytes('connect', options.privateData);
  const chosen = chosenDomain(options);
  let session: Session | undefined;

  const attempt = async (givenUp: AbortSignal): Promise<Connection> => {
    const destination = { ip: await resolvePeer(host, chosen), port };
    const make = (pd: ProtectionDomain): Session => {
      givenUp.throwIfAborted();
      const settings = settingsOf(options, pd.device.limits);
      session = new Session(pd, pd.device.createCmId(), settings, destination);
      return session;
    };
    const made = chosen ? make(chosen) : await defaults.use(await defaultAddressFor(destination.ip), make);
    const reply = await made.connect(privateData);
    return new Connection(made, reply);
  };

  const late = (): ConnectionError =>
    new ConnectionError(
      'ETIMEDOUT',
      `${session?.peer ?? host.trim()} did not accept within ${timeout} ms; does an RDMA device run at that address?`,
    );
  try {
    return await within(timeout, late, signal, attempt);
  } catch (error) {
    session?.end(error);
    throw error;
  }
}

async function resolvePeer(host: string, pd: ProtectionDomain | undefined): Promise<Gid> {
  const ip = await resolveHost(host, pd?.device.address);
  if (ip.isMulticast || ip.isUnspecified)
    throw invalid(`cannot connect to ${ip}, which is not the address of one host`);
  return ip;
}

/** Any free loopback address reaches all the others, and leaves 127.0.0.1 to whoever listens there. */
const defaultAddressFor = async (peer: Gid): Promise<string | undefined> =>
  peer.isIpv4 && peer.isLoopback ? undefined : sourceFor(peer);

/** Rejects when the time is up or `signal` aborts, even while the job waits for something that cannot be stopped. */
function within<T>(
  milliseconds: number,
  late: () => Error,
  signal: AbortSignal | undefined,
  job: (givenUp: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const onAbort = (): void => controller.abort(signal?.reason);
  const timer = setTimeout(() => controller.abort(late()), milliseconds);
  signal?.addEventListener('abort', onAbort);
  return new Promise<T>((resolve, reject) => {
    controller.signal.addEventListener('abort', () => reject(controller.signal.reason));
    job(controller.signal).then(resolve, reject);
  }).finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', onAbort);
  });
}

import type { Offer, ProviderCmId, SocketAddress } from '../model/connection-manager.js';
import { checkRange, invalid, quote } from '../model/errors.js';
import { checkWaitOptions } from '../verbs/arguments.js';
import type { ProtectionDomain } from '../verbs/protection-domain.js';
import { cancelled, Resource } from '../verbs/resource.js';
import { Waiters, type WaitOptions } from '../verbs/waiters.js';
import { type Address, toAddress } from './addresses.js';
import { Connection } from './connection.js';
import { type ConnectionOptions, type PrivateData, privateBytes, type Settings, settingsOf } from './options.js';
import { Session } from './session.js';

/**
 * A peer that wants to connect. The last `accept` or `reject` counts, and one after `onRequest` has ended throws
 * `EINVAL`.
 */
export interface ConnectionRequest {
  readonly peerAddress: Address;
  /** Padded with zeros to 56 bytes. */
  readonly privateData: Buffer;
  /** Accepts, with up to 196 bytes for the peer: `rdma_accept`. */
  accept(privateData?: PrivateData): void;
  /** Rejects, with up to 148 bytes for the peer: `rdma_reject`. */
  reject(privateData?: PrivateData): void;
}

export interface ListenOptions extends ConnectionOptions {
  /**
   * A name or an IP address; a wildcard needs a `device`. By default the device's address. With no device: 127.0.0.1 if
   * `port` is given, and else a free loopback address.
   */
  readonly host?: string;
  /** A number or its digits. By default, a free one. */
  readonly port?: number | string;
  /**
   * Decides on each request. The answer goes when it returns or its promise resolves, and by default accepts. If it
   * throws, the peer is rejected and the listener's `accept` gets the error.
   */
  readonly onRequest?: (request: ConnectionRequest) => unknown;
  /** Connections that may wait for `accept`; more are rejected. Default 4096. */
  readonly backlog?: number;
  /** Closes the listener. */
  readonly signal?: AbortSignal;
}

interface Decision {
  readonly accepts: boolean;
  readonly reply: Buffer;
}

/** A connection, or what `onRequest` threw. */
type Arrival = Connection | { readonly error: unknown };

const NOTHING = Buffer.alloc(0);

/**
 * Completes handshakes by itself, as a TCP listener does, and keeps the process alive until it is closed. Connections
 * that `accept` has returned outlast it.
 */
export class Listener extends Resource implements AsyncIterable<Connection>, AsyncDisposable {
  /** The host and port, which can be passed to `connect`. */
  readonly address: Address;
  /** The protection domain of all its connections. */
  readonly pd: ProtectionDomain;
  private readonly settings: Settings;
  private readonly backlog: number;
  private readonly opening = new Set<Session>();
  /** What `accept` has yet to return, or to throw. */
  private readonly arrivals = new Set<Arrival>();
  private readonly takers: Waiters<Connection>;
  private readonly onAbort = (): void => this.close();

  /** @internal */
  constructor(
    pd: ProtectionDomain,
    address: SocketAddress,
    private readonly options: ListenOptions,
  ) {
    const settings = settingsOf(options, pd.device.limits);
    const backlog = checkRange('backlog', options.backlog ?? 4096, 1, 65_536);
    if (options.onRequest !== undefined && typeof options.onRequest !== 'function') {
      throw invalid(`onRequest is ${quote(options.onRequest)}; it must be a function`);
    }
    const id = listeningId(pd, address);
    super('listener', id, [pd]);
    this.address = toAddress(id.source as SocketAddress);
    this.pd = pd;
    this.settings = settings;
    this.backlog = backlog;
    this.takers = new Waiters(pd.device.processRef);
    pd.device.processRef.add(1);
    options.signal?.addEventListener('abort', this.onAbort);
    id.onEvent = (event) => {
      if (event.type === 'request') queueMicrotask(() => this.admit(event.id, event.offer));
    };
  }

  /** The next connection. Its peer may have left again already. */
  async accept(options: WaitOptions = {}): Promise<Connection> {
    this.checkOpen();
    checkWaitOptions('accept', options);
    const [oldest] = this.arrivals;
    if (!oldest) return this.takers.add(undefined, options.signal);
    this.arrivals.delete(oldest);
    if (oldest instanceof Connection) return oldest;
    throw oldest.error;
  }

  /** Every connection, until the listener is closed. */
  [Symbol.asyncIterator](): AsyncIterator<Connection> {
    return this.untilClosed(() => this.accept());
  }

  /** As `close`. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  /** @internal Connections that `accept` has returned stay open. */
  protected override onClose(): void {
    this.options.signal?.removeEventListener('abort', this.onAbort);
    this.pd.device.processRef.add(-1);
    this.takers.rejectAll(cancelled('listener'));
    for (const session of this.opening) session.close();
    for (const arrival of this.arrivals) if (arrival instanceof Connection) arrival.close();
    this.arrivals.clear();
  }

  private hasRoom(): boolean {
    for (const arrival of this.arrivals) {
      if (this.opening.size + this.arrivals.size < this.backlog) break;
      if (arrival instanceof Connection && arrival.closed) this.arrivals.delete(arrival);
    }
    return this.opening.size + this.arrivals.size < this.backlog;
  }

  private async admit(id: ProviderCmId, offer: Offer): Promise<void> {
    if (this.closed || !this.hasRoom()) return id.destroy();
    let session: Session | undefined;
    try {
      session = new Session(this.pd, id, this.settings, id.destination as SocketAddress);
      this.opening.add(session);
      const { accepts, reply } = await this.decide(toAddress(session.ends.destination), offer);
      session.checkOpen();
      if (accepts) {
        await session.accept(offer, reply);
        this.hand(new Connection(session, offer.privateData));
      } else {
        id.reject(reply);
        session.close();
      }
    } catch (error) {
      // A failed handshake ends only that connection, and the listener goes on.
      session?.end(error);
    } finally {
      this.opening.delete(session as Session);
    }
  }

  private async decide(peerAddress: Address, offer: Offer): Promise<Decision> {
    let decision: Decision = { accepts: true, reply: NOTHING };
    let isDecided = false;
    const answering = (call: 'accept' | 'reject') => (data?: PrivateData) => {
      if (isDecided) throw invalid(`${call} came after onRequest had returned; return a promise to answer later`);
      decision = { accepts: call === 'accept', reply: privateBytes(call, data) };
    };
    const privateData = Buffer.from(offer.privateData);
    try {
      await this.options.onRequest?.({
        peerAddress,
        privateData,
        accept: answering('accept'),
        reject: answering('reject'),
      });
      return decision;
    } catch (error) {
      this.hand({ error });
      return { accepts: false, reply: NOTHING };
    } finally {
      isDecided = true;
    }
  }

  private hand(arrival: Arrival): void {
    const taker = this.takers.oldest;
    if (!taker) this.arrivals.add(arrival);
    else if (arrival instanceof Connection) taker.resolve(arrival);
    else taker.reject(arrival.error);
  }
}

function listeningId({ device }: ProtectionDomain, address: SocketAddress): ProviderCmId {
  const id = device.createCmId();
  try {
    id.listen(address);
    return id;
  } catch (error) {
    id.destroy();
    throw error;
  }
}

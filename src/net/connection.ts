import { invalid, quote } from '../model/errors.js';
import { checkWaitOptions } from '../verbs/arguments.js';
import type { Completion } from '../verbs/completion.js';
import type { RcQp } from '../verbs/connected.js';
import { isList } from '../verbs/encoding.js';
import { IndirectKey } from '../verbs/indirect-key.js';
import { Region, Slice } from '../verbs/memory.js';
import type { ProtectionDomain } from '../verbs/protection-domain.js';
import type { Remote } from '../verbs/remote.js';
import type { FenceOption, Local, Part, Registered, SendOptions, Source, WriteOptions } from '../verbs/requests.js';
import { showSummaries } from '../verbs/summary.js';
import type { WaitOptions } from '../verbs/waiters.js';
import { type Address, toAddress } from './addresses.js';
import { ConnectionError } from './errors.js';
import type { Limiter } from './limiter.js';
import type { Session } from './session.js';
import { ConnectionStream } from './stream.js';

/**
 * A connected RC queue pair. Requests are posted in the order of the calls, and wait while their queue is full. Bytes
 * that are not registered are registered for as long as their request takes; leave them alone until it settles.
 */
export class Connection implements Disposable, AsyncDisposable {
  readonly address: Address;
  readonly peerAddress: Address;
  /** What the peer said, padded with zeros: 196 bytes from a listener, 56 from `connect`. */
  readonly privateData: Buffer;
  /** For windows, batches and all else that a connection does not wrap. */
  readonly qp: RcQp;
  private duplex: ConnectionStream | undefined = undefined;

  /** @internal */
  constructor(
    private readonly session: Session,
    privateData: Uint8Array,
  ) {
    this.address = toAddress(session.ends.source);
    this.peerAddress = toAddress(session.ends.destination);
    this.privateData = Buffer.from(privateData);
    this.qp = session.qp;
  }

  /** Register memory here. */
  get pd(): ProtectionDomain {
    // A default device goes with its last user, and the reason for that says more than "closed".
    if (this.qp.pd.closed) this.session.checkOpen();
    return this.qp.pd;
  }

  /** Also true once the peer has disconnected, or a request has failed. Nothing is left to close then. */
  get closed(): boolean {
    return this.session.closed;
  }

  /**
   * Resolves when the message is in the peer's memory: `rdma_post_send`. It waits for as long as the peer posts no
   * receive.
   */
  async send(local?: Source, options?: SendOptions): Promise<void> {
    this.checkNoStream('send');
    return this.transmit(local, (source) => this.qp.send(source, options));
  }

  /** Resolves when a message has filled `local`: `rdma_post_recv`. One that is longer ends the connection. */
  async receive(local?: Source): Promise<Completion> {
    this.checkNoStream('receive');
    return this.perform(this.session.receives, local, (target) => this.qp.receive(target));
  }

  /** Resolves when `local` is in the peer's memory: `rdma_post_write`. */
  async write(local: Source | undefined, remote: Remote, options?: WriteOptions): Promise<void> {
    if (options?.immediate !== undefined) this.checkNoStream('write with immediate data');
    return this.transmit(local, (source) => this.qp.write(source, remote, options));
  }

  /** Reads as many bytes of the peer's memory as `local` has: `rdma_post_read`. */
  async read(local: Source | undefined, remote: Remote, options?: FenceOption): Promise<void> {
    return this.perform(this.session.sends, local, (target) => this.qp.read(target, remote, options));
  }

  /** On 8 aligned bytes. Returns the value that was there; the swap took place if that equals `compare`. */
  async compareAndSwap(remote: Remote, compare: bigint, swap: bigint): Promise<bigint> {
    return this.perform(this.session.sends, undefined, () => this.qp.compareAndSwap(remote, compare, swap));
  }

  /** On 8 aligned bytes. Returns the value that was there. A negative `add` subtracts. */
  async fetchAndAdd(remote: Remote, add: bigint): Promise<bigint> {
    return this.perform(this.session.sends, undefined, () => this.qp.fetchAndAdd(remote, add));
  }

  /**
   * The connection as a byte stream, for a peer that does the same. It takes over closing, and `send`, `receive` and
   * immediate data are refused from then on. Reads, writes and atomics still work; a signalled `qp.postSend` ends the
   * stream with `EINVAL`.
   */
  stream(): ConnectionStream {
    if (this.duplex) return this.duplex;
    if (this.session.receives.running > 0) throw invalid('a stream cannot start while a receive is pending');
    this.duplex = new ConnectionStream(this.session, this.address, this.peerAddress);
    return this.duplex;
  }

  /** Resolves when either side has closed or disconnected, and rejects if the connection failed. */
  async ended(options: WaitOptions = {}): Promise<void> {
    checkWaitOptions('ended', options);
    await this.session.ended(options.signal);
    const { reason } = this.session;
    if (this.session.wasClosedHere || (reason instanceof ConnectionError && reason.code === 'ECONNRESET')) return;
    throw reason;
  }

  /**
   * Gives the requests in flight 2 s to finish and the peer 2 s to answer, then closes: `rdma_disconnect`. It never
   * rejects.
   */
  disconnect(): Promise<void> {
    this.duplex?.closeWithPeer(true);
    return this.session.disconnect();
  }

  /** Rejects what is pending at once, and tells the peer without waiting for its answer: `rdma_destroy_id`. */
  close(): void {
    this.duplex?.closeWithPeer(true);
    this.session.close();
  }

  /** As `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** As `disconnect`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.disconnect();
  }

  private checkNoStream(call: string): void {
    if (this.duplex) throw invalid(`${call} cannot share a connection with its stream`);
  }

  private transmit(local: Source | undefined, post: (source: Source | undefined) => Promise<void>): Promise<void> {
    const goesInline = local instanceof Uint8Array && local.length > 0 && local.length <= this.qp.capacity.maxInline;
    if (goesInline) return this.perform(this.session.sends, undefined, () => post(local));
    return this.perform(this.session.sends, local, post);
  }

  private perform<T>(limiter: Limiter, local: Source | undefined, post: (local?: Local) => Promise<T>): Promise<T> {
    this.session.checkOpen();
    return limiter.run(async () => {
      const borrowed: Region[] = [];
      try {
        return await this.postRegistered(local, borrowed, post);
      } catch (error) {
        throw this.session.blame(error);
      } finally {
        for (const region of borrowed) region.close();
      }
    });
  }

  private postRegistered<T>(local: Source | undefined, borrowed: Region[], post: (local?: Local) => T): T {
    if (local === undefined) return post();
    const registered = (part: Part): Registered[] => {
      if (part instanceof Region || part instanceof Slice || part instanceof IndirectKey) return [part];
      if (!(part instanceof Uint8Array)) {
        throw invalid(`local holds ${quote(part)}; it must be a Buffer or other Uint8Array, a region or a slice`);
      }
      if (part.length === 0) return [];
      borrowed.push(this.qp.pd.register(part));
      return borrowed.slice(-1);
    };
    return post(isList(local) ? local.flatMap(registered) : registered(local));
  }
}

showSummaries(Connection);

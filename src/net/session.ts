import type { ConnectionEvent, Offer, ProviderCmId, SocketAddress } from '../model/connection-manager.js';
import { type ErrorCode, VerbsError } from '../model/errors.js';
import { Gid } from '../model/gid.js';
import { CompletionError } from '../verbs/completion.js';
import type { RcQp } from '../verbs/connected.js';
import type { ProtectionDomain } from '../verbs/protection-domain.js';
import { cancelled, Resource } from '../verbs/resource.js';
import { Waiters } from '../verbs/waiters.js';
import { describe } from './addresses.js';
import { ConnectionError, failure, refusal, timedOut } from './errors.js';
import { atExit } from './exit.js';
import { Limiter } from './limiter.js';
import type { Settings } from './options.js';

const READ_DEPTH = 16;
/** The largest retry and RNR retry counts. An RNR retry count of 7 means for ever. */
const RETRIES = { retryCount: 7, rnrRetry: 7 };
/** An RNR timer of 0.64 ms. With the connection manager's default, a late receive would cost 655 ms. */
const RNR_TIMER = 12;
const ACK_TIMEOUT_UNIT_MS = 0.004096;
/** How long `disconnect` waits for requests in flight, and then for the peer's answer. */
const GRACE_MS = 2000;
const RESENDS_AWAITED = 4;
/** The target of keep-alives. A responder checks neither the address nor the key of an empty write. */
const NOWHERE = { address: 0n, rkey: 0 };

type EventOf<Type> = ConnectionEvent & { type: Type };

const hasCode = (error: unknown, code: ErrorCode): boolean => error instanceof VerbsError && error.code === code;

function createQp(pd: ProtectionDomain, { maxSend, maxReceive }: Settings): RcQp {
  const cq = pd.device.createCq({ size: maxSend + 1 + maxReceive });
  try {
    return pd.createQp({ type: 'rc', cq, maxSend: maxSend + 1, maxReceive });
  } catch (error) {
    cq.close();
    throw error;
  }
}

/** The life of one connection: its id and its queue pair, from the first message to whatever ends it. */
export class Session extends Resource {
  readonly qp: RcQp;
  readonly id: ProviderCmId;
  readonly sends: Limiter;
  readonly receives: Limiter;
  /** On the active side, the source is known once the route is. */
  readonly ends: { source: SocketAddress; destination: SocketAddress };
  /** Why it has ended, or is ending. */
  reason: unknown = undefined;
  /** Whether closing waits after the peer disconnects, so that a request whose ACK was lost can be sent again. */
  awaitsLateAcks = true;
  /** Called when this side chooses to close or disconnect, while it can still send. */
  onLeaving: (() => void) | undefined = undefined;
  /** Called once it has ended. */
  onEnd: (() => void) | undefined = undefined;
  private readonly eventWaiters: Waiters<ConnectionEvent>;
  private readonly endWaiters: Waiters<void>;
  private readonly cancelAtExit: () => void;
  /** Runs the keep-alive or, during a disconnect, its timeout. */
  private timer: NodeJS.Timeout | undefined = undefined;

  /** The session owns the CM id from here on, also if this throws. */
  constructor(
    pd: ProtectionDomain,
    id: ProviderCmId,
    readonly settings: Settings,
    destination: SocketAddress,
  ) {
    let qp: RcQp;
    try {
      qp = createQp(pd, settings);
    } catch (error) {
      id.destroy();
      throw error;
    }
    super('connection', id, [qp]);
    this.qp = qp;
    this.id = id;
    this.ends = { source: id.source ?? { ip: Gid.ZERO, port: 0 }, destination };
    this.sends = new Limiter(settings.maxSend);
    this.receives = new Limiter(settings.maxReceive);
    this.eventWaiters = new Waiters(pd.device.processRef);
    this.endWaiters = new Waiters(pd.device.processRef);
    // A software NIC goes with its process, so that is the last chance to tell the peer.
    this.cancelAtExit = atExit((status) => (status === 0 ? this.close() : this.end(cancelled('connection'))));
    id.onEvent = (event) => queueMicrotask(() => this.handle(event));
  }

  get peer(): string {
    return describe(this.ends.destination);
  }

  get wasClosedHere(): boolean {
    return hasCode(this.reason, 'ECANCELED');
  }

  /** Returns the peer's private data. */
  async connect(privateData: Uint8Array): Promise<Uint8Array> {
    const depth = Math.min(READ_DEPTH, this.qp.pd.device.limits.maxReadAtomic);
    const depths = { responderResources: depth, initiatorDepth: depth };
    await this.exchange('resolved', () => this.id.resolve(this.ends.destination));
    this.checkOpen();
    this.ends.source = this.id.source as SocketAddress;
    const request = { qpn: this.qp.qpn, privateData, ...depths, ...RETRIES };
    const { offer } = await this.exchange('response', () => this.id.connect(request));
    this.readyQp(offer);
    this.id.establish();
    this.keepAlive();
    return offer.privateData;
  }

  async accept(offer: Offer, privateData: Uint8Array): Promise<void> {
    const reply = { qpn: this.qp.qpn, privateData, ...this.readyQp(offer), ...RETRIES };
    await this.exchange('established', () => this.id.accept(reply));
    this.keepAlive();
  }

  override checkOpen(): void {
    if (this.reason !== undefined) throw this.reason;
  }

  /** What a request that failed with `error` should say. A failed completion ends the connection. */
  blame(error: unknown): unknown {
    if (error instanceof CompletionError) {
      this.end(failure(this.peer, error));
      return error.code === 'wr_flush_err' ? this.reason : error;
    }
    const isFromClosing = hasCode(error, 'ECANCELED') || hasCode(error, 'EBADF');
    return isFromClosing && this.closed ? this.reason : error;
  }

  end(reason: unknown): void {
    this.reason ??= reason;
    this.close();
  }

  async ended(signal?: AbortSignal): Promise<void> {
    if (!this.closed) await this.endWaiters.add(undefined, signal);
  }

  /** Lets the requests in flight finish, tells the peer, and ends when that has answered. */
  disconnect(): Promise<void> {
    if (this.reason === undefined) {
      this.onLeaving?.();
      this.reason = cancelled('connection');
      this.afterSends(GRACE_MS, () => this.takeLeave());
    }
    return this.ended();
  }

  protected override onClose(): void {
    if (this.reason === undefined) this.onLeaving?.();
    this.reason ??= cancelled('connection');
    this.cancelAtExit();
    clearTimeout(this.timer);
    this.sends.onIdle = undefined;
    this.qp.close();
    this.qp.sendCq.close();
    this.eventWaiters.rejectAll(this.reason);
    for (const waiter of this.endWaiters.all) waiter.resolve();
    this.onEnd?.();
  }

  /** Takes a step of the handshake, and waits for the event that answers it. */
  private async exchange<Type extends ConnectionEvent['type']>(type: Type, step: () => void): Promise<EventOf<Type>> {
    this.checkOpen();
    step();
    const event = await this.eventWaiters.add(undefined, undefined);
    if (event.type === type) return event as EventOf<Type>;
    throw new ConnectionError('EPROTO', `the handshake with ${this.peer} got ${event.type} in the place of ${type}`);
  }

  /** Returns the read and atomic depths that both sides support. */
  private readyQp(offer: Offer): Pick<Offer, 'responderResources' | 'initiatorDepth'> {
    this.checkOpen();
    const { id, qp } = this;
    const { maxReadAtomic } = qp.pd.device.limits;
    const responderResources = Math.min(offer.responderResources, maxReadAtomic);
    const initiatorDepth = Math.min(offer.initiatorDepth, maxReadAtomic);
    const timeout = Math.ceil(Math.log2(this.settings.ackTimeout / ACK_TIMEOUT_UNIT_MS));
    qp.change(id.qpChanges('init'));
    qp.change({ ...id.qpChanges('rtr'), minRnrTimer: RNR_TIMER, maxDestReadAtomic: responderResources });
    qp.change({ ...id.qpChanges('rts'), timeout, maxReadAtomic: initiatorDepth });
    return { responderResources, initiatorDepth };
  }

  private handle(event: ConnectionEvent): void {
    if (this.closed) return;
    if (event.type === 'rejected') this.end(refusal(this.peer, event.reason, event.privateData));
    else if (event.type === 'unreachable') this.end(timedOut(this.peer));
    else if (event.type === 'no_route') this.end(this.noRoute());
    else if (event.type === 'disconnected') this.onDisconnected();
    else this.eventWaiters.oldest?.resolve(event);
  }

  private noRoute(): ConnectionError {
    return new ConnectionError(
      'ENETUNREACH',
      `the device at ${this.qp.pd.device.address} has no route to ${this.peer}`,
    );
  }

  private onDisconnected(): void {
    this.qp.sendCq.catchUp();
    const mayLackAcks = this.reason === undefined && this.sends.running > 0 && this.awaitsLateAcks;
    this.reason ??= new ConnectionError('ECONNRESET', `${this.peer} has disconnected`);
    const timeout = Math.min(RESENDS_AWAITED * this.settings.ackTimeout, GRACE_MS);
    if (mayLackAcks) this.afterSends(timeout, () => this.close());
    else this.close();
  }

  private afterSends(timeout: number, action: () => void): void {
    const act = (): void => {
      this.sends.onIdle = undefined;
      action();
    };
    this.sends.onIdle = act;
    if (this.sends.running === 0) act();
    else this.startTimer(timeout, act);
  }

  private takeLeave(): void {
    this.startTimer(GRACE_MS, () => this.close());
    try {
      this.id.disconnect();
    } catch {
      // The exchange has failed meanwhile, so there is nobody left to tell.
      this.close();
    }
  }

  private keepAlive(): void {
    if (this.reason !== undefined || this.settings.keepAlive === 0) return;
    const probe = async (): Promise<void> => {
      await this.qp.write(undefined, NOWHERE).catch((error) => {
        // The caller's own batches may have filled the queue.
        if (!hasCode(error, 'ENOMEM')) this.end(this.blame(error));
      });
      this.keepAlive();
    };
    this.startTimer(this.settings.keepAlive, probe);
  }

  private startTimer(milliseconds: number, onExpiry: () => void): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(onExpiry, milliseconds).unref();
  }
}

import { invalid } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { type CmFields, type CmKind, type CmMessage, encodeCm, RejectReason } from '../../wire/cm.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Run } from '../run.js';
import type { CmId } from './id.js';
import type { ConnectionManager } from './manager.js';
import { MAX_RETRIES, SHORT_WAIT_MS } from './timing.js';
import { type CmEvent, CmEventType, type ConnectionParameters } from './types.js';

/** A message goes again after 0.1 s, then twice as late each time up to 1 s: sooner than in Linux, but for as long. */
const FIRST_RESEND_MS = 100;
const LONGEST_RESEND_MS = 1000;

/** How long an exchange that has ended still recognises its peer's duplicates. */
const TIMEWAIT_MS = 1000;

export function checkPrivateData(data: Uint8Array, limit: number): void {
  if (data.length > limit)
    throw invalid(`the private data has ${data.length} bytes, but this message carries ${limit}`);
}

const REJECTIONS: Record<number, string | undefined> = {
  [RejectReason.Timeout]: 'the peer gave up',
  [RejectReason.InvalidService]: 'nothing listens on that port',
  [RejectReason.InvalidTransport]: 'the listener takes another type of queue pair',
  [RejectReason.StaleConnection]: 'the peer has another connection with this queue pair number',
  [RejectReason.InvalidMtu]: "the peer's port has a smaller MTU",
  [RejectReason.Consumer]:
    "the peer's program rejected it, failed to accept it, or listens for another address or type",
  [RejectReason.VendorOption]: "the peer's program rejected its ECE options",
};

function problemIn({ type, status = 0 }: CmEvent): string | undefined {
  if (type === CmEventType.Rejected)
    return `REJECTED with reason ${status}: ${REJECTIONS[status] ?? 'the peer refused'}`;
  if (type === CmEventType.Disconnected && status < 0)
    return 'DISCONNECTED by a time-out: the peer has not called rdma_disconnect, or no NIC answers';
  if (type !== CmEventType.Unreachable) return undefined;
  if (status > 0) return 'UNREACHABLE: nothing accepts datagrams on that port';
  return 'UNREACHABLE: no NIC answers at that address, or its program does not take the connection';
}

/** The messages between two ids, resent until they are answered. It can outlive its id, to finish properly. */
export abstract class Exchange {
  readonly localId: number;
  readonly run: Run;
  /** 0 until the peer has named itself. */
  remoteId = 0;
  protected transaction: bigint;
  /** Linux waits this long for an answer, once and for each retry. */
  protected tryMs = 0;
  protected retries = MAX_RETRIES;
  private id: CmId | undefined;
  private lastSent: Uint8Array | undefined = undefined;
  private resendMs = 0;
  /** The sum of the timer's periods, so that a NIC that stood still does not count that against its peer. */
  private waitedMs = 0;
  private limitMs = 0;
  private isExtended = false;
  private hasEnded = false;
  private readonly timer: HeapTimer;

  constructor(
    protected readonly manager: ConnectionManager,
    id: CmId,
    readonly peer: Gid,
  ) {
    this.id = id;
    this.run = id.run;
    this.localId = manager.register(this);
    this.transaction = BigInt(this.localId);
    this.timer = manager.timers.create(() => this.onTimer());
  }

  /** A peer that has asked for time is not silent. */
  get isRetrying(): boolean {
    return this.timer.running && !this.hasEnded && !this.isExtended;
  }

  abstract connect(id: CmId, parameters: ConnectionParameters): void;
  abstract accept(parameters: ConnectionParameters | undefined): void;
  abstract reject(privateData: Uint8Array, reason: number): void;
  /** Rejects it in the program's name, if it can still be rejected. */
  abstract rejectIfOpen(): void;
  abstract onMessage(message: CmMessage): void;
  /** The peer never answered. */
  protected abstract onTimeout(): void;
  /** Says what the peer needs to hear when the id goes. */
  protected abstract onIdDestroyed(): void;

  protected onTimewaitExit(): void {}

  abandon(): void {
    this.id = undefined;
    this.limitMs = Math.min(this.limitMs, SHORT_WAIT_MS);
    this.onIdDestroyed();
  }

  protected emit(event: CmEvent): void {
    const problem = this.id && problemIn(event);
    if (problem) this.run.explain(`the connection with ${this.peer} fails: ${problem}`);
    this.id?.onEvent(event);
  }

  protected send<Kind extends CmKind>(kind: Kind, fields: Partial<CmFields<Kind>>): void {
    const { localId, remoteId } = this;
    this.lastSent = encodeCm(kind, this.transaction, { localId, remoteId, ...fields });
    this.sendAgain();
  }

  protected sendAgain(): void {
    if (this.lastSent) this.manager.gsi.send(this.peer, this.lastSent, this.run);
  }

  protected sendUntilAnswered<Kind extends CmKind>(kind: Kind, fields: Partial<CmFields<Kind>>): void {
    this.send(kind, fields);
    this.waitedMs = 0;
    this.limitMs = Math.min(this.tryMs * (this.retries + 1), this.id?.silenceLimitMs ?? SHORT_WAIT_MS);
    this.isExtended = false;
    this.resendIn(FIRST_RESEND_MS);
  }

  /** The peer's program needs time to decide. As in Linux, each try that is left takes that long, and only its first MRA counts. */
  protected extendWait(serviceMs: number): void {
    if (this.isExtended) return;
    this.isExtended = true;
    const triesLeft = this.retries + 1 - Math.floor(this.waitedMs / this.tryMs);
    this.limitMs = this.waitedMs + triesLeft * serviceMs;
  }

  protected stopResending(): void {
    this.timer.stop();
  }

  protected end(): void {
    this.hasEnded = true;
    this.timer.startFromNow(TIMEWAIT_MS);
  }

  private onTimer(): void {
    if (this.hasEnded) {
      this.manager.unregister(this);
      this.onTimewaitExit();
      return;
    }
    this.waitedMs += this.resendMs;
    if (this.waitedMs >= this.limitMs) {
      this.onTimeout();
    } else {
      this.sendAgain();
      this.resendIn(2 * this.resendMs);
    }
  }

  private resendIn(milliseconds: number): void {
    this.resendMs = Math.min(milliseconds, LONGEST_RESEND_MS, this.limitMs - this.waitedMs);
    this.timer.startFromNow(this.resendMs);
  }
}

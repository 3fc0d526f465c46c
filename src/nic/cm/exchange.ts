import { invalid } from '../../model/errors.js';
import type { Gid } from '../../model/gid.js';
import { type CmFields, type CmKind, type CmMessage, encodeCm, RejectReason } from '../../wire/cm.js';
import type { HeapTimer } from '../datapath/timers.js';
import type { Run } from '../run.js';
import type { CmId } from './id.js';
import type { ConnectionManager } from './manager.js';
import { type CmEvent, CmEventType, type ConnectionParameters } from './types.js';

/** A message goes again after 0.1 s, then twice as late each time up to 1 s. It is given up after about 13 s. */
const FIRST_RESEND_MS = 100;
const LONGEST_RESEND_MS = 1000;
export const MAX_RESENDS = 15;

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
  [RejectReason.InvalidMtu]: "the peer's port has a smaller MTU",
  [RejectReason.Consumer]: "the peer's program rejected it",
};

function problemIn({ type, status = 0 }: CmEvent): string | undefined {
  if (type === CmEventType.Rejected)
    return `REJECTED with reason ${status}: ${REJECTIONS[status] ?? 'the peer refused'}`;
  if (type !== CmEventType.Unreachable) return undefined;
  return `UNREACHABLE: ${status < 0 ? 'no NIC answers at that address' : 'nothing accepts datagrams on that port'}`;
}

/** The messages between two ids, resent until they are answered. It can outlive its id, to finish properly. */
export abstract class Exchange {
  readonly localId: number;
  readonly run: Run;
  /** 0 until the peer has named itself. */
  remoteId = 0;
  protected transaction: bigint;
  private id: CmId | undefined;
  private lastSent: Uint8Array | undefined = undefined;
  private resends = 0;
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

  abstract connect(id: CmId, parameters: ConnectionParameters): void;
  abstract accept(parameters: ConnectionParameters | undefined): void;
  abstract reject(privateData: Uint8Array, reason: number): void;
  abstract onMessage(message: CmMessage): void;
  /** The peer never answered. */
  protected abstract onTimeout(): void;
  /** Says what the peer needs to hear when the id goes. */
  protected abstract onIdDestroyed(): void;

  protected onTimewaitExit(): void {}

  abandon(): void {
    this.id = undefined;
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
    this.resends = 0;
    this.timer.startFromNow(FIRST_RESEND_MS);
  }

  /** The peer is alive and its program has not decided yet, so the count starts over at the slow pace. */
  protected keepWaiting(): void {
    this.resends = Math.min(this.resends, Math.ceil(Math.log2(LONGEST_RESEND_MS / FIRST_RESEND_MS)));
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
    } else if (this.resends++ === MAX_RESENDS) {
      this.onTimeout();
    } else {
      this.sendAgain();
      this.timer.start(Math.min(FIRST_RESEND_MS * 2 ** this.resends, LONGEST_RESEND_MS));
    }
  }
}

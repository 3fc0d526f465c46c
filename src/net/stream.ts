import { Duplex } from 'node:stream';
import { LONGEST_TIMER_MS } from '../model/environment.js';
import { checkRange, invalid } from '../model/errors.js';
import { type Completion, CompletionError } from '../verbs/completion.js';
import type { Region, Slice } from '../verbs/memory.js';
import { cancelled } from '../verbs/resource.js';
import type { Address } from './addresses.js';
import { ConnectionError } from './errors.js';
import type { Session } from './session.js';
import { decodeHeader, encodeHeader, type Header, Kind, SLOT_BYTES, WINDOW } from './stream-protocol.js';

/** Receives beyond the window are for control messages, which cost no credit. */
const RECEIVES = WINDOW + 3;

const slotOf = (memory: Region, index: number): Slice => memory.slice(index * SLOT_BYTES, (index + 1) * SLOT_BYTES);

/**
 * A `Duplex` with half-close, and with as much of `net.Socket` as `node:http` uses. At most 512 KiB are in flight in
 * each direction, and it registers 1,216 KiB.
 */
export class ConnectionStream extends Duplex {
  readonly localAddress: string;
  readonly localPort: number;
  readonly remoteAddress: string;
  readonly remotePort: number;
  /** What `setTimeout` set. */
  timeout = 0;
  private idleTimer: NodeJS.Timeout | undefined = undefined;
  private isReferenced = true;
  private holdsProcess = false;
  private closesWithPeer = false;

  private readonly inSlots: Slice[] = [];
  /** Messages of data that have arrived, and whose credits the peer has not got back. */
  private owed = 0;
  private wantsData = true;
  private isReturningCredits = false;
  private peerHasEnded = false;

  private readonly freeOutSlots: Slice[] = [];
  private credits = WINDOW;
  /** The rest of the current write, last chunk first. */
  private unsent: Buffer[] = [];
  private onWritten: ((error?: Error | null) => void) | undefined = undefined;
  private onEndSeen: ((error?: Error | null) => void) | undefined = undefined;
  private hasSentEnd = false;
  private mayHaveLostData = false;

  /** @internal */
  constructor(
    private readonly session: Session,
    local: Address,
    remote: Address,
  ) {
    super({ highWaterMark: SLOT_BYTES });
    this.localAddress = local.host;
    this.localPort = local.port;
    this.remoteAddress = remote.host;
    this.remotePort = remote.port;
    this.once('end', () => this.closeIfPeerLeft());
    if (session.reason === undefined) this.start();
    else this.onConnectionEnd();
  }

  /** Emits `timeout` after so many milliseconds without data in either direction. 0 turns that off. */
  setTimeout(milliseconds: number, onTimeout?: () => void): this {
    this.timeout = checkRange('the time-out', Math.ceil(milliseconds), 0, LONGEST_TIMER_MS);
    clearTimeout(this.idleTimer);
    const isOn = this.timeout > 0 && !this.destroyed;
    this.idleTimer = isOn ? setTimeout(() => this.emit('timeout'), this.timeout).unref() : undefined;
    return onTimeout ? this[isOn ? 'once' : 'off']('timeout', onTimeout) : this;
  }

  /**
   * As with a socket, a half-open stream then closes when its peer has left, and not only at the next write. That takes
   * it out of an `http.Agent`'s pool. The probes are the connection's own.
   */
  setKeepAlive(enable = false, _delay?: number): this {
    this.closeWithPeer(enable);
    return this;
  }

  /** @internal Whether it closes once the peer has left and all has been read. */
  closeWithPeer(enable: boolean): void {
    this.closesWithPeer = enable;
    this.closeIfPeerLeft();
  }

  /** Does nothing: no write is ever delayed. */
  setNoDelay(): this {
    return this;
  }

  /** Ends the stream, and closes it as soon as the peer has all the data. */
  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Unless `unref` was called, a stream keeps the process alive while it waits for data or has some to send. */
  ref(): this {
    this.isReferenced = true;
    return this.updateHold();
  }

  /** Lets the process end while the stream waits. */
  unref(): this {
    this.isReferenced = false;
    return this.updateHold();
  }

  /** For `Duplex` to call. */
  override _read(): void {
    this.wantsData = true;
    this.returnCredits();
  }

  /** For `Duplex` to call. */
  override _writev(chunks: { chunk: Buffer }[], callback: (error?: Error | null) => void): void {
    if (this.session.reason !== undefined) {
      callback(this.session.reason as Error);
      return;
    }
    this.unsent = chunks.flatMap(({ chunk }) => (chunk.length > 0 ? [chunk] : [])).reverse();
    this.onWritten = callback;
    this.sendData();
  }

  /** For `Duplex` to call. */
  override _final(callback: (error?: Error | null) => void): void {
    this.onEndSeen = callback;
    if (this.session.reason === undefined) this.sendEnd();
    else setImmediate(() => this.onConnectionEnd());
  }

  /** For `Duplex` to call. */
  override _destroy(error: Error | null, callback: (error?: Error | null) => void): void {
    clearTimeout(this.idleTimer);
    // This is how `for await` lets go of a stream that it has read to the end.
    const isReadOut = this.readableEnded && error?.name === 'AbortError' && error.cause === undefined;
    if (error && !isReadOut) this.session.end(cancelled('stream'));
    this.session.disconnect().then(() => callback(error));
    const { onWritten } = this;
    this.onWritten = undefined;
    this.unsent = [];
    onWritten?.(error ?? cancelled('stream'));
  }

  private start(): void {
    const { qp, settings } = this.session;
    qp.pd.device.checkHas('immediate');
    if (settings.maxReceive < RECEIVES) throw invalid(`a stream needs a maxReceive of at least ${RECEIVES}`);
    const memory = qp.pd.allocForChild((RECEIVES + WINDOW) * SLOT_BYTES);
    for (let index = 0; index < RECEIVES; index++) this.inSlots.push(slotOf(memory, index));
    for (let index = 0; index < WINDOW; index++) this.freeOutSlots.push(slotOf(memory, RECEIVES + index));
    qp.postReceive(this.inSlots.map((local, id) => ({ id, local })));
    qp.receiveCq.consume((completion) => this.onCompletion(completion));
    this.updateHold();
    this.session.awaitsLateAcks = false;
    // As with a socket, closing sends the end of the stream, unless the peer would take cut data for complete.
    this.session.onLeaving = () => {
      if (!this.hasSentEnd && this.writableLength === 0) this.sendEnd();
    };
    this.session.onEnd = () => {
      this.updateHold();
      memory.close();
      // Sends in flight settle first.
      setImmediate(() => this.onConnectionEnd());
    };
  }

  private updateHold(): this {
    const isWaiting = !this.peerHasEnded || this.onWritten !== undefined || this.onEndSeen !== undefined;
    const holds = this.isReferenced && isWaiting && this.session.reason === undefined;
    if (holds !== this.holdsProcess) this.session.qp.pd.device.processRef.add(holds ? 1 : -1);
    this.holdsProcess = holds;
    return this;
  }

  /** The connection's end is an error only if it cut data off, in either direction. */
  private onConnectionEnd(): void {
    const isCutOff = !this.peerHasEnded || this.onWritten || (this.mayHaveLostData && !this.writableFinished);
    if (this.session.wasClosedHere) this.destroy();
    else if (isCutOff) this.destroy(this.session.reason as Error);
    else this.finishWriting();
    this.closeIfPeerLeft();
  }

  /** Closes in the next turn of the event loop, so that a write that was cut off is reported first. */
  private closeIfPeerLeft(): void {
    const hasPeerLeft = this.session.closed && this.readableEnded && this.writable;
    if (this.closesWithPeer && hasPeerLeft) setImmediate(() => this.destroy());
  }

  private onCompletion(completion: Completion): void {
    if (completion.status === 'loc_len_err') {
      this.dismiss(`a message of more than ${SLOT_BYTES} bytes`);
    } else if (!completion.ok) {
      // A failed send has the more exact error, so it is reported first.
      setImmediate(() => this.session.blame(new CompletionError(completion)));
    } else if (completion.opcode.startsWith('receive')) {
      this.onMessage(completion);
    } else {
      this.fail(invalid('a signalled request of qp.postSend cannot share a connection with its stream'));
    }
  }

  private onMessage(completion: Completion): void {
    const header = decodeHeader(completion);
    const fault = header && this.faultOf(header);
    if (!header || fault) {
      this.dismiss(fault ?? 'a message that is no part of a stream');
      return;
    }
    const { idNumber: id, length } = completion;
    const data = Buffer.from(this.inSlots[id].bytes.subarray(0, length));
    this.session.qp.postReceive({ id, local: this.inSlots[id] });
    if (!this.destroyed) this.actOn(header, data);
  }

  private faultOf({ kind, credits }: Header): string | undefined {
    if (this.peerHasEnded && (kind === Kind.Data || kind === Kind.End)) return 'more after its end';
    if (kind === Kind.Data && this.owed === WINDOW) return 'data without credit';
    if (kind === Kind.Credits && this.credits + credits > WINDOW) return 'more credits than it was owed';
    return kind === Kind.EndSeen && !this.hasSentEnd ? 'an answer to an end that was not sent' : undefined;
  }

  private dismiss(fault: string): void {
    this.fail(new ConnectionError('EPROTO', `${this.session.peer} broke the stream's protocol: it sent ${fault}`));
  }

  private fail(error: Error): void {
    this.session.end(error);
    this.destroy(error);
  }

  private actOn({ kind, credits }: Header, data: Buffer): void {
    if (kind === Kind.Data) {
      this.idleTimer?.refresh();
      this.owed++;
      this.wantsData = false;
      if (this.push(data)) this.wantsData = true;
      this.returnCredits();
    } else if (kind === Kind.Credits) {
      this.credits += credits;
      this.sendData();
    } else if (kind === Kind.End) {
      this.peerHasEnded = true;
      this.send(Kind.EndSeen);
      this.updateHold();
      this.push(null);
      // As a socket does, so that `end` comes also if nobody reads an empty stream.
      this.read(0);
    } else {
      this.finishWriting();
    }
  }

  private sendEnd(): void {
    this.hasSentEnd = true;
    this.send(Kind.End);
    this.updateHold();
  }

  private finishWriting(): void {
    const { onEndSeen } = this;
    this.onEndSeen = undefined;
    this.updateHold();
    onEndSeen?.();
  }

  private async returnCredits(): Promise<void> {
    if (this.isReturningCredits) return;
    this.isReturningCredits = true;
    while (this.wantsData && this.owed >= WINDOW / 2 && !this.peerHasEnded) {
      const credits = this.owed;
      this.owed = 0;
      await this.send(Kind.Credits, credits);
    }
    this.isReturningCredits = false;
  }

  private sendData(): void {
    while (this.unsent.length > 0 && this.credits > 0 && this.freeOutSlots.length > 0) {
      const slot = this.freeOutSlots.pop() as Slice;
      this.credits--;
      this.idleTimer?.refresh();
      this.send(Kind.Data, 0, slot.slice(0, this.fill(slot.bytes))).then((hasArrived) => {
        this.mayHaveLostData ||= !hasArrived;
        if (!hasArrived) return;
        this.freeOutSlots.push(slot);
        this.sendData();
      });
    }
    const onWritten = this.unsent.length === 0 ? this.onWritten : undefined;
    if (onWritten) this.onWritten = undefined;
    this.updateHold();
    onWritten?.();
  }

  /** Moves as much of the current write as fits into `bytes`, and returns how much. */
  private fill(bytes: Buffer): number {
    let filled = 0;
    while (filled < bytes.length && this.unsent.length > 0) {
      const chunk = this.unsent.pop() as Buffer;
      const copied = chunk.copy(bytes, filled);
      filled += copied;
      if (copied < chunk.length) this.unsent.push(chunk.subarray(copied));
    }
    return filled;
  }

  /** False if the connection ended first, which `onConnectionEnd` deals with. */
  private async send(kind: Kind, credits = 0, data?: Slice): Promise<boolean> {
    const { session } = this;
    try {
      session.checkOpen();
      await session.sends.run(() => session.qp.send(data, { immediate: encodeHeader(kind, credits) }));
      return true;
    } catch (error) {
      if (session.reason === undefined) session.end(session.blame(error));
      return false;
    }
  }
}

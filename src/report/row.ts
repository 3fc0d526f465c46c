/** An arrow of the diagram. It keeps numbers, and words are made only for the few rows that reach the page. */
import { hex } from '../model/text.js';
import { isAck, isRnr, rnrMilliseconds, Syndrome } from '../wire/aeth.js';
import { PacketKind, Service, TRAITS, Trait } from '../wire/opcodes.js';
import { psnAdd, psnDistance } from '../wire/psn.js';
import { type CapturedFrame, CNP_OPCODE, Shape } from './captured-frame.js';
import { Mark, type RowData } from './view/data.js';
import { grouped, plural, sizeText, timeText } from './view/format.js';

const KIND_NAMES = new Map([
  [PacketKind.ReadRequest, 'READ'],
  [PacketKind.AtomicAcknowledge, 'ATOMIC ACK'],
  [PacketKind.CompareAndSwap, 'COMPARE AND SWAP'],
  [PacketKind.FetchAndAdd, 'FETCH AND ADD'],
  [PacketKind.Flush, 'FLUSH'],
  [PacketKind.AtomicWrite, 'ATOMIC WRITE'],
]);

const NAK_NAMES = new Map([
  [Syndrome.SequenceError, 'sequence error'],
  [Syndrome.InvalidRequest, 'invalid request'],
  [Syndrome.RemoteAccess, 'remote access error'],
  [Syndrome.RemoteOperation, 'remote operation error'],
  [Syndrome.BadQueuePair, 'bad queue pair'],
  [Syndrome.UnknownPeer, 'unknown peer'],
  [Syndrome.FeatureMismatch, 'feature mismatch'],
]);

export const nakName = (syndrome: number): string => NAK_NAMES.get(syndrome) ?? `syndrome ${hex(syndrome)}`;

export const rnrText = (syndrome: number): string => timeText(1000 * rnrMilliseconds(syndrome));

/** Neither a terminal's escapes nor a change of writing direction may disguise text from the file. */
export const plainText = (text: string): string =>
  text.replaceAll('\n', '; ').replace(/[\p{Cc}\p{Bidi_Control}]/gu, '\ufffd');

export class Row {
  readonly time: number;
  readonly number: number;
  readonly psn: number;
  readonly syndrome: number;
  lastNumber: number;
  bytes: number;
  marks: number;
  packets = 1;
  skipped = 0;
  note = '';
  /** The capture has not shown its PSN before, although it was sent again. */
  fillsGap = false;
  /** For a message of the connection manager. */
  cm: { readonly label: string; readonly detail: string } | undefined = undefined;

  private readonly opcode: number;
  private readonly shape: Shape;
  private readonly comment: string;
  private traits: number;
  private immediate: number;
  private readonly qpn: number;
  private readonly high: number;
  private readonly low: number;
  private readonly key: number;
  private readonly length: number;
  /** The MSN, Q_Key or SRQ number: no packet has two of them. */
  private readonly extra: number;

  constructor(
    public side: number,
    { packet, time, number, shape, marks, comment }: CapturedFrame,
  ) {
    const traits = shape === Shape.Opaque ? 0 : packet.traits;
    this.time = time;
    this.number = this.lastNumber = number;
    this.psn = packet.psn;
    this.syndrome = packet.syndrome;
    this.bytes = packet.payloadLength;
    this.marks = marks;
    this.opcode = packet.opcode;
    this.shape = shape;
    this.comment = comment;
    this.traits = traits;
    this.immediate = packet.immediate;
    this.qpn = packet.qpn;
    this.high = packet.remote.address.high;
    this.low = packet.remote.address.low;
    this.key = packet.remote.key;
    this.length = packet.remoteLength;
    this.extra =
      traits & Trait.Aeth ? packet.msn : traits & (Trait.Deth | Trait.SrdEth) ? packet.qkey : packet.remoteSrq;
  }

  get isRequest(): boolean {
    return this.traits !== 0 && !(this.traits & Trait.Response) && !this.cm;
  }

  /** An acknowledgement of a later request does not complete it. */
  get awaitsData(): boolean {
    const kind = this.opcode & ~Service.Mask;
    return kind === PacketKind.ReadRequest || (this.traits & Trait.AtomicEth) !== 0;
  }

  get beginsMessage(): boolean {
    return (this.traits & Trait.First) !== 0;
  }

  covers(psn: number): boolean {
    const place = psnDistance(this.psn, psn);
    return place >= 0 && place < this.packets;
  }

  /** Merges the next packet of the same message into this row, unless it needs a row of its own. */
  fold(next: Row): boolean {
    const role = Trait.Send | Trait.Write | Trait.Response | Trait.Payload;
    const continues =
      next.side === this.side &&
      next.psn === psnAdd(this.psn, this.packets) &&
      this.traits & Trait.Payload &&
      (next.traits & role) === (this.traits & role) &&
      !(this.traits & Trait.Last || next.traits & Trait.First);
    const isAlike = next.marks === this.marks && (this.marks & ~(Mark.Resent | Mark.Congestion)) === 0;
    if (!continues || !isAlike || next.note || next.comment || this.comment) return false;
    this.packets++;
    this.bytes += next.bytes;
    this.lastNumber = next.number;
    this.immediate = next.immediate;
    this.traits |= next.traits & (Trait.Last | Trait.Immediate | Trait.Invalidate);
    return true;
  }

  get name(): string {
    const { traits, opcode, syndrome } = this;
    if (opcode === CNP_OPCODE) return 'CNP';
    if (traits === 0) return `${TRAITS[opcode] ? 'malformed,' : 'unknown'} opcode ${hex(opcode)}`;
    if (traits & Trait.Send) return 'SEND';
    if (traits & Trait.Write) return 'WRITE';
    const kind = opcode & ~Service.Mask;
    if (kind !== PacketKind.Acknowledge) return KIND_NAMES.get(kind) ?? 'READ response';
    if (this.shape === Shape.Cut) return 'ACK or NAK';
    return isAck(syndrome) ? 'ACK' : isRnr(syndrome) ? 'RNR NAK' : `NAK ${nakName(syndrome)}`;
  }

  /** The remote address and key, if the packet has them. */
  get target(): string {
    if (!(this.traits & (Trait.Reth | Trait.AtomicEth)) || this.shape === Shape.Cut) return '';
    const address = (BigInt(this.high >>> 0) << 32n) | BigInt(this.low >>> 0);
    const length = this.traits & Trait.Reth ? this.length >>> 0 : 8;
    return `${plural(length, 'byte')} at ${hex(address)}, rkey ${hex(this.key)}`;
  }

  toData(): RowData {
    const { side, time, number, lastNumber, packets, marks, skipped, cm } = this;
    const comment = plainText(this.comment).replaceAll('verbwire fault: ', 'injected: ');
    const isCongested = marks & Mark.Congestion;
    const congestion = this.opcode === CNP_OPCODE ? 'congestion: asks the sender to slow down' : 'ECN: congestion met';
    const note = [comment, this.note, isCongested && congestion].filter(Boolean).join('; ');
    const kind = cm ? 'cm' : this.traits & Trait.Response ? 'response' : 'request';
    const psn = cm || this.opcode === CNP_OPCODE ? -1 : this.psn;
    const { label, detail } = cm ?? { label: this.label, detail: this.detail };
    return { side, time, number, lastNumber, packets, psn, kind, label, note, detail, marks, skipped };
  }

  /** It has the number of its PSNs in the MSN's place. */
  private get isSrdVerdict(): boolean {
    return this.opcode === (Service.Srd | PacketKind.Acknowledge) && this.shape === Shape.Whole;
  }

  private get label(): string {
    const { traits, psn } = this;
    const packets = this.isSrdVerdict ? Math.max(1, this.extra) : this.packets;
    if (this.opcode === CNP_OPCODE) return this.name;
    const place = traits & Trait.First ? ' first' : traits & Trait.Last ? ' last' : ' middle';
    const isPart = traits !== 0 && (traits & Trait.Only) !== Trait.Only;
    const isAsking = traits & Trait.Reth && this.shape !== Shape.Cut;
    const size = traits & Trait.Payload ? sizeText(this.bytes) : isAsking && sizeText(this.length >>> 0);
    const psns = packets === 1 ? `PSN ${psn}` : `PSN ${psn}–${psnAdd(psn, packets - 1)}`;
    return [this.name + (isPart ? place : ''), size, psns].filter(Boolean).join(' · ');
  }

  private get detail(): string {
    const { extra, immediate, shape } = this;
    const traits = shape === Shape.Cut ? 0 : this.traits;
    return [
      `opcode ${hex(this.opcode)} to queue pair ${hex(this.qpn)}`,
      this.packets > 1 && `${grouped(this.packets)} packets`,
      this.target,
      traits & Trait.Aeth && `syndrome ${hex(this.syndrome)}${this.isSrdVerdict ? '' : `, MSN ${extra}`}`,
      traits & (Trait.Deth | Trait.SrdEth) && this.isRequest && `Q_Key ${hex(extra)}`,
      traits & Trait.XrcEth && `SRQ ${hex(extra)}`,
      traits & Trait.Immediate && `immediate ${hex(immediate)}`,
      traits & Trait.Invalidate && `invalidates ${hex(immediate)}`,
      shape === Shape.Cut && 'the capture cut its headers',
      shape === Shape.Bundle && 'a segmented send, of which the capture has only the start',
    ]
      .filter(Boolean)
      .join(' · ');
  }
}

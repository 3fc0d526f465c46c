import { MTUS } from '../model/attributes.js';
import { isAck, isRnr, Syndrome } from '../wire/aeth.js';
import { PacketKind, Service, Trait } from '../wire/opcodes.js';
import { type Psn, packetCount, psnAdd, psnDistance } from '../wire/psn.js';
import { type CapturedFrame, Shape } from './captured-frame.js';
import { type Row, rnrText } from './row.js';
import { UnseenPsns } from './unseen-psns.js';
import { Mark } from './view/data.js';
import { plural, timeText } from './view/format.js';

const NONE = -1;
/** A PSN this far from the expected one means that the queue pair was reset or reused. */
const FAR = 1 << 17;
const MAX_SEGMENTS = 128;

/** Follows the PSNs of one end's requests, and of the answers to them. It marks the rows that are out of sequence. */
export class Requests {
  /** The last PSN known to have arrived. */
  acknowledged: Psn = NONE;
  /** The NAK or RNR NAK that no acknowledgement has overtaken. */
  refusal: Row | undefined = undefined;
  /** Where the sender last went back to, and how often it has sent that PSN. */
  retry: { row: Row; sends: number; next: Psn } | undefined = undefined;
  isAnswered = false;
  /** The first PSN that has not been sent. It may be up to `slack` more, after a read at an unknown MTU. */
  next: Psn = NONE;

  private slack = 0;
  private previous: Psn = NONE;
  private previousTime = 0;
  private episode = 0;
  private readonly unseen = new UnseenPsns();
  private unseenResponses: UnseenPsns | undefined = undefined;
  private isRefusalNew = false;
  private nextResponse: Psn = NONE;
  private isWithinResponse = false;

  isFarFrom(psn: Psn): boolean {
    return this.next !== NONE && Math.abs(psnDistance(this.next, psn)) > FAR + this.slack;
  }

  mayHaveJustSent(psn: Psn): boolean {
    return this.next !== NONE && psnDistance(this.previous, psn) >= 0 && psnDistance(this.next, psn) < this.slack;
  }

  /** `mtu` is 0 while it is unknown. */
  onRequest(row: Row, frame: CapturedFrame, mtu: number): void {
    const { psn, episode, episodePsn } = frame.packet;
    // A DC initiator's PSNs have gaps, which it used for other targets.
    if (frame.service === Service.Dc && (this.next === NONE || episode - this.episode > 0)) {
      this.next = this.next === NONE || frame.shape === Shape.Cut ? psn : episodePsn;
      this.episode = episode;
      this.slack = 0;
    }
    if (this.next === NONE || this.isFarFrom(psn)) {
      this.next = psn;
      this.unseen.add(psn, FAR, false);
    }
    const ahead = psnDistance(this.next, psn);
    if (ahead < 0) {
      this.onOldRequest(row, frame);
    } else {
      if (ahead > this.slack) this.onGap(row, ahead - this.slack);
      this.advance(frame, mtu);
    }
    if (!(row.marks & Mark.Late)) this.previous = psn;
    this.previousTime = row.time;
  }

  onResponse(row: Row, { packet, shape, isLost, isReordered }: CapturedFrame): void {
    const { psn, syndrome, kind, traits } = packet;
    const isRefusal = kind === PacketKind.Acknowledge && shape !== Shape.Cut && !isAck(syndrome);
    if (isRefusal) markRefusal(row);
    if (traits & Trait.Payload) this.onReadResponse(row, traits, isReordered);
    if (isLost) return;
    this.isAnswered = true;
    const arrived = isRefusal ? psnAdd(psn, -1) : psn;
    if (this.acknowledged === NONE || psnDistance(this.acknowledged, arrived) > 0) this.acknowledged = arrived;
    if (isRefusal) {
      this.refusal = row;
      this.isRefusalNew = true;
    }
    if (this.refusal && this.hasArrived(this.refusal.psn)) this.refusal = undefined;
    if (!this.retry) return;
    const beyond = psnDistance(this.retry.row.psn, arrived);
    if (this.retry.row.awaitsData ? beyond === 0 && kind !== PacketKind.Acknowledge : beyond >= 0)
      this.retry = undefined;
  }

  private hasArrived(psn: Psn): boolean {
    return this.acknowledged !== NONE && psnDistance(psn, this.acknowledged) >= 0;
  }

  private advance({ packet, shape }: CapturedFrame, mtu: number): void {
    let [least, most] = [1, shape === Shape.Bundle ? MAX_SEGMENTS : 1];
    if (packet.kind === PacketKind.ReadRequest) {
      const length = Math.max(0, packet.remoteLength);
      least = packetCount(length, mtu || MTUS[MTUS.length - 1]);
      most = shape === Shape.Cut ? FAR : packetCount(length, mtu || MTUS[0]);
    }
    this.next = psnAdd(packet.psn, least);
    this.slack = most - least;
  }

  private onGap(row: Row, count: number): void {
    markGap(row, psnAdd(row.psn, -count), count);
    this.unseen.add(row.psn, count, true);
  }

  private onOldRequest(row: Row, { service, isReordered }: CapturedFrame): void {
    const { psn } = row;
    const refusal = this.isRefusalNew ? this.refusal : undefined;
    const range = this.unseen.take(psn);
    const isFirstSight = range?.isGap ?? false;
    row.fillsGap = range !== undefined;
    const goesBack = psnDistance(this.previous, psn) <= 0;
    if (service === Service.Uc || (isFirstSight && goesBack && !refusal && this.refusal?.psn !== psn)) {
      row.marks |= Mark.Late;
      row.note = isFirstSight ? 'late: higher PSNs came first' : 'an old PSN again';
      return;
    }
    row.marks |= Mark.Resent;
    if (!goesBack || (isReordered && this.retry && psnDistance(this.retry.row.psn, psn) > 0)) return;
    this.isRefusalNew = false;
    if (row.awaitsData && this.hasArrived(psn)) this.acknowledged = psnAdd(psn, -1);
    this.retry = { row, sends: this.retry?.row.psn === psn ? this.retry.sends + 1 : 2, next: this.next };
    if (!refusal) row.note = `sent again after ${timeText(row.time - this.previousTime)}, with no NAK`;
    else if (!isRnr(refusal.syndrome)) row.note = 'sent again, as the NAK asked';
    else row.note = `sent again after an RNR wait of ${timeText(row.time - refusal.time)}`;
  }

  private onReadResponse(row: Row, traits: number, isReordered: boolean): void {
    const ahead = this.nextResponse === NONE ? 0 : psnDistance(this.nextResponse, row.psn);
    this.unseenResponses ??= new UnseenPsns();
    if (ahead > 0 || this.nextResponse === NONE) this.unseenResponses.add(row.psn, ahead || FAR, false);
    if (ahead < 0) {
      row.fillsGap = this.unseenResponses.take(row.psn) !== undefined;
      row.marks |= isReordered && !this.retry ? Mark.Late : Mark.Resent;
      return;
    }
    // Between two reads, other requests take PSNs too.
    if (ahead > 0 && this.isWithinResponse) markGap(row, this.nextResponse, ahead);
    else if (ahead > 0 && !(traits & Trait.First)) markGap(row, psnAdd(row.psn, -1), 1);
    this.nextResponse = psnAdd(row.psn, 1);
    this.isWithinResponse = !(traits & Trait.Last);
  }
}

function markGap(row: Row, psn: Psn, count: number): void {
  row.marks |= Mark.Gap;
  row.note = `gap: ${count === 1 ? `PSN ${psn} is` : `${plural(count, 'PSN')} from ${psn} are`} missing before this`;
}

function markRefusal(row: Row): void {
  const { syndrome, psn } = row;
  row.marks |= isRnr(syndrome) ? Mark.Rnr : Mark.Nak;
  if (isRnr(syndrome)) row.note = `no receive was posted; asks to wait ${rnrText(syndrome)}`;
  else if (syndrome === Syndrome.SequenceError) row.note = `asks for everything from PSN ${psn} again`;
  else row.note = 'refuses the request, which ends the connection';
}

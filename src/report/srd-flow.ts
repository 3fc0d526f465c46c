import { isAck, isRnr } from '../wire/aeth.js';
import { PacketKind } from '../wire/opcodes.js';
import { FLOW_PSNS, type Psn, packetCount, psnAdd, psnDistance, slotOf } from '../wire/psn.js';
import type { CapturedFrame } from './captured-frame.js';
import type { Row } from './row.js';
import { Mark } from './view/data.js';

/** A slot has how often its PSN was sent, and these bits. */
const ANSWERED = 0x80;
const HAS_SHOWN_DATA = 0x100;
const MOST_SENDS = ANSWERED - 1;
const STALLED_SENDS = 3;

/** Follows one end's SRD requests. Each PSN is answered and sent again by itself, so a gap means nothing. */
export class SrdFlow {
  /** A request that was sent again and again, and has no answer. */
  stall: { row: Row; sends: number } | undefined = undefined;
  /** An RNR NAK that no acknowledgement has followed. */
  refusal: Row | undefined = undefined;
  isAnswered = false;
  private readonly slots = new Uint16Array(FLOW_PSNS);
  private next: Psn;

  constructor(
    readonly nonce: number,
    private oldest: Psn,
  ) {
    this.next = oldest;
  }

  onRequest(row: Row, { packet, isCorrupted }: CapturedFrame): void {
    const { psn, kind, remoteLength, readMtu } = packet;
    if (!isCorrupted) this.advanceTo(packet.oldestPsn);
    if (!this.covers(psn)) {
      if (!isCorrupted) markLate(row, 'late: its sender has done with this PSN');
      return;
    }
    const sends = (this.slots[slotOf(psn)] & MOST_SENDS) + 1;
    if (sends > 1) this.onResent(row, sends);
    else if (psnDistance(this.next, psn) < 0) markLate(row, 'late: higher PSNs came first, which SRD allows');
    const count = kind === PacketKind.ReadRequest && readMtu > 0 ? packetCount(Math.max(0, remoteLength), readMtu) : 1;
    for (let done = 0, at = psn; done < count && this.covers(at); done++) {
      if ((this.slots[slotOf(at)] & MOST_SENDS) < MOST_SENDS) this.slots[slotOf(at)]++;
      at = psnAdd(at, 1);
      if (psnDistance(this.next, at) > 0) this.next = at;
    }
  }

  onResponse(row: Row, { packet, isLost }: CapturedFrame): void {
    const { psn, kind, msn, syndrome } = packet;
    const isVerdict = kind === PacketKind.Acknowledge;
    if (!isVerdict && this.covers(psn)) {
      const slot = this.slots[slotOf(psn)];
      if ((slot & MOST_SENDS) > 1) row.marks |= Mark.Resent;
      row.fillsGap = !(slot & HAS_SHOWN_DATA);
      this.slots[slotOf(psn)] |= HAS_SHOWN_DATA;
    }
    if (isLost) return;
    const count = isVerdict ? Math.min(msn, FLOW_PSNS) : 1;
    this.isAnswered = true;
    if (isVerdict) this.refusal = isRnr(syndrome) ? row : undefined;
    if (this.stall && psnDistance(psn, this.stall.row.psn) >>> 0 < count) this.stall = undefined;
    for (let done = 0; done < count; done++)
      if (this.covers(psnAdd(psn, done))) this.slots[slotOf(psn + done)] |= ANSWERED;
  }

  private onResent(row: Row, sends: number): void {
    row.marks |= Mark.Resent;
    if (this.slots[slotOf(row.psn)] & ANSWERED) row.note = 'sent again, though it had been answered';
    else if (sends >= STALLED_SENDS && sends > (this.stall?.sends ?? 0)) this.stall = { row, sends };
  }

  private covers(psn: Psn): boolean {
    return psnDistance(this.oldest, psn) >>> 0 < FLOW_PSNS;
  }

  private advanceTo(oldest: Psn): void {
    const distance = psnDistance(this.oldest, oldest);
    if (distance <= 0) return;
    for (let done = 0; done < Math.min(distance, FLOW_PSNS); done++) this.slots[slotOf(this.oldest + done)] = 0;
    this.oldest = oldest;
    if (psnDistance(this.next, oldest) > 0) this.next = oldest;
    // With no answers in the capture, only this tells that a retry worked.
    if (this.stall && !this.isAnswered && !this.covers(this.stall.row.psn)) this.stall = undefined;
  }
}

function markLate(row: Row, note: string): void {
  row.marks |= Mark.Late;
  row.note = note;
}

/** It needs no flow, so a capture that begins with one shows it too. */
export function markSrdRefusal(row: Row, { packet: { kind, syndrome } }: CapturedFrame): void {
  if (kind !== PacketKind.Acknowledge || isAck(syndrome)) return;
  row.marks |= isRnr(syndrome) ? Mark.Rnr : Mark.Nak;
  row.note = isRnr(syndrome)
    ? 'no receive was posted; a retry takes a new PSN'
    : 'refuses this request alone, and the queue pairs go on';
}

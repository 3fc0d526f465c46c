import { MTUS, type Mtu } from '../model/attributes.js';
import { Syndrome } from '../wire/aeth.js';
import { SERVICE_NAMES, Service, Trait } from '../wire/opcodes.js';
import { type CapturedFrame, Shape } from './captured-frame.js';
import { excerpt } from './excerpt.js';
import { Requests } from './requests.js';
import type { Row } from './row.js';
import { markSrdRefusal, SrdFlow } from './srd-flow.js';
import { Statistics } from './statistics.js';
import { Health, Mark } from './view/data.js';

export const UNKNOWN_QPN = -1;

/** How many rows to search back for the request that a NAK names. */
const LOOK_BACK = 256;

export class End {
  qpn = UNKNOWN_QPN;
  packets = 0;
  requests: Requests | undefined = undefined;
  /** In the place of `requests`, on SRD. */
  flow: SrdFlow | undefined = undefined;
  /** Its keys in the `ConnectionTable`. */
  keys: readonly number[] = [];

  constructor(
    readonly connection: Connection,
    readonly side: number,
    readonly address: string,
  ) {}

  get peer(): End {
    return this.connection.ends[1 - this.side];
  }
}

/** What the connection manager's messages have said. */
export interface Handshake {
  /** The latest of each kind, by sender and kind. */
  readonly seen: Record<string, Row | undefined>;
  /** The request or reply that waits for its answer. */
  waiting?: { row: Row; sends: number };
  rejection?: Row;
}

export class Connection {
  readonly ends: readonly [End, End];
  readonly stats = new Statistics();
  rows: Row[] = [];
  service = '';
  mtu = 0;
  pairing: 'none' | 'cm' | 'headers' | 'psn' | 'guess' = 'none';
  handshake: Handshake | undefined = undefined;
  /** The first NAK that ends a connection or fails a request of SRD, and the request that it refused. */
  failure: { nak: Row; request: Row | undefined } | undefined = undefined;
  /** The union of its rows' `Mark` bits. */
  marks = 0;
  lastNumber = 0;

  constructor(source: string, destination: string) {
    this.ends = [new End(this, 0, source), new End(this, 1, destination)];
  }

  /** Reads the row against what came before. Returns an earlier row, if this one shows that it was lost. */
  follow(row: Row, frame: CapturedFrame): Row | undefined {
    const { packet, service, shape } = frame;
    if (shape === Shape.Opaque) return undefined;
    // Traffic stands in for a lost RTU.
    if (this.handshake && !frame.isLost) this.handshake.waiting = undefined;
    this.service ||= SERVICE_NAMES.get(service) ?? '';
    // A datagram's receiver ignores PSNs.
    if (service === Service.Ud || frame.isDuplicate) return undefined;
    if (service === Service.Srd) return shape === Shape.Cut ? undefined : this.followSrd(row, frame);
    if (!(packet.traits & Trait.Last) && MTUS.includes(packet.payloadLength as Mtu)) this.mtu = packet.payloadLength;

    const requester = this.ends[frame.isResponse ? 1 - row.side : row.side];
    requester.requests ??= new Requests();
    if (frame.isCorrupted && requester.requests.isFarFrom(row.psn)) return undefined;
    if (frame.isResponse) requester.requests.onResponse(row, frame);
    else requester.requests.onRequest(row, frame, this.mtu);
    return row.marks & Mark.Nak ? this.onNak(row) : undefined;
  }

  /** False if the row became part of the one before. */
  append(row: Row): boolean {
    this.ends[row.side].packets++;
    this.marks |= row.marks;
    this.lastNumber = row.number;
    if (this.rows.at(-1)?.fold(row)) return false;
    this.rows.push(row);
    return true;
  }

  /** Takes over the other half of the same connection, of which `twin` is our end on `side`. */
  absorb(twin: End, side: number): void {
    const other = twin.connection;
    const flip = twin.side ^ side;
    for (const theirs of other.ends) {
      const ours = this.ends[theirs.side ^ flip];
      ours.qpn = Math.max(ours.qpn, theirs.qpn);
      ours.packets += theirs.packets;
      if (!ours.requests || (theirs.requests && ours.requests.next < 0)) ours.requests = theirs.requests;
    }
    for (const row of other.rows) row.side ^= flip;
    this.rows = [...this.rows, ...other.rows].sort((a, b) => a.number - b.number);
    this.stats.absorb(other.stats);
    this.service ||= other.service;
    this.mtu ||= other.mtu;
    this.handshake ??= other.handshake;
    this.failure ??= other.failure;
    this.marks |= other.marks;
  }

  /** Returns how many rows it gave up. */
  shorten(quota: number): number {
    const before = this.rows.length;
    this.rows = excerpt(this.rows, quota);
    return before - this.rows.length;
  }

  /** The request that this end was still retransmitting when the capture ended. */
  stallOf({ requests, flow }: End): { row: Row; sends: number } | undefined {
    if (flow) return flow.stall;
    const retry = requests?.retry;
    if (!retry || retry.sends < 3) return undefined;
    // With no answers in the capture, only new PSNs tell that a retry worked.
    return requests.isAnswered || retry.next === requests.next ? retry : undefined;
  }

  get health(): Health {
    const { handshake } = this;
    const isStuck = (end: End): boolean =>
      this.stallOf(end) !== undefined || (((end.requests ?? end.flow)?.refusal?.marks ?? 0) & Mark.Rnr) !== 0;
    if (this.failure || handshake?.rejection || (handshake?.waiting?.sends ?? 0) > 1) return Health.Broken;
    if (this.marks === 0) return Health.Clean;
    return this.ends.some(isStuck) ? Health.Broken : Health.Troubled;
  }

  private followSrd(row: Row, frame: CapturedFrame): Row | undefined {
    const { nonce, oldestPsn } = frame.packet;
    if (frame.isResponse) {
      if (!frame.isCorrupted) markSrdRefusal(row, frame);
      // A queue pair that sends to itself has its answers on its own side.
      this.ends.find(({ flow }) => flow?.nonce === nonce)?.flow?.onResponse(row, frame);
      return row.marks & Mark.Nak ? this.onNak(row) : undefined;
    }
    const end = this.ends[row.side];
    if (end.flow?.nonce !== nonce && !frame.isCorrupted) end.flow = new SrdFlow(nonce, oldestPsn);
    end.flow?.onRequest(row, frame);
    return undefined;
  }

  private onNak(nak: Row): Row | undefined {
    const request = this.requestBefore((row) => row.side !== nak.side && row.covers(nak.psn));
    if (nak.syndrome !== Syndrome.SequenceError) {
      const isItsStart = (row: Row): boolean => row.side !== nak.side && row.beginsMessage;
      // Each packet of SRD names its whole target.
      const start =
        request &&
        this.service !== 'SRD' &&
        this.requestBefore((row) => row.number <= request.number && isItsStart(row));
      this.failure ??= { nak, request: start || request };
      return undefined;
    }
    // A packet out of order did arrive, and was thrown away.
    if (!request || request.marks & (Mark.Lost | Mark.Late | Mark.Gap)) return undefined;
    request.marks |= Mark.Lost;
    request.note = `PSN ${nak.psn} did not arrive in its turn, as NAK #${nak.number} shows`;
    this.marks |= Mark.Lost;
    return request;
  }

  private requestBefore(fits: (row: Row) => boolean): Row | undefined {
    const { rows } = this;
    for (let at = rows.length - 1; at >= Math.max(0, rows.length - LOOK_BACK); at--) {
      if (rows[at].isRequest && fits(rows[at])) return rows[at];
    }
    return undefined;
  }
}

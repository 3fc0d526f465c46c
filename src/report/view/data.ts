/** What the analysis hands to the page. Times are microseconds since the capture's first packet. */

export const enum Mark {
  Lost = 1 << 0,
  Gap = 1 << 1,
  Nak = 1 << 2,
  Rnr = 1 << 3,
  Resent = 1 << 4,
  Fault = 1 << 5,
  Late = 1 << 6,
  Congestion = 1 << 7,
  Rejected = 1 << 8,
  Unreadable = 1 << 9,
}

export type Tone = 'bad' | 'wait' | 'again' | 'fault';

/** In the order of their bits. A row with several marks takes the tone of the first. */
export const MARKS: readonly { readonly mark: Mark; readonly noun: string; readonly tone: Tone }[] = [
  { mark: Mark.Lost, noun: 'lost packet', tone: 'bad' },
  { mark: Mark.Gap, noun: 'PSN gap', tone: 'bad' },
  { mark: Mark.Nak, noun: 'NAK', tone: 'bad' },
  { mark: Mark.Rnr, noun: 'RNR wait', tone: 'wait' },
  { mark: Mark.Resent, noun: 'retransmission', tone: 'again' },
  { mark: Mark.Fault, noun: 'injected fault', tone: 'fault' },
  { mark: Mark.Late, noun: 'late packet', tone: 'again' },
  { mark: Mark.Congestion, noun: 'congestion signal', tone: 'wait' },
  { mark: Mark.Rejected, noun: 'rejection', tone: 'bad' },
  { mark: Mark.Unreadable, noun: 'unreadable packet', tone: 'wait' },
];

export const toneOf = (marks: number): Tone | undefined => MARKS.find(({ mark }) => marks & mark)?.tone;

/** One arrow: a packet, or neighbouring packets of one message. */
export interface RowData {
  /** Which end sent it. */
  readonly side: number;
  readonly time: number;
  /** The numbers of its first and last packets in the file. */
  readonly number: number;
  readonly lastNumber: number;
  readonly packets: number;
  /** The first PSN, or -1 if the packet's PSN means nothing. */
  readonly psn: number;
  readonly kind: 'request' | 'response' | 'cm';
  readonly label: string;
  readonly note: string;
  readonly detail: string;
  readonly marks: number;
  /** How many packets just before it are left out. */
  readonly skipped: number;
}

export const enum Health {
  Clean,
  Troubled,
  Broken,
}

export interface Finding {
  readonly health: Health;
  readonly text: string;
  /** The packet to look at. */
  readonly number?: number;
}

/** It begins at `index` times the timeline's width. */
export type Bin = [index: number, freshBytes: number, resentBytes: number, marks: number];

export interface TimelineData {
  readonly width: number;
  readonly bins: readonly Bin[];
}

export interface Totals {
  readonly packets: number;
  /** Bytes of payload, with each PSN counted once. */
  readonly bytes: number;
  readonly duration: number;
  /** Packets for each of `MARKS`. */
  readonly counts: readonly number[];
  readonly timeline: TimelineData;
}

export interface ConnectionData extends Totals {
  readonly service: string;
  readonly ends: readonly { readonly address: string; readonly queuePair: string }[];
  readonly pairing: string;
  readonly health: Health;
  readonly findings: readonly Finding[];
  readonly rows: readonly RowData[];
}

export interface ReportData extends Totals {
  readonly name: string;
  readonly started: string;
  readonly interfaces: readonly string[];
  readonly connectionCount: number;
  /** What the page leaves out, and why. */
  readonly notices: readonly string[];
  readonly connections: readonly ConnectionData[];
}

import { type ConnectionData, MARKS, Mark, type RowData } from './data.js';

const PSN_CIRCLE = 2 ** 24;

/** Notes speak of other packets too, as in "sent again, as the NAK asked", so these words are not sought there. */
const PACKET_NAME = /^(ack|nak|rnr|send|write|read)s?$/;

function namesOf({ label, marks }: RowData): string {
  const names = MARKS.map(({ mark, noun }) => (marks & mark ? `${noun}s` : ''));
  return [label, ...names, marks & Mark.Resent ? 'retransmitted resent' : ''].join(' ').toLowerCase();
}

const textOf = (row: RowData): string => `${namesOf(row)} ${row.note} ${row.detail}`.toLowerCase();

/** A row passes if it has one of the marks, and if it or its connection fits every word. */
export class Filter {
  private readonly words: string[];

  constructor(
    text: string,
    private readonly marks: number,
  ) {
    const joined = text.toLowerCase().replace(/\bpsn[\s:=]*(?=\d)/g, 'psn:');
    this.words = joined.split(/\s+/).filter(Boolean);
  }

  get isEmpty(): boolean {
    return this.words.length === 0 && this.marks === 0;
  }

  rowsOf({ service, ends, rows }: ConnectionData): readonly RowData[] {
    if (this.isEmpty) return rows;
    const title = `${service} ${ends.map((end) => `${end.address} ${end.queuePair}`).join(' ')}`.toLowerCase();
    const tests = this.words.filter((word) => !patternFor(word).test(title)).map(testFor);
    return rows.filter((row) => (this.marks === 0 || row.marks & this.marks) && tests.every((test) => test(row)));
  }
}

function testFor(word: string): (row: RowData) => boolean {
  const [, field, digits] = word.match(/^(psn:|#)?(\d+|0x[\da-f]+)$/) ?? [];
  const value = Number(digits);
  const hasPsn = (row: RowData): boolean =>
    row.psn >= 0 && value < PSN_CIRCLE && (value - row.psn + PSN_CIRCLE) % PSN_CIRCLE < row.packets;
  if (field === '#') return (row) => row.number <= value && value <= row.lastNumber;
  if (field) return hasPsn;
  const [, name] = word.match(PACKET_NAME) ?? [];
  const pattern = patternFor(name ?? word);
  if (name) return (row) => pattern.test(namesOf(row));
  // Hexadecimal numbers are queue pairs and keys.
  return (row) => (/^\d+$/.test(word) && hasPsn(row)) || pattern.test(textOf(row));
}

/** A word fits the start of one in the text, so that `ack` is not found in "packets". A number must fit whole. */
function patternFor(word: string): RegExp {
  const literal = word.replace(/^0x0+(?=[\da-f])/, '0x').replace(/\W/g, '\\$&');
  const before = /^\w/.test(word) ? '\\b' : '';
  const after = /^0x[\da-f]+$|\d$/.test(word) ? '(?![\\da-f])' : '';
  return new RegExp(before + literal + after);
}

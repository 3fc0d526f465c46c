import { type ConnectionData, MARKS, type RowData } from './data.js';

const PSN_CIRCLE = 2 ** 24;

function textOf({ label, note, detail, marks }: RowData): string {
  const names = MARKS.map(({ mark, noun }) => (marks & mark ? `${noun}s` : ''));
  return [label, note, detail, ...names].join(' ').toLowerCase();
}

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
  const [, field, digits] = word.match(/^(psn:|#)(\d+|0x[\da-f]+)$/) ?? [];
  const value = Number(digits);
  if (field === '#') return (row) => row.number <= value && value <= row.lastNumber;
  if (field) return (row) => row.psn >= 0 && (value - row.psn + PSN_CIRCLE) % PSN_CIRCLE < row.packets;
  const pattern = patternFor(word);
  return (row) => pattern.test(textOf(row));
}

/** A word fits the start of one in the text, so that `ack` is not found in "packets". A number must fit whole. */
function patternFor(word: string): RegExp {
  const literal = word.replace(/^0x0+(?=[\da-f])/, '0x').replace(/\W/g, '\\$&');
  const before = /^\w/.test(word) ? '\\b' : '';
  const after = /^0x[\da-f]+$|\d$/.test(word) ? '(?![\\da-f])' : '';
  return new RegExp(before + literal + after);
}

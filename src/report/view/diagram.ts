/** The sequence diagram: time runs down, between the two ends' lifelines. */
import { type ConnectionData, Mark, type RowData, toneOf } from './data.js';
import { plural, shortened, stampText, timeText } from './format.js';
import { type Markup, markup } from './markup.js';

export const HEADS_HEIGHT = 46;
const ROW_HEIGHT = 30;
const LINE_HEIGHT = 15;
const BREAK_HEIGHT = 24;
/** From this width on, times stand left of the lifelines and notes right of them. Below it, all lies between them. */
const WIDE = 820;
const WIDE_LIFELINES = [160, 530];
const NOTE_X = WIDE_LIFELINES[1] + 16;
const EDGE = 10;
const [LETTER_WIDTH, BOLD_LETTER_WIDTH] = [6.3, 7.6];
/** A silence is shown if it lasts this many microseconds, and 30 times the usual time between rows. */
const LEAST_PAUSE = 1000;

const lifelinesIn = (width: number): number[] => (width >= WIDE ? WIDE_LIFELINES : [EDGE, width - EDGE]);

function middleOf(width: number): number {
  const [left, right] = lifelinesIn(width);
  return (left + right) / 2;
}

/** At most `most` lines of `room` letters, broken after a space where there is one. */
function wrapped(text: string, room: number, most: number): string[] {
  if (text.length <= room || most === 1) return [shortened(text, room)];
  const cut = text.lastIndexOf(' ', room) + 1 || room;
  return [text.slice(0, cut), ...wrapped(text.slice(cut), room, most - 1)];
}

const centred = (lines: readonly string[], x: number, y: number, style: string): Markup =>
  markup`<text class="${style}" text-anchor="middle">${lines.map(
    (line, index) => markup`<tspan x="${x}" y="${y + index * LINE_HEIGHT}">${line}</tspan>`,
  )}</text>`;

export function drawHeads({ ends }: ConnectionData, width: number): Markup {
  const room = Math.max(1, Math.floor((width / 2 - 18) / BOLD_LETTER_WIDTH));
  const addresses = ends.map(({ address }) => wrapped(address, room, 4));
  const extra = (Math.max(...addresses.map((lines) => lines.length)) - 1) * LINE_HEIGHT;
  const heads = addresses.map((lines, side) => {
    const box = Math.max(Math.min(130, width / 2 - 2), BOLD_LETTER_WIDTH * lines[0].length + 16);
    const x = Math.max(box / 2 + 1, Math.min(width - box / 2 - 1, lifelinesIn(width)[side]));
    return markup`<rect class="head" x="${x - box / 2}" y="4" width="${box}" height="${40 + extra}" rx="6"/>
      ${centred(lines, x, 21, 'strong')}${centred([ends[side].queuePair], x, 36 + extra, 'dim')}`;
  });
  return markup`<svg width="${width}" height="${HEADS_HEIGHT + extra}" role="img" aria-label="The two ends">${heads}</svg>`;
}

function drawArrow({ side, marks, kind, packets }: RowData, width: number, y: number): Markup {
  const lifelines = lifelinesIn(width);
  const [from, way] = [lifelines[side], side === 0 ? 1 : -1];
  const to = lifelines[1 - side] - way * (marks & Mark.Lost ? 44 : 1);
  const tip =
    marks & Mark.Lost
      ? markup`<path class="cross" d="M${to - 5} ${y - 5}l10 10m0 -10l-10 10"/>`
      : markup`<path class="solid" d="M${to} ${y}l${-9 * way} -4v8z"/>`;
  const gap = marks & Mark.Gap && markup`<circle class="hole" cx="${from + 14 * way}" cy="${y}" r="5"/>`;
  const shaft = `shaft ${kind}${packets > 1 ? ' many' : ''}`;
  return markup`<path class="${shaft}" d="M${from} ${y}H${to - 7 * way}"/>${tip}${gap || ''}`;
}

interface Drawing {
  readonly picture: Markup;
  readonly height: number;
}

function drawWideRow(row: RowData, width: number): Drawing {
  const lines = row.note ? wrapped(row.note, Math.floor((width - NOTE_X) / LETTER_WIDTH), 2) : [];
  const note = lines.map(
    (line, index) => markup`<text x="${NOTE_X}" y="${lines.length > 1 ? 13 + 13 * index : 20}">${line}</text>`,
  );
  const picture = markup`${(row.marks & Mark.Fault) !== 0 && markup`<path class="fault solid" d="M11 8l-7 9h5l-2 7l7 -10h-5z"/>`}
    <text class="dim" x="88" y="20" text-anchor="end">${stampText(row.time)}</text>
    <text class="dim" x="${WIDE_LIFELINES[0] - 10}" y="20" text-anchor="end">#${row.number}</text>
    ${centred([row.label], middleOf(width), 16, 'label')}${drawArrow(row, width, 22)}${note}`;
  return { picture, height: ROW_HEIGHT };
}

function drawNarrowRow(row: RowData, width: number): Drawing {
  const [x, room] = [middleOf(width), Math.max(1, Math.floor((width - 2 * EDGE) / BOLD_LETTER_WIDTH))];
  const [label, note] = [wrapped(row.label, room, 3), row.note ? wrapped(row.note, room, 3) : []];
  const y = label.length * LINE_HEIGHT + 7;
  const picture = markup`${centred(label, x, 16, 'label')}${drawArrow(row, width, y)}
    ${centred([`#${row.number} at ${stampText(row.time)}`], x, y + LINE_HEIGHT, 'dim')}
    ${note.length > 0 && centred(note, x, y + 2 * LINE_HEIGHT, '')}`;
  return { picture, height: y + (1 + note.length) * LINE_HEIGHT + 8 };
}

function drawRow(row: RowData, y: number, width: number): Drawing {
  const tone = toneOf(row.marks);
  const classes = `row ${tone ? `${tone} marked` : row.kind}`;
  const { picture: content, height } = (width >= WIDE ? drawWideRow : drawNarrowRow)(row, width);
  const picture = markup`<g class="${classes}" transform="translate(0 ${y})" role="option" tabindex="-1"
      aria-label="Packet ${row.number}, to the ${row.side === 0 ? 'right' : 'left'}: ${row.label}. ${row.note}">
    <rect class="band" y="1" width="${width}" height="${height - 1}" rx="3"/>${content}</g>`;
  return { picture, height };
}

/** `isWhole` says that no filter has taken rows from between these. */
export function drawDiagram(rows: readonly RowData[], width: number, isWhole: boolean): Drawing {
  const waits = rows.map((row, index) => row.time - (rows[index - 1] ?? row).time);
  const pause = Math.max(LEAST_PAUSE, 30 * waits.toSorted((a, b) => a - b)[waits.length >> 2]);
  const parts: Markup[] = [];
  let y = 0;
  for (const [index, row] of rows.entries()) {
    if (isWhole && (row.skipped > 0 || waits[index] >= pause)) {
      const text = row.skipped > 0 ? `${plural(row.skipped, 'packet')} left out` : `${timeText(waits[index])} later`;
      parts.push(
        markup`<text class="dim" x="${middleOf(width)}" y="${y + 17}" text-anchor="middle">· · ·  ${text}  · · ·</text>`,
      );
      y += BREAK_HEIGHT;
    }
    const { picture, height } = drawRow(row, y, width);
    parts.push(picture);
    y += height;
  }
  const height = y + 6;
  const picture = markup`<svg width="${width}" height="${height}" role="presentation">
    <path class="lifeline" d="${lifelinesIn(width).map((x) => `M${x} 0V${height}`)}"/>${parts}</svg>`;
  return { picture, height };
}

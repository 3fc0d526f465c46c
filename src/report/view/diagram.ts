/** The sequence diagram: time runs down, between the two ends' lifelines. */
import { type ConnectionData, Mark, type RowData, toneOf } from './data.js';
import { plural, shortened, stampText, timeText } from './format.js';
import { type Markup, markup } from './markup.js';

export const HEADS_HEIGHT = 46;
const ROW_HEIGHT = 30;
const BREAK_HEIGHT = 24;
const LIFELINES = [160, 530];
const MIDDLE = (LIFELINES[0] + LIFELINES[1]) / 2;
const NOTE_X = LIFELINES[1] + 16;
const LETTER_WIDTH = 6.3;
/** A silence is shown if it lasts this many microseconds, and 30 times the usual time between rows. */
const LEAST_PAUSE = 1000;

export function drawHeads({ ends }: ConnectionData, width: number): Markup {
  const heads = ends.map(({ address, queuePair }, side) => {
    const [x, box] = [LIFELINES[side], Math.max(130, 7.6 * address.length + 16)];
    return markup`<rect class="head" x="${x - box / 2}" y="4" width="${box}" height="40" rx="6"/>
      <text class="strong" x="${x}" y="21" text-anchor="middle">${address}</text>
      <text class="dim" x="${x}" y="36" text-anchor="middle">${queuePair}</text>`;
  });
  return markup`<svg width="${width}" height="${HEADS_HEIGHT}" role="img" aria-label="The two ends">${heads}</svg>`;
}

function drawArrow({ side, marks, kind, packets }: RowData): Markup {
  const [from, way] = [LIFELINES[side], side === 0 ? 1 : -1];
  const to = LIFELINES[1 - side] - way * (marks & Mark.Lost ? 44 : 1);
  const tip =
    marks & Mark.Lost
      ? markup`<path class="cross" d="M${to - 5} 17l10 10m0 -10l-10 10"/>`
      : markup`<path class="solid" d="M${to} 22l${-9 * way} -4v8z"/>`;
  const gap = marks & Mark.Gap && markup`<circle class="hole" cx="${from + 14 * way}" cy="22" r="5"/>`;
  const shaft = `shaft ${kind}${packets > 1 ? ' many' : ''}`;
  return markup`<path class="${shaft}" d="M${from} 22H${to - 7 * way}"/>${tip}${gap || ''}`;
}

/** Up to two lines. */
function drawNote(note: string, width: number): Markup {
  const room = Math.floor((width - NOTE_X) / LETTER_WIDTH);
  if (note.length <= room) return markup`<text x="${NOTE_X}" y="20">${note}</text>`;
  const cut = note.lastIndexOf(' ', room) + 1 || room;
  return markup`<text x="${NOTE_X}" y="13">${note.slice(0, cut)}</text>
    <text x="${NOTE_X}" y="26">${shortened(note.slice(cut), room)}</text>`;
}

function drawRow(row: RowData, y: number, width: number): Markup {
  const tone = toneOf(row.marks);
  const classes = `row ${tone ? `${tone} marked` : row.kind}`;
  return markup`<g class="${classes}" transform="translate(0 ${y})" role="option" tabindex="-1"
      aria-label="Packet ${row.number}, to the ${row.side === 0 ? 'right' : 'left'}: ${row.label}. ${row.note}">
    <rect class="band" y="1" width="${width}" height="${ROW_HEIGHT - 1}" rx="3"/>
    ${(row.marks & Mark.Fault) !== 0 && markup`<path class="fault solid" d="M11 8l-7 9h5l-2 7l7 -10h-5z"/>`}
    <text class="dim" x="88" y="20" text-anchor="end">${stampText(row.time)}</text>
    <text class="dim" x="${LIFELINES[0] - 10}" y="20" text-anchor="end">#${row.number}</text>
    <text class="label" x="${MIDDLE}" y="16" text-anchor="middle">${row.label}</text>
    ${drawArrow(row)}${row.note && drawNote(row.note, width)}</g>`;
}

/** `isWhole` says that no filter has taken rows from between these. */
export function drawDiagram(
  rows: readonly RowData[],
  width: number,
  isWhole: boolean,
): { picture: Markup; height: number } {
  const waits = rows.map((row, index) => row.time - (rows[index - 1] ?? row).time);
  const pause = Math.max(LEAST_PAUSE, 30 * waits.toSorted((a, b) => a - b)[waits.length >> 2]);
  const parts: Markup[] = [];
  let y = 0;
  for (const [index, row] of rows.entries()) {
    if (isWhole && (row.skipped > 0 || waits[index] >= pause)) {
      const text = row.skipped > 0 ? `${plural(row.skipped, 'packet')} left out` : `${timeText(waits[index])} later`;
      parts.push(
        markup`<text class="dim" x="${MIDDLE}" y="${y + 17}" text-anchor="middle">· · ·  ${text}  · · ·</text>`,
      );
      y += BREAK_HEIGHT;
    }
    parts.push(drawRow(row, y, width));
    y += ROW_HEIGHT;
  }
  const height = y + 6;
  const picture = markup`<svg width="${width}" height="${height}" role="presentation">
    <path class="lifeline" d="${LIFELINES.map((x) => `M${x} 0V${height}`)}"/>${parts}</svg>`;
  return { picture, height };
}

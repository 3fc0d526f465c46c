/** The parts of the page that are text. */
import { type ConnectionData, Health, MARKS, Mark, type ReportData, type RowData, type Totals } from './data.js';
import { grouped, plural, sizeText, stampText, timeText } from './format.js';
import { type Markup, markup } from './markup.js';

const HEALTH = [
  { tone: 'good', sign: '✓', word: 'clean' },
  { tone: 'wait', sign: '!', word: 'troubled' },
  { tone: 'bad', sign: '✕', word: 'broken' },
];
const ALWAYS_SHOWN = Mark.Lost | Mark.Nak | Mark.Rnr | Mark.Resent | Mark.Fault;

const badge = (health: Health): Markup =>
  markup`<span class="badge ${HEALTH[health].tone}" role="img" aria-label="${HEALTH[health].word}">${HEALTH[health].sign}</span>`;

export const totalsText = ({ packets, bytes, duration }: Totals): string =>
  `${plural(packets, 'packet')} · ${sizeText(bytes)} of payload · ${timeText(duration)}`;

export const titleOf = ({ service, ends: [left, right] }: ConnectionData): string =>
  `${service} · ${left.address} ${left.queuePair} ⇄ ${right.address} ${right.queuePair}`;

export function overview(report: ReportData): Markup {
  const facts = [plural(report.connectionCount, 'connection'), totalsText(report), report.started];
  const tiles = MARKS.map(({ mark, noun, tone }, bit) => {
    const count = report.counts[bit];
    if (count === 0 && !(mark & ALWAYS_SHOWN)) return false;
    return markup`<button class="tile ${tone}" data-mark="${mark}" aria-pressed="false" ${count === 0 && 'disabled'}>
      <b>${grouped(count)}</b> ${noun}${count !== 1 && 's'}</button>`;
  });
  return markup`<h1>${report.name}</h1>
    <p class="dim">${[...facts, ...report.interfaces].filter(Boolean).join(' · ')}</p>
    <div id="tiles" role="group" aria-label="Show only">${tiles}</div>
    <ul id="notices" class="dim">${report.notices.map((notice) => markup`<li>${notice}</li>`)}</ul>`;
}

export function listEntry(connection: ConnectionData, index: number): Markup {
  const { service, ends, health, counts, packets } = connection;
  const marks = MARKS.map(
    ({ noun, tone }, bit) => counts[bit] > 0 && markup` <span class="${tone}">${plural(counts[bit], noun)}</span>`,
  );
  return markup`<button data-index="${index}" tabindex="-1">${badge(health)}<div>
    ${ends.map((end) => markup`<div><b>${end.address}</b> ${end.queuePair}</div>`)}
    <small><span class="dim">${service} · ${plural(packets, 'packet')}</span>${marks}</small></div></button>`;
}

export function summary(connection: ConnectionData): Markup {
  const findings = connection.findings.map(({ health, text, number }) => {
    const link = number !== undefined && markup` <button class="link" data-number="${number}">Show #${number}</button>`;
    return markup`<li class="${health === Health.Broken && 'verdict'}">${badge(health)}<div>${text}${link}</div></li>`;
  });
  return markup`<h2>${titleOf(connection)}</h2>
    <p class="dim">${totalsText(connection)} · ${connection.pairing}</p><ul id="findings">${findings}</ul>`;
}

export function rowDetails({ number, lastNumber, time, label, note, detail }: RowData): Markup {
  const numbers = number === lastNumber ? `Packet ${number}` : `Packets ${number} to ${lastNumber}`;
  return markup`<b>${numbers} at ${stampText(time)} s: ${label}</b> ${note}<div class="dim">${detail}</div>`;
}

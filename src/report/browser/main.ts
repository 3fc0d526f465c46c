/** The page's script: which connection is shown, the filter, and the keys. */
import { drawChart } from '../view/chart.js';
import type { ReportData } from '../view/data.js';
import { Filter } from '../view/filter.js';
import { grouped, plural } from '../view/format.js';
import { listEntry, summary } from '../view/panels.js';
import { element, fill, onClick } from './elements.js';
import { measureToolbar, revealFindings } from './scrolling.js';
import { SequenceView } from './sequence-view.js';

const report: ReportData = JSON.parse(element('data').textContent ?? '');
const { connections } = report;
const input = element('filter') as HTMLInputElement;
const tiles = [...element('tiles').querySelectorAll('button')];
const sequence = new SequenceView();

let filter = new Filter('', 0);
/** Indices of the connections that pass the filter, and of the one that is shown. */
let listed: number[] = [];
let current = 0;

function drawCharts(): void {
  // With one connection the two charts would be the same.
  element('overall').hidden = report.connectionCount < 2;
  if (report.connectionCount > 1) fill('global', drawChart(report.timeline, element('global').clientWidth));
  if (listed.length > 0) fill('local', drawChart(connections[current].timeline, element('local').clientWidth));
}

function showConnection(index: number): void {
  current = index;
  for (const entry of element('list').querySelectorAll('button')) {
    const isCurrent = Number(entry.dataset.index) === index;
    entry.ariaCurrent = String(isCurrent);
    entry.tabIndex = isCurrent ? 0 : -1;
  }
  const connection = connections[index];
  const rows = filter.rowsOf(connection);
  const among = `${grouped(listed.length)} of ${plural(connections.length, 'connection')}`;
  element('status').textContent = filter.isEmpty ? '' : `${plural(rows.length, 'row')} here · ${among}`;
  measureToolbar();
  fill('summary', summary(connection));
  drawCharts();
  sequence.show(connection, rows);
}

function chooseConnection(index: number): void {
  sequence.chosenRow = undefined;
  showConnection(index);
  element('list').querySelectorAll('button')[listed.indexOf(index)].focus();
  revealFindings();
}

function applyFilter(): void {
  const marks = tiles.reduce((sum, tile) => sum | (tile.ariaPressed === 'true' ? Number(tile.dataset.mark) : 0), 0);
  filter = new Filter(input.value, marks);
  listed = [...connections.keys()].filter((index) => filter.rowsOf(connections[index]).length > 0);
  fill('list', ...listed.map((index) => listEntry(connections[index], index)));
  element('main').style.display = listed.length > 0 ? '' : 'none';
  // The chosen row outlasts filters that hide it, as those do that arise while one is deleted letter by letter.
  const chosenIn = connections.findIndex(({ rows }) => sequence.chosenRow && rows.includes(sequence.chosenRow));
  if (listed.length > 0) showConnection([chosenIn, current].find((index) => listed.includes(index)) ?? listed[0]);
  else element('status').textContent = filter.isEmpty ? 'There is nothing to draw.' : 'Nothing fits the filter.';
}

function returnToChoice(): void {
  if (filter.isEmpty && sequence.hasChoice) sequence.step(0);
}

function clearFilter(): void {
  const wasInList = element('list').contains(document.activeElement);
  input.value = '';
  for (const tile of tiles) tile.ariaPressed = 'false';
  if (!filter.isEmpty) applyFilter();
  if (wasInList) element('list').querySelectorAll('button')[current].focus();
  returnToChoice();
}

function stepConnection(by: number): void {
  const next = listed[Math.max(0, Math.min(listed.length - 1, listed.indexOf(current) + by))];
  if (next !== undefined && next !== current) chooseConnection(next);
}

const KEYS: Record<string, (() => void) | undefined> = {
  '/': () => input.focus(),
  Escape: clearFilter,
  n: () => sequence.stepToTrouble(1),
  p: () => sequence.stepToTrouble(-1),
  ']': () => stepConnection(1),
  '[': () => stepConnection(-1),
};

const STEPS: Record<string, number | undefined> = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity };

function actionFor(key: string, target: Element): (() => void) | undefined {
  if (target === input) return key === 'Enter' ? () => sequence.step(0) : key === 'Escape' ? clearFilter : undefined;
  const by = STEPS[key];
  if (by && target.closest('#diagram')) return () => sequence.step(by);
  if (by && target.closest('#list')) return () => stepConnection(by);
  return KEYS[key];
}

addEventListener('keydown', (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionFor(event.key, event.target as Element);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener('resize', () => {
  measureToolbar();
  drawCharts();
  sequence.resize();
});
input.addEventListener('input', (event) => {
  applyFilter();
  // The field's own button clears it with no `inputType`. One who deletes the text may be about to type another.
  if (!(event as InputEvent).inputType) returnToChoice();
});
onClick('tiles', 'button', (tile) => {
  tile.ariaPressed = String(tile.ariaPressed !== 'true');
  applyFilter();
  returnToChoice();
});
onClick('tools', '[data-key]', ({ dataset }) => KEYS[String(dataset.key)]?.());
onClick('list', 'button', ({ dataset }) => chooseConnection(Number(dataset.index)));
onClick('local', '.bin', ({ dataset }) => sequence.seek((row) => row.time >= Number(dataset.time)));
onClick('summary', '.link', ({ dataset }) => {
  sequence.chosenRow = undefined;
  clearFilter();
  sequence.seek((row) => row.lastNumber >= Number(dataset.number));
});
applyFilter();

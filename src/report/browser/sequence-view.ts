import type { ConnectionData, RowData } from '../view/data.js';
import { drawDiagram, drawHeads } from '../view/diagram.js';
import { plural } from '../view/format.js';
import { markup } from '../view/markup.js';
import { rowDetails } from '../view/panels.js';
import { element, fill, onClick } from './elements.js';
import { revealRow } from './scrolling.js';

const ROWS_AT_ONCE = 400;

/** Draws a stretch of a connection's rows, and moves the stretch along with the chosen row. */
export class SequenceView {
  private connection: ConnectionData | undefined = undefined;
  private rows: readonly RowData[] = [];
  private start = 0;
  /** The index in `rows` of `chosenRow`, or -1 while there is none or the filter hides it. */
  private chosen = -1;
  chosenRow: RowData | undefined = undefined;

  constructor() {
    onClick('diagram', '.row', (row) => this.choose(this.start + this.drawnRows.indexOf(row)));
    element('diagram').addEventListener('keyup', ({ key }) => key === 'Tab' && this.step(0));
    onClick('earlier', 'button', () => this.choose(this.start - 1));
    onClick('later', 'button', () => this.choose(this.start + ROWS_AT_ONCE));
  }

  show(connection: ConnectionData, rows: readonly RowData[]): void {
    this.connection = connection;
    this.rows = rows;
    this.chosen = this.chosenRow ? rows.indexOf(this.chosenRow) : -1;
    this.start = Math.max(0, this.chosen - ROWS_AT_ONCE / 2);
    this.draw();
    const hint = markup`<span class="dim">Choose an arrow to see its headers.</span>`;
    fill('details', this.hasChoice ? rowDetails(rows[this.chosen]) : hint);
    if (this.hasChoice) revealRow(this.highlight());
  }

  get hasChoice(): boolean {
    return this.chosen >= 0;
  }

  /** Draws anew, and leaves the focus on the row that has it. */
  resize(): void {
    const hadFocus = element('diagram').contains(document.activeElement);
    this.draw();
    if (hadFocus) this.step(0);
  }

  private draw(): void {
    const { connection, rows, start } = this;
    if (!connection) return;
    const width = element('sequence').clientWidth;
    const stretch = rows.slice(start, start + ROWS_AT_ONCE);
    fill('heads', drawHeads(connection, width));
    fill('diagram', drawDiagram(stretch, width, rows.length === connection.rows.length).picture);
    for (const [id, count] of Object.entries({ earlier: start, later: rows.length - start - stretch.length })) {
      element(id).hidden = count === 0;
      element(id).textContent = plural(count, `${id} row`);
    }
    this.highlight();
  }

  /** With nothing chosen, it chooses the first row. */
  step(by: number): void {
    this.choose(this.chosen + by);
  }

  /** Goes round at either end. */
  stepToTrouble(way: 1 | -1): void {
    const marked = this.rows.flatMap((row, index) => (row.marks ? index : []));
    const before = (): number | undefined => marked.findLast((index) => index < this.chosen) ?? marked.at(-1);
    const next = way === 1 ? (marked.find((index) => index > this.chosen) ?? marked.at(0)) : before();
    if (next !== undefined) this.choose(next);
  }

  /** Chooses the first row that fits, or else the last of all. */
  seek(fits: (row: RowData) => boolean): void {
    const index = this.rows.findIndex(fits);
    this.choose(index < 0 ? this.rows.length : index);
  }

  private choose(index: number): void {
    if (this.rows.length === 0) return;
    this.chosen = Math.max(0, Math.min(this.rows.length - 1, index));
    this.chosenRow = this.rows[this.chosen];
    const isDrawn = this.chosen >= this.start && this.chosen < this.start + ROWS_AT_ONCE;
    if (!isDrawn) {
      this.start = Math.max(0, this.chosen - ROWS_AT_ONCE / 2);
      this.draw();
    }
    fill('details', rowDetails(this.chosenRow));
    const row = this.highlight();
    row.focus({ preventScroll: true });
    revealRow(row);
  }

  /** Returns the one row that Tab stops at. */
  private highlight(): HTMLElement {
    const rows = this.drawnRows;
    const stop = Math.max(0, this.chosen - this.start);
    for (const [index, row] of rows.entries()) {
      row.tabIndex = index === stop ? 0 : -1;
      row.ariaSelected = String(this.start + index === this.chosen);
    }
    return rows[stop];
  }

  private get drawnRows(): HTMLElement[] {
    return [...element('diagram').querySelectorAll<HTMLElement>('.row')];
  }
}

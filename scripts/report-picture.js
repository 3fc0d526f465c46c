// Draws docs/report.svg with the report's own code, from a simulated transfer under faults. Build first.
import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openPair, Simulator } from 'verbwire/testing';
import { analyse } from '../dist/report/analysis.js';
import { CHART_HEIGHT, drawChart } from '../dist/report/view/chart.js';
import { drawDiagram, drawHeads, HEADS_HEIGHT } from '../dist/report/view/diagram.js';
import { Markup, markup } from '../dist/report/view/markup.js';
import { titleOf, totalsText } from '../dist/report/view/panels.js';
import { PICTURE_STYLE } from '../dist/report/view/style.js';

const [WIDTH, MARGIN, TITLE_HEIGHT] = [860, 14, 62];

/** A write that loses a packet, a send that comes too early, and a write to memory that may only be read. */
async function transfer(capture) {
  const simulator = new Simulator({ seed: 5 });
  const devices = [simulator.open({ faults: ['drop,opcode=write,nth=3'], capture }), simulator.open()];
  const { a, b } = await openPair('rc', { devices, wait: 'event' });
  const { remote } = b.alloc(24_576);
  await a.qp.write(a.alloc(24_576), remote);
  await Promise.all([a.qp.send(a.alloc(8192)), simulator.sleep(0.1).then(() => b.qp.receive(b.alloc(8192)))]);
  await a.qp.read(a.alloc(16_384), remote);
  const readOnly = b.pd.alloc(4096, { access: ['remote_read'] });
  await assert.rejects(a.qp.write(a.alloc(4096), readOnly.remote), { code: 'rem_access_err' });
  simulator.close();
}

const folder = mkdtempSync(join(tmpdir(), 'verbwire-picture-'));
await transfer(join(folder, 'capture'));
const { report } = await analyse('', [readFileSync(join(folder, 'capture'))]);
rmSync(folder, { recursive: true });

const [connection] = report.connections;
const diagram = drawDiagram(connection.rows, WIDTH, true);
const headsAt = TITLE_HEIGHT + CHART_HEIGHT + 8;
const [width, height] = [WIDTH + 2 * MARGIN, headsAt + HEADS_HEIGHT + diagram.height + MARGIN];
const at = (y, part) => markup`<g transform="translate(${MARGIN} ${y})">${part}</g>`;
const picture = markup`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}">
<title>A connection in verbwire report: a lost packet, its NAK, an RNR wait and a refused write</title>
<style>${new Markup(PICTURE_STYLE)}</style>
<rect x="0.5" y="0.5" width="${width - 1}" height="${height - 1}" rx="8" style="fill: var(--card); stroke: var(--rule)"/>
${at(28, markup`<text class="strong" style="font-size: 16px">${titleOf(connection)}</text>`)}
${at(47, markup`<text class="dim">${totalsText(connection)} · ${connection.pairing}</text>`)}
${at(TITLE_HEIGHT, drawChart(connection.timeline, WIDTH))}
${at(headsAt, drawHeads(connection, WIDTH))}
${at(headsAt + HEADS_HEIGHT, diagram.picture)}
</svg>`;
writeFileSync(new URL('../docs/report.svg', import.meta.url), `${picture.text.replace(/\n\s+/g, '\n')}\n`);

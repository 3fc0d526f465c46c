/** Puts the data, the style and the script into one page that asks for nothing else. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { ReportData } from './view/data.js';
import { Markup, markup } from './view/markup.js';
import { overview } from './view/panels.js';
import { PAGE_STYLE } from './view/style.js';

/** Joined into one module, so each follows those that it imports, and no two may declare the same name. */
const MODULES = [
  ...['data', 'format', 'markup', 'chart', 'diagram', 'filter', 'panels'].map((name) => `view/${name}`),
  ...['elements', 'scrolling', 'sequence-view', 'main'].map((name) => `browser/${name}`),
];

const sourceOf = (name: string): string =>
  readFileSync(new URL(`${name}.js`, import.meta.url), 'utf8').replace(/^import .*\n/gm, '');

const allowing = (source: string): string => `'sha256-${createHash('sha256').update(source).digest('base64')}'`;

export function renderPage(report: ReportData): string {
  const script = MODULES.map(sourceOf).join('');
  const policy = `default-src 'none'; script-src ${allowing(script)}; style-src ${allowing(PAGE_STYLE)}`;
  const data = JSON.stringify(report).replaceAll('<', '\\u003c');
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${report.name} · verbwire report</title>
<style>${new Markup(PAGE_STYLE)}</style>
</head>
<body>
<header>${overview(report)}<div id="overall" class="card" hidden><div id="global"></div></div></header>
<noscript><p>The diagrams need JavaScript.</p></noscript>
<div id="tools">
  <input id="filter" type="search" aria-label="Filter" aria-keyshortcuts="/" autocomplete="off"
    placeholder="Filter (/): an address, a queue pair, write, nak, psn 1200, #57">
  <span id="status" class="dim" role="status"></span>
  <button data-key="p" aria-keyshortcuts="p">Previous trouble (p)</button>
  <button data-key="n" aria-keyshortcuts="n">Next trouble (n)</button>
</div>
<main id="main">
  <nav id="list" class="card" aria-label="Connections, the worst first"></nav>
  <section class="card">
    <div id="summary"></div>
    <div id="local"></div>
    <div id="sequence">
      <div id="heads"></div>
      <button id="earlier" hidden></button>
      <div id="diagram" role="listbox" aria-label="Sequence diagram"></div>
      <button id="later" hidden></button>
    </div>
    <div id="details" aria-live="polite"></div>
  </section>
</main>
<script id="data" type="application/json">${new Markup(data)}</script>
<script type="module">${new Markup(script)}</script>
</body>
</html>
`.text;
}

/** Enough for the chart and the diagram, also outside the page. */
export const PICTURE_STYLE = `
:root {
  color-scheme: light dark;
  --page: #f4f5f7; --card: #ffffff; --text: #1c2330; --dim: #5d6878; --rule: #d5dae2; --fresh: #6b7585;
  --good: #17753a; --bad: #c5221f; --wait: #9a5b00; --again: #0b62d6; --fault: #8a35d1; --cm: #08747c;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1218; --card: #171c25; --text: #e2e7ef; --dim: #97a2b3; --rule: #333c4b; --fresh: #838c9b;
    --good: #56cf80; --bad: #ff7d75; --wait: #edb546; --again: #6cb2ff; --fault: #cd9bff; --cm: #4fcfd6;
  }
}
:root { color: var(--text); font: 14px/1.45 system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; }
.good { color: var(--good); } .bad { color: var(--bad); } .wait { color: var(--wait); }
.again { color: var(--again); } .fault { color: var(--fault); } .cm { color: var(--cm); }
.fresh { color: var(--fresh); } .dim, .response { color: var(--dim); }
text, tspan { fill: currentColor; font-size: 12px; font-variant-numeric: tabular-nums; }
.strong, .marked .label { font-weight: 600; }
.solid { fill: currentColor; }
.rule, .lifeline { stroke: var(--rule); fill: none; }
.lifeline { stroke-width: 2; }
.head { fill: var(--page); stroke: var(--rule); }
.shaft, .cross, .hole { stroke: currentColor; stroke-width: 1.2; fill: none; }
.shaft.response { color: inherit; stroke-dasharray: 5 3; }
.shaft.cm { color: inherit; }
.shaft.many, .cross { stroke-width: 2.6; }
.hole { fill: var(--card); stroke-width: 2; }
.band { fill: currentColor; fill-opacity: 0; }
.marked .band { fill-opacity: 0.09; }
`;

export const PAGE_STYLE = `${PICTURE_STYLE}
* { box-sizing: border-box; }
html { scrollbar-gutter: stable; overflow-anchor: none; }
body { margin: 0 auto; padding: 18px 20px; max-width: 1680px; background: var(--page); overflow-wrap: anywhere; }
h1 { font-size: 21px; margin: 0; } h2 { font-size: 16px; margin: 0; }
p { margin: 2px 0 10px; } ul { margin: 0; padding: 0; } svg { display: block; }
button, input { font: inherit; background: var(--card); border: 1px solid var(--rule); border-radius: 6px; }
:where(button, input) { color: inherit; padding: 5px 11px; }
button:enabled, .row, #local .bin { cursor: pointer; }
button:disabled { color: var(--dim); }
:focus-visible { outline: 2px solid var(--again); outline-offset: -1px; }
.card { background: var(--card); border: 1px solid var(--rule); border-radius: 8px; padding: 12px 14px; min-width: 0; }
#tiles, #tools { display: flex; flex-wrap: wrap; gap: 8px; align-items: center; }
.tile b { font-size: 18px; margin-right: 2px; }
.tile[aria-pressed='true'] { border-color: currentColor; box-shadow: inset 0 0 0 1px; background: none; }
#notices { margin: 10px 0 10px 18px; }
#tools { position: sticky; top: 0; z-index: 2; min-height: 50px; padding: 4px 0; background: var(--page); }
#filter::placeholder { color: var(--dim); }
#filter { flex: 1; min-width: 220px; }
main { display: grid; grid-template-columns: 290px minmax(0, 1fr); gap: 12px; align-items: start; }
nav.card { position: sticky; top: var(--tools); max-height: calc(100vh - var(--tools) - 12px); overflow-y: auto; padding: 4px; }
nav button { display: flex; gap: 9px; width: 100%; text-align: left; border-color: transparent; padding: 7px 8px;
  content-visibility: auto; contain-intrinsic-size: auto 76px; }
nav button[aria-current='true'] { background: var(--page); border-color: var(--rule); }
nav small span { display: inline-block; margin-right: 6px; }
.badge { flex: none; width: 19px; height: 19px; margin-top: 1px; border: 1.5px solid; border-radius: 50%;
  font-size: 11px; line-height: 16px; font-weight: 700; text-align: center; }
#findings li { display: flex; gap: 9px; margin-bottom: 5px; }
.verdict { font-weight: 600; }
.link { border: 0; padding: 0; color: var(--again); text-decoration: underline; }
#local { margin: 10px 0; }
#heads { position: sticky; top: var(--tools); background: var(--card); }
.row { outline-offset: -2px; }
.row:hover .band, .bin:hover .band { fill-opacity: 0.14; }
.row[aria-selected='true'] .band { stroke: currentColor; stroke-width: 1.5; fill-opacity: 0.14; }
#earlier, #later { width: 100%; margin: 6px 0; }
#details { position: sticky; bottom: 0; min-height: 54px; max-height: 30vh; overflow-y: auto; padding: 7px 0; background: var(--card);
  border-top: 1px solid var(--rule); }
@media (max-width: 1180px) {
  main { grid-template-columns: minmax(0, 1fr); }
  nav.card { position: static; max-height: 190px; }
}
@media (max-width: 640px) {
  body { padding: 10px 6px; }
  section.card, #overall { padding: 10px 6px; }
  #filter { flex-basis: 100%; }
  #status { order: 1; }
}
@media (max-height: 420px) {
  #tools, #heads { position: static; }
}
`;

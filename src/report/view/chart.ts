/** Throughput over time, with a lane below it that shows when there was trouble. */
import { type TimelineData, toneOf } from './data.js';
import { rateText, stampText, timeText } from './format.js';
import { type Markup, markup } from './markup.js';

export const CHART_HEIGHT = 116;
const [PLOT_LEFT, PLOT_TOP, PLOT_BOTTOM] = [78, 24, 84];
const LEAST_BINS = 16;
/** In a narrower chart the heading is shorter, and only the ends of the time axis are named. */
const ROOMY_WIDTH = 640;

export function drawChart({ width: binTime, bins }: TimelineData, width: number): Markup {
  const first = bins[0]?.[0] ?? 0;
  const count = Math.max(LEAST_BINS, (bins.at(-1)?.[0] ?? 0) - first + 1);
  const right = width - 8;
  const step = (right - PLOT_LEFT) / count;
  const peak = Math.max(0, ...bins.map(([, fresh, resent]) => fresh + resent));
  const heightOf = (bytes: number): number => bytes && Math.max(1, (bytes / peak) * (PLOT_BOTTOM - PLOT_TOP));
  const rateOf = (bytes: number): string => rateText((8e6 * bytes) / binTime);

  const bars = bins.map(([index, fresh, resent, marks]) => {
    const [x, bar, tone] = [PLOT_LEFT + (index - first) * step, step * 0.86, toneOf(marks)];
    const top = PLOT_BOTTOM - heightOf(fresh);
    return markup`<g class="bin" data-time="${index * binTime}">
      <title>${stampText(index * binTime)} s: ${rateOf(fresh)} new, ${rateOf(resent)} retransmitted</title>
      <rect class="band" x="${x}" y="${PLOT_TOP}" width="${step}" height="${PLOT_BOTTOM - PLOT_TOP + 12}"/>
      <rect class="fresh solid" x="${x}" y="${top}" width="${bar}" height="${heightOf(fresh)}"/>
      ${resent > 0 && markup`<rect class="again solid" x="${x}" y="${top - heightOf(resent)}" width="${bar}" height="${heightOf(resent)}"/>`}
      ${tone && markup`<rect class="${tone} solid" x="${x}" y="${PLOT_BOTTOM + 5}" width="${bar}" height="6"/>`}</g>`;
  });
  const isRoomy = width >= ROOMY_WIDTH;
  const anchors = isRoomy ? ['start', 'middle', 'middle', 'middle', 'end'] : ['start', 'end'];
  const ticks = anchors.map((anchor, index) => {
    const place = (count * index) / (anchors.length - 1);
    const [x, time] = [PLOT_LEFT + place * step, (first + place) * binTime];
    return markup`<text class="dim" x="${x}" y="${CHART_HEIGHT - 5}" text-anchor="${anchor}">${stampText(time)} s</text>`;
  });
  const axis = (y: number, text: string): Markup =>
    markup`<text class="dim" x="${PLOT_LEFT - 8}" y="${y}" text-anchor="end">${text}</text>`;

  return markup`<svg class="chart" width="${width}" height="${CHART_HEIGHT}" viewBox="0 0 ${width} ${CHART_HEIGHT}"
      role="img" aria-label="Throughput over time, at most ${rateOf(peak)}">
    <text class="dim" x="${isRoomy ? PLOT_LEFT : 0}" y="11">${isRoomy ? 'Throughput in steps' : 'Steps'} of ${timeText(binTime)}</text>
    <text x="${right}" y="11" text-anchor="end"><tspan class="fresh">■ new</tspan>
      <tspan class="again" dx="8">■ retransmitted</tspan></text>
    <path class="rule" d="M${PLOT_LEFT} ${PLOT_TOP}H${right}M${PLOT_LEFT} ${PLOT_BOTTOM}H${right}"/>
    ${axis(PLOT_TOP + 4, rateOf(peak))}${axis(PLOT_BOTTOM - 1, '0')}${axis(PLOT_BOTTOM + 12, 'trouble')}${bars}${ticks}</svg>`;
}

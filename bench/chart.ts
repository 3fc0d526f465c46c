import { isMet, type Result } from './results.js';

const [LEFT, RIGHT, TOP, ROW] = [140, 700, 46, 26];
const TICKS = [1 / 32, 1 / 8, 1 / 2, 1, 2, 8, 32];

/** How many times better than the peer, which for a time or a size is the ratio's inverse. */
const advantage = (ratio: number, { unit }: Result): number => (unit.endsWith('/s') ? ratio : 1 / ratio);

function xOf(factor: number): number {
  const [least, most] = [TICKS[0], TICKS[TICKS.length - 1]].map(Math.log);
  const share = Math.min(1, Math.max(0, (Math.log(factor) - least) / (most - least)));
  return Math.round(LEFT + share * (RIGHT - LEFT));
}

function drawRow(result: Result, index: number): string {
  const y = TOP + index * ROW;
  const goal = result.atMost ?? result.atLeast;
  const [even, ours] = [xOf(1), xOf(advantage(result.ours / result.peer, result))];
  const bar = `x="${Math.min(even, ours)}" y="${y + 5}" width="${Math.max(1, Math.abs(ours - even))}" height="${ROW - 10}"`;
  const mark =
    goal === undefined
      ? ''
      : `<path d="M${xOf(advantage(goal, result))} ${y + 1}v${ROW - 2}" stroke="#111" stroke-width="2"/>`;
  const colour = isMet(result) === false ? '#d9822b' : '#2b7bba';
  return `<text x="${LEFT - 12}" y="${y + 17}" text-anchor="end">${result.id}</text><rect ${bar} fill="${colour}"/>${mark}`;
}

export function chart(results: readonly Result[]): string {
  const bottom = TOP + results.length * ROW;
  const drawTick = (factor: number): string =>
    `<path d="M${xOf(factor)} ${TOP}V${bottom}" stroke="${factor === 1 ? '#888' : '#e3e3e3'}"/>` +
    `<text x="${xOf(factor)}" y="${bottom + 18}" text-anchor="middle">${factor < 1 ? `1/${1 / factor}` : factor}×</text>`;
  const title = 'Speed against the peer; right is faster. The black mark is the goal, and an orange bar misses it.';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${RIGHT + 30} ${bottom + 32}" font-family="sans-serif" font-size="13" fill="#222">`,
    `<title>${title}</title><rect width="100%" height="100%" fill="#fff"/><text x="20" y="26">${title}</text>`,
    ...TICKS.map(drawTick),
    ...results.map(drawRow),
    '</svg>\n',
  ].join('\n');
}

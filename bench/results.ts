import { median } from '../dist/cli/bench/tasks.js';
import { table } from '../dist/cli/output.js';
import type { Sample } from './entrants.js';

export interface Result {
  readonly id: string;
  readonly ours: number;
  /** What ours is measured against: another program, the same program under less load, or a limit. */
  readonly peer: number;
  readonly unit: string;
  /** For ours divided by the peer's. */
  readonly atMost?: number;
  readonly atLeast?: number;
  readonly detail?: Record<'ours' | 'peer', Omit<Sample, 'figure'>>;
}

export type Measurement = () => Promise<Omit<Result, 'id'>>;

export const ROUNDS = 5;

/** Medians, of measurements that take turns. */
export async function inTurn(
  ours: () => Promise<number>,
  peer: () => Promise<number>,
): Promise<Pick<Result, 'ours' | 'peer'>> {
  const rounds: number[][] = [];
  for (let round = 0; round < ROUNDS; round++) rounds.push([await ours(), await peer()]);
  return { ours: median(rounds.map(([figure]) => figure)), peer: median(rounds.map(([, figure]) => figure)) };
}

const digits = (value: number | undefined): string => (value === undefined ? '' : String(Number(value.toPrecision(3))));

/** Nothing if it has no goal. */
export function isMet({ ours, peer, atMost, atLeast }: Result): boolean | undefined {
  if (atMost !== undefined) return ours / peer <= atMost;
  return atLeast === undefined ? undefined : ours / peer >= atLeast;
}

function verdictOn(result: Result): string[] {
  const { atMost, atLeast } = result;
  if (isMet(result) === undefined) return ['', ''];
  return [atMost === undefined ? `≥ ${atLeast}` : `≤ ${atMost}`, isMet(result) ? 'met' : 'missed'];
}

export function render(results: readonly Result[]): string {
  const rows = results.map((result) => {
    const { id, unit, ours, peer, detail } = result;
    const both = (name: keyof Omit<Sample, 'figure'>): string =>
      detail?.ours[name] === undefined ? '' : `${digits(detail.ours[name])} / ${digits(detail.peer[name])}`;
    return [
      id,
      unit,
      ...[ours, peer, ours / peer].map(digits),
      ...verdictOn(result),
      both('p99'),
      both('cpuSeconds'),
      both('peakMegabytes'),
    ];
  });
  return table([['', '', 'ours', 'peer', 'ratio', 'goal', '', 'p99', 'CPU s', 'peak MB'], ...rows], 2);
}

import { setTimeout as sleep } from 'node:timers/promises';
import { median } from '../dist/cli/bench/tasks.js';
import { perftest } from './entrants.js';
import { HeldNic, inProject, timed, unusedAddress, VERBWIRE } from './programs.js';
import { inTurn, type Measurement } from './results.js';
import { afterSilence, type Silence } from './silence.js';

type Figure = 'rate' | 'latency' | 'kibibytesEach';

async function crowd(figure: Figure, settings: object): Promise<number> {
  const { output } = await timed([
    process.execPath,
    '--expose-gc',
    inProject('bench/crowd.js'),
    JSON.stringify(settings),
  ]);
  return JSON.parse(output)[figure];
}

async function coldStart(): Promise<number> {
  const start = performance.now();
  await timed([...VERBWIRE, 'run', '--address', unusedAddress(), '--', 'true']);
  const seconds = (performance.now() - start) / 1000;
  await sleep(500);
  return seconds;
}

const IDLE_SECONDS = 10;

/** After it has served a transfer. */
async function idleDaemon(): Promise<{ megabytes: number; percent: number }> {
  using nic = await HeldNic.start();
  await perftest('bandwidth', 5000)(nic);
  const before = nic.usage.cpuSeconds;
  await sleep(1000 * IDLE_SECONDS);
  return { megabytes: nic.usage.megabytes, percent: (100 * (nic.usage.cpuSeconds - before)) / IDLE_SECONDS };
}

let silence: Promise<Silence> | undefined;
const silenceOnce = (): Promise<Silence> => (silence ??= afterSilence());

async function byHand(figure: 'waits' | 'completions', quantile: number): ReturnType<Measurement> {
  const times = (await silenceOnce())[figure];
  const goal = figure === 'waits' ? { atMost: 1 } : {};
  return { ours: times[Math.ceil(quantile * times.length) - 1], peer: 2, unit: 'ms', ...goal };
}

export const GROWTH: Record<string, Measurement> = {
  'idle-qps-rate': async () => ({
    ...(await inTurn(
      () => crowd('rate', { idle: 10_000 }),
      () => crowd('rate', {}),
    )),
    unit: 'M/s',
    atLeast: 0.9,
  }),
  'idle-qps-memory': async () => ({
    ours: await crowd('kibibytesEach', { idle: 10_000 }),
    peer: 16,
    unit: 'KiB',
    atMost: 1,
  }),
  'active-qps-rate': async () => ({
    ...(await inTurn(
      () => crowd('rate', { active: 1000 }),
      () => crowd('rate', {}),
    )),
    unit: 'M/s',
    atLeast: 0.5,
  }),
  'beside-bulk-latency': async () => ({
    ...(await inTurn(
      () => crowd('latency', { task: 'latency', hasBulk: true }),
      () => crowd('latency', { task: 'latency' }),
    )),
    unit: 'µs',
  }),
  'idle-daemon-memory': async () => ({ ours: (await idleDaemon()).megabytes, peer: 80, unit: 'MB', atMost: 1 }),
  'idle-daemon-cpu': async () => ({ ours: (await idleDaemon()).percent, peer: 1, unit: '%', atMost: 1 }),
  'by-hand-wait-median': () => byHand('waits', 0.5),
  'by-hand-wait-95th': () => byHand('waits', 0.95),
  'by-hand-wait-longest': () => byHand('waits', 1),
  'by-hand-completion-median': () => byHand('completions', 0.5),
  'by-hand-idle-cpu': async () => ({ ours: (await silenceOnce()).percent, peer: 2, unit: '%', atMost: 1 }),
  'cold-start': async () => ({ ...(await inTurn(coldStart, async () => 0.5)), unit: 's', atMost: 1 }),
};

/**
 * Ten minutes in which clients come and go. The daemon's memory rises and falls with its garbage, so the median of the
 * last three minutes is set against that of the second to the fourth.
 */
export const SOAK: Record<string, Measurement> = {
  async 'soak-memory'() {
    using nic = await HeldNic.start();
    const start = performance.now();
    const loadUntil = async (minute: number): Promise<number> => {
      const megabytes: number[] = [];
      while (performance.now() - start < 60_000 * minute) {
        for (const kind of ['bandwidth', 'rate', 'latency'] as const)
          await perftest(kind, kind === 'rate' ? 1e6 : 20_000)(nic);
        megabytes.push(nic.usage.megabytes);
      }
      return median(megabytes);
    };
    const [, early, , late] = [await loadUntil(1), await loadUntil(4), await loadUntil(7), await loadUntil(10)];
    return { ours: late, peer: early, unit: 'MB', atMost: 1.1 };
  },
};

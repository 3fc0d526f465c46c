/** perftest in one emulated guest: under `verbwire run`, and on the kernel's Soft-RoCE. Emulation distorts both. */
import { median } from '../dist/cli/bench/tasks.js';
import { goalFor, type Kind, perftestCommand, readPerftest, UNITS } from './entrants.js';
import { inProject, timed, VERBWIRE } from './programs.js';
import { type Measurement, ROUNDS } from './results.js';

const ITERATIONS = { latency: 2000, bandwidth: 1000, rate: 20_000 };
const SEPARATOR = '=====';

const quoted = (words: readonly (string | number)[]): string =>
  words.map((word) => `'${String(word).replaceAll("'", "'\\''")}'`).join(' ');

function inGuest(kind: Kind, goal?: number): Measurement {
  const program = quoted(perftestCommand(kind, ITERATIONS[kind]));
  const pair = `${program} >/dev/null & until ss -ltn | grep -q :18515; do sleep 0.1; done; ${program} 127.0.0.1; wait; echo ${SEPARATOR}`;
  const [ours, kernel] = [quoted([...VERBWIRE, 'run', '--', 'bash', '-c', pair]), quoted(['bash', '-c', pair])];
  // One long run keeps the daemon, and its compiled code, from round to round. Round 0 does not count.
  const script = `${quoted([...VERBWIRE, 'run', '--', 'sleep', 850])} 2>/dev/null & holder=$!
    for round in $(seq 0 ${ROUNDS}); do ${ours} 2>/dev/null; ${kernel}; done; kill $holder`;
  return async () => {
    const { output } = await timed([inProject('test/tools/rxe-guest'), '-t', 850, script]);
    const figures = output
      .split(SEPARATOR)
      .slice(2, -1)
      .map((part) => readPerftest(kind, part).figure);
    const [mine, theirs] = [0, 1].map((side) => median(figures.filter((_, index) => index % 2 === side)));
    return { ours: mine, peer: theirs, unit: UNITS[kind], ...goalFor(kind, goal) };
  };
}

export const GUEST: Record<string, Measurement> = {
  'emulated-latency': inGuest('latency', 15),
  'emulated-bandwidth': inGuest('bandwidth', 3),
  'emulated-rate': inGuest('rate'),
};

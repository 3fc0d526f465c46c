import { median } from '../dist/cli/bench/tasks.js';
import { api, type Entrant, iperf3, type Kind, perftest, type Sample, UNITS, ucx } from './entrants.js';
import { HeldNic, inProject, timed, timedPair } from './programs.js';
import { type Measurement, ROUNDS } from './results.js';

const SHARED = 'posix,cma';
const TCP_LATENCY = ucx('tcp', 'latency', 50_000);
const TCP_RATE = ucx('tcp', 'rate', 200_000);

const CONTESTS: readonly [path: string, Kind, ours: Entrant, peer: Entrant, goal: number][] = [
  ['shm', 'latency', api('auto', 'latency'), ucx(SHARED, 'latency', 2e6), 4],
  ['shm', 'bandwidth', api('auto', 'bandwidth'), ucx(SHARED, 'bandwidth', 1e5), 1],
  ['shm', 'rate', api('auto', 'rate'), ucx(SHARED, 'rate', 1e7), 0.5],
  ['udp', 'latency', api('udp', 'latency'), TCP_LATENCY, 1.2],
  ['udp', 'bandwidth', api('udp', 'bandwidth'), iperf3, 0.75],
  ['udp', 'rate', api('udp', 'rate'), TCP_RATE, 10],
  ['stock', 'latency', perftest('latency', 50_000), TCP_LATENCY, 1.5],
  ['stock', 'bandwidth', perftest('bandwidth', 50_000), iperf3, 1.25],
  ['stock', 'rate', perftest('rate', 1e6), TCP_RATE, 5],
];

function mediansOf(samples: readonly Sample[]): Sample {
  const names = Object.keys(samples[0]) as (keyof Sample)[];
  return Object.fromEntries(
    names.map((name) => [name, median(samples.map((sample) => sample[name] as number))]),
  ) as unknown as Sample;
}

/** perftest does not look at its data, so a program that does takes the same path first. */
async function checkStockPath(nic: HeldNic): Promise<void> {
  const program = inProject('build/checked-transfer');
  await timed([
    'cc',
    '-O2',
    '-D_GNU_SOURCE',
    '-o',
    program,
    inProject('test/programs/checked-transfer.c'),
    '-libverbs',
    '-pthread',
  ]);
  const server = (port: number): string[] =>
    nic.under(program, '--port', port, '--ops=send,write', '--sizes=8,65536', '--iterations=200');
  await timedPair(server, (port) => [...server(port), '127.0.0.1']);
}

export const SPEED: Record<string, Measurement> = Object.fromEntries(
  CONTESTS.map(([path, kind, ours, peer, goal]) => [
    `${path}-${kind}`,
    async () => {
      using nic = await HeldNic.start();
      if (path === 'stock') await checkStockPath(nic);
      const rounds: [Sample, Sample][] = [];
      for (let round = 0; round < ROUNDS; round++) rounds.push([await ours(nic), await peer(nic)]);
      const [{ figure: ourFigure, ...ourDetail }, { figure: peerFigure, ...peerDetail }] = [0, 1].map((side) =>
        mediansOf(rounds.map((round) => round[side])),
      );
      const limit = kind === 'latency' ? { atMost: goal } : { atLeast: goal };
      return {
        ours: ourFigure,
        peer: peerFigure,
        unit: UNITS[kind],
        ...limit,
        detail: { ours: ourDetail, peer: peerDetail },
      };
    },
  ]),
);

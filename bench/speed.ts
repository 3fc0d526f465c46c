import { median } from '../dist/cli/bench/tasks.js';
import { COLD } from './cold.js';
import {
  api,
  type Entrant,
  goalFor,
  iperf3,
  type Kind,
  perftest,
  type Sample,
  TCP_LATENCY,
  UNITS,
  ucx,
} from './entrants.js';
import { compiled, HeldNic, timedPair } from './programs.js';
import { inTurn, type Measurement, ROUNDS } from './results.js';

const SHARED = 'posix,cma';
const TCP_RATE = ucx('tcp', 'rate', 200_000);

/** The rows with no goal here have theirs against the last release. */
const CONTESTS: readonly [path: string, Kind, ours: Entrant, peer: Entrant, goal?: number][] = [
  ['stock', 'latency', perftest('latency', 50_000), TCP_LATENCY, 1.5],
  ['stock', 'bandwidth', perftest('bandwidth', 50_000), iperf3, 1.5],
  ['stock', 'rate', perftest('rate', 1e6), TCP_RATE, 6],
  ['read', 'bandwidth', perftest('bandwidth', 50_000, 'read'), iperf3, 1.5],
  ['shm', 'latency', api('auto', 'latency'), ucx(SHARED, 'latency', 2e6)],
  ['shm', 'bandwidth', api('auto', 'bandwidth'), ucx(SHARED, 'bandwidth', 1e5)],
  ['shm', 'rate', api('auto', 'rate'), ucx(SHARED, 'rate', 1e7)],
  ['udp', 'latency', api('udp', 'latency'), TCP_LATENCY],
  ['udp', 'bandwidth', api('udp', 'bandwidth'), iperf3],
  ['udp', 'rate', api('udp', 'rate'), TCP_RATE],
];

function mediansOf(samples: readonly Sample[]): Sample {
  const names = Object.keys(samples[0]) as (keyof Sample)[];
  return Object.fromEntries(
    names.map((name) => [name, median(samples.map((sample) => sample[name] as number))]),
  ) as unknown as Sample;
}

/** perftest does not look at its data, so a program that does takes the same path first. */
async function checkStockPath(nic: HeldNic): Promise<void> {
  const program = await compiled('test/programs/checked-transfer.c');
  const server = (port: number): string[] =>
    nic.under(program, '--port', port, '--ops=send,write', '--sizes=8,65536', '--iterations=200');
  await timedPair(server, (port) => [...server(port), '127.0.0.1']);
}

const BESIDE_PEERS: Record<string, Measurement> = Object.fromEntries(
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
      return {
        ours: ourFigure,
        peer: peerFigure,
        unit: UNITS[kind],
        ...goalFor(kind, goal),
        detail: { ours: ourDetail, peer: peerDetail },
      };
    },
  ]),
);

/** With `flags`, perftest should take at most `times` as long as without. */
const besideDefault =
  (flags: readonly string[], kind: Kind, times: number): Measurement =>
  async () => {
    using flagged = await HeldNic.start(flags);
    using plain = await HeldNic.start();
    const on = (nic: HeldNic) => async () => (await perftest(kind, 20_000)(nic)).figure;
    const goal = goalFor(kind, kind === 'latency' ? times : 1 / times);
    return { ...(await inTurn(on(flagged), on(plain))), unit: UNITS[kind], ...goal };
  };

export const SPEED: Record<string, Measurement> = {
  ...COLD,
  ...BESIDE_PEERS,
  'mlx5-latency': besideDefault(['--adapter', 'mlx5'], 'latency', 2),
  'mlx5-bandwidth': besideDefault(['--adapter', 'mlx5'], 'bandwidth', 2),
  'sanitized-latency': besideDefault(['--sanitize'], 'latency', 10),
  'sanitized-bandwidth': besideDefault(['--sanitize'], 'bandwidth', 10),
  'sanitized-rate': besideDefault(['--sanitize'], 'rate', 10),
};

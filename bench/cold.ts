/** As a CI job meets the NIC: the first program on a new daemon, and more spinning ranks than cores. */
import { setTimeout as sleep } from 'node:timers/promises';
import {
  goalFor,
  iperf3,
  type Kind,
  perftestProgram,
  readPerftest,
  type Standalone,
  TCP_LATENCY,
  UNITS,
} from './entrants.js';
import { compiled, timed, timedPair, unusedAddress, VERBWIRE } from './programs.js';
import { inTurn, type Measurement } from './results.js';

const CROWD_SECONDS = 2;
/** For the daemon of the round before to free its clients' objects. */
const PAUSE_MS = 200;

const under = (address: string): string[] => [...VERBWIRE, 'run', '--address', address, '--'];

/** With perftest's default counts. Its latency is the mean. */
function cold(kind: Kind, peer: Standalone, goal: number): Measurement {
  const ours = async (): Promise<number> => {
    const command = [...under(unusedAddress()), ...perftestProgram(kind)];
    const server = (port: number): (string | number)[] => [...command, '-p', port];
    const { output } = await timedPair(server, (port) => [...server(port), '127.0.0.1']);
    await sleep(PAUSE_MS);
    return readPerftest(kind, output).figure;
  };
  return async () => ({
    ...(await inTurn(ours, async () => (await peer()).figure)),
    unit: UNITS[kind],
    ...goalFor(kind, goal),
  });
}

const crowded =
  (ranks: number, atMost: number): Measurement =>
  async () => {
    const program = await compiled('bench/crowd.c');
    const step = async (...command: string[]): Promise<number> => {
      await sleep(PAUSE_MS);
      return Number((await timed([...command, ranks, CROWD_SECONDS])).output);
    };
    const figures = await inTurn(
      () => step(...under(unusedAddress()), program, 'verbs'),
      () => step(program, 'tcp'),
    );
    return { ...figures, unit: 'µs', atMost };
  };

export const COLD: Record<string, Measurement> = {
  'crowded-4': crowded(4, 2),
  'crowded-16': crowded(16, 3),
  'cold-latency': cold('latency', TCP_LATENCY, 3),
  'cold-bandwidth': cold('bandwidth', iperf3, 1),
};

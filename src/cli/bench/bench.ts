import { table } from '../output.js';
import { BenchClient } from './client.js';
import { MEASURES, median, type Task } from './tasks.js';

const ROUNDS = 5;

interface Result {
  readonly task: Task;
  readonly shm: number;
  readonly udp: number;
  readonly tcp: number;
}

async function measure(task: Task, seconds: number, shm: BenchClient, udp: BenchClient): Promise<Result> {
  const { figure } = MEASURES[task];
  const variants = [
    [shm, 'ours'],
    [udp, 'ours'],
    [udp, 'peer'],
  ] as const;
  const figures = variants.map((): number[] => []);
  // Round 0 warms the compiler up. The three take turns, so that all meet the same machine.
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, [client, transport]] of variants.entries()) {
      const sample = await client.measure(transport, task, seconds);
      if (round > 0) figures[index].push(figure(sample));
    }
  }
  const [overShm, overUdp, overTcp] = figures.map(median);
  return { task, shm: overShm, udp: overUdp, tcp: overTcp };
}

const toJson = ({ task, shm, udp, tcp }: Result): object[] =>
  Object.entries({ udp, shm }).map(([link, ours]) => ({
    id: `${link}-${task}`,
    ours,
    peer: tcp,
    unit: MEASURES[task].unit,
  }));

function toRow({ task, shm, udp, tcp }: Result): string[] {
  const { title, unit } = MEASURES[task];
  return [title, unit, ...[shm, udp, tcp, udp / tcp].map((value) => value.toFixed(2))];
}

export async function bench({ seconds, json }: { seconds: number; json?: boolean }): Promise<void> {
  const [shm, udp] = [await BenchClient.begin('auto'), await BenchClient.begin('udp')];
  if (!json) console.log(`RC between two processes, beside TCP. Medians of ${ROUNDS}; the data is checked.\n`);
  const results: Result[] = [];
  for (const task of Object.keys(MEASURES) as Task[]) results.push(await measure(task, seconds, shm, udp));
  await Promise.all([shm.end(), udp.end()]);
  const heading = ['', '', 'shared memory', 'RoCEv2 on UDP', 'node:net', 'UDP / node:net'];
  console.log(json ? JSON.stringify(results.flatMap(toJson)) : table([heading, ...results.map(toRow)], 2));
}

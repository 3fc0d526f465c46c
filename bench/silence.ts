import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { HeldNic, inProject, timed, VERBWIRE } from './programs.js';

const IDLE_SECONDS = 10;

export interface Silence {
  /** Milliseconds until the NIC took each entry, and until its completion was seen. From the shortest. */
  readonly waits: readonly number[];
  readonly completions: readonly number[];
  /** The daemon's share of a core, while the program then does nothing. */
  readonly percent: number;
}

/** Entries of mlx5 that are written by hand, each after a silence. */
export async function afterSilence(): Promise<Silence> {
  const program = inProject('build/silence');
  await timed(['cc', '-O2', '-D_GNU_SOURCE', '-o', program, inProject('bench/silence.c'), '-libverbs', '-lmlx5']);
  using nic = await HeldNic.start();
  const words = [VERBWIRE[1], 'run', '--adapter', 'mlx5', '--address', nic.address, '--', program];
  const child = spawn(VERBWIRE[0], words, { stdio: ['pipe', 'pipe', 'inherit'] });
  const [line] = await once(child.stdout, 'data');
  const before = nic.usage.cpuSeconds;
  await sleep(1000 * IDLE_SECONDS);
  const percent = (100 * (nic.usage.cpuSeconds - before)) / IDLE_SECONDS;
  child.stdin.end();
  const pairs = String(line).trim().split(' ');
  const sorted = (column: number): number[] =>
    pairs.map((pair) => Number(pair.split(',')[column])).sort((a, b) => a - b);
  return { waits: sorted(0), completions: sorted(1), percent };
}

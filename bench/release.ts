/** Beside the first release, which is built from the repository's history. */
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { api, goalFor, type Kind, UNITS } from './entrants.js';
import { compiled, HeldNic, inProject, timed, verbwireIn } from './programs.js';
import { inTurn, type Measurement } from './results.js';

const COMMIT = '114bc3b';
const ROOT = inProject(`build/release-${COMMIT}`);

async function buildRelease(): Promise<void> {
  if (existsSync(join(ROOT, 'dist/index.js'))) return;
  mkdirSync(ROOT, { recursive: true });
  const script = 'git -C "$1" archive "$2" | tar -x -C "$3" && cd "$3" && npm run build';
  await timed(['sh', '-c', script, 'sh', inProject('.'), COMMIT, ROOT]);
}

const ofApi =
  (link: 'auto' | 'udp', kind: Kind, goal: number): Measurement =>
  async () => {
    await buildRelease();
    const at = (root?: string) => async () => (await api(link, kind, root)()).figure;
    return { ...(await inTurn(at(), at(ROOT))), unit: UNITS[kind], ...goalFor(kind, goal) };
  };

/** The mean time of a step of bench/control.c, on a daemon that is kept from round to round. */
const ofControl =
  (step: string, count: number): Measurement =>
  async () => {
    await buildRelease();
    const program = await compiled('bench/control.c');
    using ours = await HeldNic.start();
    using released = await HeldNic.start([], verbwireIn(ROOT));
    const on = (nic: HeldNic) => async () => Number((await timed(nic.under(program, step, count, nic.address))).output);
    return { ...(await inTurn(on(ours), on(released))), unit: 'µs', atMost: 0.5 };
  };

export const RELEASE: Record<string, Measurement> = {
  'shm-latency': ofApi('auto', 'latency', 0.6),
  'shm-bandwidth': ofApi('auto', 'bandwidth', 2),
  'shm-rate': ofApi('auto', 'rate', 1.5),
  'udp-latency': ofApi('udp', 'latency', 0.85),
  'udp-bandwidth': ofApi('udp', 'bandwidth', 1.2),
  'udp-rate': ofApi('udp', 'rate', 1.2),
  'control-open': ofControl('open', 100),
  'control-register': ofControl('register', 1000),
  'control-queue-pair': ofControl('queue-pair', 300),
  'control-connection': ofControl('connection', 50),
};

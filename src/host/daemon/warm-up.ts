/**
 * V8 compiles a function once it has run some thousand times, which would be in the middle of a program's traffic. So
 * when a device is first opened the daemon makes traffic of its own, and the first queue pair waits until that is over.
 */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import type { Gid } from '../../model/gid.js';
import type { CreateOwnQueues } from '../uverbs/family.js';
import { OwnTraffic } from './own-traffic.js';
import type { Scheduler } from './scheduler.js';

const BUSY_TURNS = 24;
const PAUSE_MS = 3;
/** It is over when the compiler's threads have been idle in so many pauses in a row. */
const IDLE_PAUSES = 3;
const LONGEST_MS = 1000;
/** How many bytes of a function's code run between V8's looks at it. */
const BUDGET = { eager: 8000, usual: 400_000 };

const cpuMilliseconds = ({ user, system } = process.cpuUsage()): number => (user + system) / 1000;

export class WarmUp {
  isUnderWay = false;
  private hasBegun = false;

  constructor(private readonly scheduler: Scheduler) {}

  /** Only the first call does anything. */
  async begin(createQueues: CreateOwnQueues, address: Gid): Promise<void> {
    if (this.hasBegun) return;
    this.hasBegun = this.isUnderWay = true;
    const end = performance.now() + LONGEST_MS;
    await nextTurn();
    setFlagsFromString(`--interrupt-budget=${BUDGET.eager}`);
    const all: OwnTraffic[] = [];
    try {
      // V8 discards much of its code when a buffer is first detached, or a field first changes its type.
      new OwnTraffic(createQueues, address, 0).close();
      for (const cores of [0, Number.POSITIVE_INFINITY]) all.push(new OwnTraffic(createQueues, address, cores));
      for (let turn = 0, idle = 0; idle < IDLE_PAUSES && performance.now() < end; turn++) {
        all[turn % all.length].exchange(turn < BUSY_TURNS ? 2 : 1);
        this.scheduler.run(true);
        if (turn < BUSY_TURNS) await nextTurn();
        else idle = (await isCompilerIdle()) ? idle + 1 : 0;
      }
    } catch {
      // It needs a few descriptors and a little memory. Without them the NIC is only slower at first.
    } finally {
      for (const traffic of all) traffic.close();
      setFlagsFromString(`--interrupt-budget=${BUDGET.usual}`);
      this.isUnderWay = false;
    }
  }
}

async function isCompilerIdle(): Promise<boolean> {
  const before = cpuMilliseconds();
  await sleep(PAUSE_MS);
  return cpuMilliseconds() - before < PAUSE_MS / 2;
}

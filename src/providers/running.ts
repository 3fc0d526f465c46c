import type { Nic } from '../nic/nic.js';
import { trySyscall } from '../os/addon.js';
import { SystemClock } from '../os/clock.js';
import { WaitPolicy } from '../os/wait-policy.js';

interface Running {
  readonly nic: Nic;
  /** True if packets arrived. */
  step(): boolean;
}

/** The embedded NICs of this thread. */
export let running: readonly Running[] = [];

function acknowledgeAll(): void {
  for (const { nic } of running) for (const qp of nic.queuePairs.values()) qp.acknowledgeNow();
}

export function addRunning(host: Running): void {
  if (running.length === 0) process.on('exit', acknowledgeAll);
  running = [...running, host];
}

export function removeRunning(host: Running): void {
  running = running.filter((other) => other !== host);
  if (running.length === 0) process.off('exit', acknowledgeAll);
}

const policy = new WaitPolicy(new SystemClock());

/** For a poll that has found nothing, on any provider: a loop of those would otherwise starve these NICs. */
export function stepRunning(): void {
  let hasReceived = false;
  for (let index = 0; index < running.length; index++) if (running[index].step()) hasReceived = true;
  if (policy.yieldsAfterPoll(hasReceived)) trySyscall('sched_yield');
}

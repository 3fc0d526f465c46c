import type { Nic } from '../nic/nic.js';

interface Running {
  readonly nic: Nic;
  step(): void;
}

/** The embedded NICs of this thread. */
export let running: readonly Running[] = [];

export function addRunning(host: Running): void {
  running = [...running, host];
}

export function removeRunning(host: Running): void {
  running = running.filter((other) => other !== host);
}

/** For a poll that has found nothing, on any provider: a loop of those would otherwise starve these NICs. */
export function stepRunning(): void {
  for (let index = 0; index < running.length; index++) running[index].step();
}

// The model check on the routes that a simulation does not have, in real time and with no faults, so that bursts stay whole.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { open } from 'verbwire';
import { Simulator } from 'verbwire/testing';
import { Flow } from './flow.js';
import { connect, createEnd, Dice, drain } from './scenario.js';

const SEEDS = 150;
const AT_ONCE = 50;
const PAUSES = { sleep: () => nextTurn() };

/** Returns whether a mistake has ended the connection. */
async function runSeed(devices, seed) {
  using source = new Simulator({ seed });
  const dice = new Dice(source);
  const mayErr = dice.chance(0.3);
  const ends = devices.map((device) => createEnd(device, 'rc', dice));
  const mtu = connect(ends, dice);
  const flows = [ends, ends.toReversed()].map(([from, to]) => new Flow(from, to, mtu, dice, mayErr));
  await Promise.all(flows.flatMap((flow) => [flow.request(PAUSES), flow.offer(PAUSES)]));
  const failures = flows.flatMap((flow) => flow.check(drain(flow.to.receiveCq), drain(flow.from.cq)) ?? []);
  assert.ok(mayErr || failures.length === 0, 'a connection failed');
  return failures.length > 0;
}

for (const [route, link, counter] of [
  ['within one NIC', undefined, 'sent_pkts'],
  ['on shared memory', 'auto', 'shm_sent_pkts'],
  ['over UDP', 'udp', 'wire_sent_pkts'],
]) {
  test(`${SEEDS} seeds agree with the model of memory ${route}`, async (t) => {
    const first = await open({ link });
    const devices = [first, link ? await open({ link }) : first];
    t.after(() => Promise.all(devices.map((device) => device.closeAll())));
    const named = (seed) =>
      runSeed(devices, seed).catch((cause) => {
        throw new Error(`seed ${seed}: ${cause.message}`, { cause });
      });
    const failed = [];
    for (let seed = 0; seed < SEEDS; seed += AT_ONCE)
      failed.push(...(await Promise.all(Array.from({ length: AT_ONCE }, (_, index) => named(seed + index)))));
    assert.ok(failed.includes(true) && first.counters()[counter] > 10 * SEEDS);
  });
}

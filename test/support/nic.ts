import { start, succeed, underRun, VERBWIRE } from './processes.js';

/** Where commands run, such as another user's account or a network namespace: `wrap` makes a command run there. */
export const HERE = { verbwire: VERBWIRE, wrap: (command) => command };

/** One end of a test: the options of `run`, and beside them `env`, `seconds` and a `place`. */
export function startOn({ env, seconds, place = HERE, ...options }, command, more = {}) {
  const words = underRun(options, ...command).slice(VERBWIRE.length);
  return start(place.wrap([...place.verbwire, ...words]), { env, seconds, ...more });
}

export const succeedOn = (side, ...command) => startOn(side, command).succeeded();

/** What `verbwire stat --json` says of a side's NIC, which must be running. */
export async function statOf({ address = '127.0.0.1', place = HERE }) {
  const { stdout } = await succeed(place.wrap([...place.verbwire, 'stat', '--json', '--address', address]));
  return JSON.parse(stdout);
}

export const countersOf = async (side) => (await statOf(side)).counters;

/** Keeps a side's NIC, and so its counters, until the returned function is called or the test file ends. */
export async function holdNic({ address, place }) {
  const holder = startOn({ address, place, seconds: 900 }, ['sh', '-c', 'echo held; exec cat'], { input: null });
  await holder.printed(/held/);
  holder.detach();
  return () => holder.kill();
}

/** By how much each counter of each side's NIC rises during `action`. */
export async function countDuring(sides, action) {
  const releases = await Promise.all(sides.map(holdNic));
  try {
    const before = await Promise.all(sides.map(countersOf));
    await action();
    const after = await Promise.all(sides.map(countersOf));
    return after.map((counters, index) =>
      Object.fromEntries(Object.entries(counters).map(([name, count]) => [name, count - before[index][name]])),
    );
  } finally {
    for (const release of releases) release();
  }
}

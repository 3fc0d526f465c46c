import { openPair, Simulator } from 'verbwire/testing';

/** A connected pair on two simulated NICs. The first has the options in `nic`. */
export async function simulatedPair(type, { seed, nic, ...options } = {}) {
  const simulator = new Simulator({ seed });
  const devices = [simulator.open(nic), simulator.open()];
  const pair = await openPair(type, { devices, wait: 'event', ...options });
  return { simulator, pair, a: pair.a, b: pair.b, [Symbol.dispose]: () => simulator.close() };
}

/** The clock and the random numbers are handed to the engine, so that a simulation replays. */

export interface Clock {
  /** Milliseconds, as of the last `refresh`. */
  readonly now: number;
  refresh(): void;
}

/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Returns 32 random bits, unsigned. */
export type Random = () => number;

/** A counter run through the finaliser of MurmurHash3. */
export function seededRandom(seed: number): Random {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return (bits ^ (bits >>> 16)) >>> 0;
  };
}

import { seededRandom } from '../../dist/model/environment.js';

/** Values at which sizes, counts and signs go wrong. */
const EDGES = [0, 1, 2, 3, 8, 31, 32, 33, 0x7f, 0x80, 0xff, 0x100, 0x1000, 0x7fff, 0x8000, 0xffff, 0x10000];
EDGES.push(0x7fffff, 0x800000, 0xffffff, 2 ** 30, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 8, 2 ** 32 - 1);

/** Seeded choices, and small changes to valid input. */
export class Dice {
  constructor(seed) {
    this.seed = seed;
    this.word = seededRandom(seed);
  }

  below(limit) {
    return this.word() % limit;
  }

  chance(probability) {
    return this.word() < probability * 2 ** 32;
  }

  pick(choices) {
    return choices[this.below(choices.length)];
  }

  /** A whole number whose mean is `mean`. */
  about(mean) {
    return Math.floor(mean) + Number(this.chance(mean % 1));
  }

  bytes(length) {
    return Buffer.alloc(length).map(() => this.word());
  }

  /** Changes a few fields in place, and always at least one bit. `known` are numbers that mean something, such as keys. */
  mutate(bytes, { bigEndian = false, known = [] } = {}) {
    for (let changes = this.pick([1, 1, 1, 2, 2, 5]); changes > 0 && bytes.length > 0; changes--) {
      const size = Math.min(this.pick([1, 2, 4, 4]), bytes.length);
      const at = size * this.below(Math.floor(bytes.length / size));
      const old = bigEndian ? bytes.readUIntBE(at, size) : bytes.readUIntLE(at, size);
      const mask = 2 ** (8 * size) - 1;
      const wanted = (this.#near(old, size, known) & mask) >>> 0;
      const value = wanted === old ? (old ^ 1) >>> 0 : wanted;
      if (bigEndian) bytes.writeUIntBE(value, at, size);
      else bytes.writeUIntLE(value, at, size);
    }
    return bytes;
  }

  #near(old, size, known) {
    const way = this.below(6);
    if (way === 0) return old ^ (1 << this.below(8 * size));
    if (way === 1) return old + this.below(17) - 8;
    if (way === 2) return this.pick([old << 1, old >>> 1]);
    if (way === 3) return this.word();
    return this.pick(way === 4 && known.length > 0 ? known : EDGES);
  }
}

/** Counts what was tried and what it reached, by name. */
export class Tally {
  counts = {};

  add(name, count = 1) {
    this.counts[name] = (this.counts[name] ?? 0) + count;
  }

  of(name) {
    return this.counts[name] ?? 0;
  }
}

/** Runs one episode, and has its failure say how to repeat it. */
export async function withSeed(target, seed, episode) {
  try {
    return await episode(new Dice(seed));
  } catch (error) {
    const repeat = `npm run fuzz -- --only ${target} --seed ${seed} --count 1`;
    throw new Error(`${error.message}\nThis repeats it: ${repeat}`, { cause: error });
  }
}

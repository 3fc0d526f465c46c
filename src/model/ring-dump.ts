/** How a family describes a ring to `verbwire dump`. Describing changes nothing, and may allocate. */

export interface EntryDump {
  /** Its slot in the ring. */
  readonly index: number;
  /** Under the names of the family's own headers. One of 64 bits is a hexadecimal string. */
  readonly fields: Record<string, number | string>;
  readonly hex: string;
}

export interface TagsDump {
  /** Oldest first. One that is not active waits for the program to see the unexpected messages. */
  readonly waiting: readonly { tag: string; mask: string; length: number; active: boolean }[];
  /** How many unexpected messages were delivered, and how many the program says it has seen. */
  readonly unexpected: number;
  readonly seen: number;
}

export interface RingDump {
  readonly family: string;
  readonly entries: number;
  readonly entryBytes: number;
  /** Both count as the family's doorbells do. */
  readonly producer: number;
  readonly consumer: number;
  /** What the consumer would read next, or null if nothing waits. */
  readonly next: EntryDump | null;
  /** Of a shared receive queue that matches tags. */
  readonly tags?: TagsDump;
}

/** A word of 1, 2, 4 or 8 bytes, or only `bits` of its bits from `shift` up. */
type FieldPlace = readonly [at: number, bytes: 1 | 2 | 4 | 8, shift?: number, bits?: number];
/** By the names of the fields. */
export type Places = Record<string, FieldPlace>;

export function dumpEntry(index: number, entry: Uint8Array, order: 'little' | 'big', places: Places): EntryDump {
  const read = ([at, bytes, shift = 0, bits = 8 * bytes]: FieldPlace): number | string => {
    const word = Buffer.from(entry.subarray(at, at + bytes));
    if (order === 'little') word.reverse();
    const value = BigInt.asUintN(bits, BigInt(`0x${word.toString('hex')}`) >> BigInt(shift));
    return bits > 32 ? `0x${value.toString(16)}` : Number(value);
  };
  const fields = Object.fromEntries(Object.entries(places).map(([name, place]) => [name, read(place)]));
  return { index, fields, hex: Buffer.from(entry).toString('hex') };
}

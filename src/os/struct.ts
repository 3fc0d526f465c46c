/** C structures of the control path, stated by their fields. Offsets follow from the rules of 64-bit Linux. */

export interface Field<T, Given = T> {
  readonly size: number;
  readonly alignment: number;
  read(buffer: Buffer, at: number): T;
  write(buffer: Buffer, at: number, value: Given): void;
}

// Buffer's own methods check their arguments, which takes longer than all else until V8 has compiled them.
const unsigned = (size: number): Field<number> => ({
  size,
  alignment: size,
  read(buffer, at) {
    let value = 0;
    for (let index = at + size - 1; index >= at; index--) value = (value << 8) | buffer[index];
    return value >>> 0;
  },
  write(buffer, at, value) {
    if (size < 4 && value >>> (8 * size) !== 0) throw new RangeError(`${value} does not fit into ${size} bytes`);
    for (let index = 0; index < size; index++) buffer[at + index] = value >>> (8 * index);
  },
});

export const u8 = unsigned(1);
export const u16 = unsigned(2);
export const u32 = unsigned(4);
export const i32: Field<number> = { ...u32, read: (buffer, at) => u32.read(buffer, at) | 0 };

const doubleWord = new BigUint64Array(1);
const halves = new Uint32Array(doubleWord.buffer);

export const u64: Field<bigint, bigint | number> = {
  size: 8,
  alignment: 8,
  read(buffer, at) {
    halves[0] = u32.read(buffer, at);
    halves[1] = u32.read(buffer, at + 4);
    return doubleWord[0];
  },
  write(buffer, at, value) {
    doubleWord[0] = BigInt(value);
    u32.write(buffer, at, halves[0]);
    u32.write(buffer, at + 4, halves[1]);
  },
};

/** An address in a process. One too large to be exact is too large to be mapped. */
export const pointer: Field<number> = {
  ...u64,
  read: (buffer, at) => Math.min(u32.read(buffer, at) + 2 ** 32 * u32.read(buffer, at + 4), 2 ** 53),
};

export const bytes = (size: number, alignment = 1): Field<Buffer, Uint8Array> => ({
  size,
  alignment,
  read: (buffer, at) => buffer.subarray(at, at + size),
  write: (buffer, at, value) => buffer.set(value.subarray(0, size), at),
});

type Fields = Record<string, Field<unknown, never>>;
export type Values<F extends Fields> = { [Name in keyof F]: ReturnType<F[Name]['read']> };
export type Givens<F extends Fields> = { [Name in keyof F]?: Parameters<F[Name]['write']>[2] };

export type ValuesOf<S> = S extends Struct<infer F> ? Values<F> : never;
export type GivensOf<S> = S extends Struct<infer F> ? Givens<F> : never;

export const alignUp = (value: number, alignment: number): number => Math.ceil(value / alignment) * alignment;

export class Struct<F extends Fields = Fields> implements Field<Values<F>, Givens<F>> {
  readonly size: number;
  readonly alignment: number = 1;
  readonly offsets = {} as Record<keyof F, number>;
  private readonly members: { key: string; field: Field<unknown, never>; offset: number }[] = [];
  /** A copy of this has its shape at once. An object that gains many keys one by one becomes a hash table. */
  private readonly blank: Record<string, unknown>;

  /** `name` is the C structure's, by which a test compares the two. A field whose name starts with `_` is padding. */
  constructor(
    readonly name: string,
    readonly fields: F,
  ) {
    let end = 0;
    for (const [key, field] of Object.entries(fields)) {
      this.offsets[key as keyof F] = alignUp(end, field.alignment);
      end = this.offsets[key] + field.size;
      this.alignment = Math.max(this.alignment, field.alignment);
      this.members.push({ key, field, offset: this.offsets[key] });
    }
    this.size = alignUp(end, this.alignment);
    this.blank = Object.fromEntries(this.members.map(({ key }) => [key, undefined]));
  }

  read(buffer: Buffer, at = 0): Values<F> {
    this.checkRoom(buffer, at);
    const { members } = this;
    const values = { ...this.blank };
    for (let index = 0; index < members.length; index++) {
      const { key, field, offset } = members[index];
      values[key] = field.read(buffer, at + offset);
    }
    return values as Values<F>;
  }

  write(buffer: Buffer, at: number, values: Givens<F>): void {
    this.checkRoom(buffer, at);
    const { members } = this;
    for (let index = 0; index < members.length; index++) {
      const { key, field, offset } = members[index];
      if (values[key] !== undefined) field.write(buffer, at + offset, values[key] as never);
    }
  }

  /** Fields that are not given are zero. */
  encode(values: Givens<F>): Buffer {
    const buffer = Buffer.allocUnsafe(this.size).fill(0);
    this.write(buffer, 0, values);
    return buffer;
  }

  private checkRoom(buffer: Buffer, at: number): void {
    if (at < 0 || at + this.size > buffer.length) throw new RangeError(`the buffer is too short for ${this.name}`);
  }
}

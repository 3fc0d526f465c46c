/** C structures of the control path, stated by their fields. Offsets follow from the rules of 64-bit Linux. */

export interface Field<T, Given = T> {
  readonly size: number;
  readonly alignment: number;
  read(buffer: Buffer, at: number): T;
  write(buffer: Buffer, at: number, value: Given): void;
}

const unsigned = (size: number): Field<number> => ({
  size,
  alignment: size,
  read: (buffer, at) => buffer.readUIntLE(at, size),
  write: (buffer, at, value) => buffer.writeUIntLE(value >>> 0, at, size),
});

export const u8 = unsigned(1);
export const u16 = unsigned(2);
export const u32 = unsigned(4);
export const i32: Field<number> = { ...u32, read: (buffer, at) => buffer.readInt32LE(at) };

export const u64: Field<bigint, bigint | number> = {
  size: 8,
  alignment: 8,
  read: (buffer, at) => buffer.readBigUInt64LE(at),
  write: (buffer, at, value) => buffer.writeBigUInt64LE(BigInt(value), at),
};

/** An address in a process. One too large to be exact is too large to be mapped. */
export const pointer: Field<number> = { ...u64, read: (buffer, at) => Math.min(Number(u64.read(buffer, at)), 2 ** 53) };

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

  /** `name` is the C structure's, by which a test compares the two. A field whose name starts with `_` is padding. */
  constructor(
    readonly name: string,
    private readonly fields: F,
  ) {
    let end = 0;
    for (const [key, field] of Object.entries(fields)) {
      this.offsets[key as keyof F] = alignUp(end, field.alignment);
      end = this.offsets[key] + field.size;
      this.alignment = Math.max(this.alignment, field.alignment);
    }
    this.size = alignUp(end, this.alignment);
  }

  read(buffer: Buffer, at = 0): Values<F> {
    const values: Record<string, unknown> = {};
    for (const key in this.fields) values[key] = this.fields[key].read(buffer, at + this.offsets[key]);
    return values as Values<F>;
  }

  write(buffer: Buffer, at: number, values: Givens<F>): void {
    for (const key in this.fields) {
      if (values[key] !== undefined) this.fields[key].write(buffer, at + this.offsets[key], values[key] as never);
    }
  }

  /** Fields that are not given are zero. */
  encode(values: Givens<F>): Buffer {
    const buffer = Buffer.alloc(this.size);
    this.write(buffer, 0, values);
    return buffer;
  }
}

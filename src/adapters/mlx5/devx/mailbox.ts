/** A firmware command and its answer are big-endian strings of bits. */
import { hex } from '../../../model/text.js';

/** In bits. A field of up to 32 lies within one word, and a longer one is whole bytes. */
export type Field = readonly [offset: number, width: number];
export type Layout = Readonly<Record<string, Field>>;
export type Values<L extends Layout> = { [Name in keyof L]?: number | bigint | boolean | Uint8Array };

/** The fields of a structure that lies `offset` bits into another. */
export const at = <L extends Layout>(offset: number, layout: L): { [Name in keyof L]: Field } =>
  Object.fromEntries(Object.entries(layout).map(([name, [start, width]]) => [name, [offset + start, width]])) as never;

export const sizeOf = (layout: Layout): number =>
  4 * Math.ceil(Math.max(0, ...Object.values(layout).map(([offset, width]) => offset + width)) / 32);

export const enum FirmwareStatus {
  InternalError = 0x01,
  BadOperation = 0x02,
  BadParameter = 0x03,
  BadResource = 0x05,
  ResourceBusy = 0x06,
  LimitExceeded = 0x08,
  BadResourceState = 0x09,
  BadQpState = 0x10,
  BadInputLength = 0x50,
}

export const NO_FIELD = 0xffff;

/** `offset` is that of the field at fault. */
export class FirmwareRefusal extends Error {
  constructor(
    readonly status: FirmwareStatus,
    message: string,
    readonly offset = NO_FIELD,
  ) {
    super(message);
  }
}

/** Fields that are not given are zero. */
export function encode<L extends Layout>(layout: L, values: Values<L>): Buffer {
  const data = Buffer.alloc(sizeOf(layout));
  for (const [name, value] of Object.entries(values)) {
    if (value === undefined) continue;
    const [offset, width] = layout[name];
    const word = (offset >> 5) * 4;
    if (value instanceof Uint8Array) data.set(value, offset / 8);
    else if (width === 64) data.writeBigUInt64BE(BigInt(value), word);
    else {
      const bits = ((Number(value) >>> 0) % 2 ** width) << (32 - width - (offset & 31));
      data.writeInt32BE(data.readInt32BE(word) | bits, word);
    }
  }
  return data;
}

/** Reads a command by the names of its fields, so that each refusal can name one. */
export class Mailbox<Name extends string = string> {
  constructor(
    private readonly layout: Readonly<Record<Name, Field>>,
    readonly data: Buffer,
  ) {
    const needed = sizeOf(layout);
    if (data.length >= needed) return;
    throw new FirmwareRefusal(FirmwareStatus.BadInputLength, `it has ${data.length} bytes, and needs ${needed}`);
  }

  /** The same bytes, with fields that only some forms of the command have. */
  as<Other extends string>(layout: Readonly<Record<Other, Field>>): Mailbox<Other> {
    return new Mailbox(layout, this.data);
  }

  /** One of 64 bits may be rounded, if it is too large to be an offset or a length. */
  get(name: Name): number {
    const [offset, width] = this.layout[name];
    if (width === 64) return Number(this.big(name));
    return (this.data.readInt32BE((offset >> 5) * 4) << (offset & 31)) >>> (32 - width);
  }

  big(name: Name): bigint {
    return this.data.readBigUInt64BE(this.layout[name][0] / 8);
  }

  bytes(name: Name): Buffer {
    const [offset, width] = this.layout[name];
    return this.data.subarray(offset / 8, (offset + width) / 8);
  }

  within(name: Name, least: number, most: number): number {
    const value = this.get(name);
    if (value >= least && value <= most) return value;
    throw this.refusal(name, `it must be ${least === most ? least : `from ${least} to ${most}`}`);
  }

  /** The object that a field names by its number. */
  find<T>(name: Name, kind: string, lookUp: (number: number) => T | undefined): T {
    const found = lookUp(this.get(name));
    if (found !== undefined) return found;
    throw this.refusal(name, `the context has no such ${kind}`, FirmwareStatus.BadResource);
  }

  /** Each of these fields asks for something that the device does not do. */
  refuseAny(features: Partial<Record<Name, string>>): void {
    for (const name of Object.keys(features) as Name[]) {
      if (this.get(name) !== 0) throw this.unsupported(name, features[name] as string);
    }
  }

  unsupported(name: Name, what: string): FirmwareRefusal {
    return this.refusal(name, `the device has no ${what}`, FirmwareStatus.BadOperation);
  }

  refusal(name: Name, why: string, status = FirmwareStatus.BadParameter): FirmwareRefusal {
    const [offset, width] = this.layout[name];
    const value = width > 64 ? this.bytes(name).toString('hex') : hex(width === 64 ? this.big(name) : this.get(name));
    return new FirmwareRefusal(status, `${name} is ${value}; ${why}`, offset);
  }
}

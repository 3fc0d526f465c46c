import { invalid } from '../../model/errors.js';
import { alignUp } from '../../os/struct.js';
import { ATTRIBUTE, type Attr, TYPE_BITS } from './abi.js';

export const ALIGNMENT = 4;

function blank(type: number, length: number): Buffer {
  const nla_len = ATTRIBUTE.size + length;
  const attribute = Buffer.allocUnsafe(alignUp(nla_len, ALIGNMENT)).fill(0);
  ATTRIBUTE.write(attribute, 0, { nla_len, nla_type: type });
  return attribute;
}

/** The value is filled up with zeros to `length`. */
export function binary(type: number, value: Uint8Array, length = value.length): Buffer {
  const attribute = blank(type, length);
  attribute.set(value, ATTRIBUTE.size);
  return attribute;
}

export const byte = (type: Attr, value: number): Buffer => binary(type, Uint8Array.of(value));
export const text = (type: Attr, value: string): Buffer => binary(type, Buffer.from(`${value}\0`));
export const nest = (type: number, parts: readonly Buffer[]): Buffer => binary(type, Buffer.concat(parts));

export function word(type: Attr, value: number): Buffer {
  const attribute = blank(type, 4);
  attribute.writeUInt32LE(value >>> 0, ATTRIBUTE.size);
  return attribute;
}

export function long(type: Attr, value: number | bigint): Buffer {
  const attribute = blank(type, 8);
  attribute.writeBigUInt64LE(BigInt(value), ATTRIBUTE.size);
  return attribute;
}

/** Those of a request. As in Linux, the last of a type counts, and they end at one whose length is wrong. */
export class Attributes {
  private readonly values = new Map<number, Buffer>();

  constructor(data: Buffer) {
    for (let at = 0; at + ATTRIBUTE.size <= data.length; ) {
      const { nla_len, nla_type } = ATTRIBUTE.read(data, at);
      if (nla_len < ATTRIBUTE.size || at + nla_len > data.length) break;
      this.values.set(nla_type & TYPE_BITS, data.subarray(at + ATTRIBUTE.size, at + nla_len));
      at += alignUp(nla_len, ALIGNMENT);
    }
  }

  has(type: Attr): boolean {
    return this.values.has(type);
  }

  word(type: Attr): number {
    const value = this.required(type);
    if (value.length < 4) throw invalid(`attribute ${type} of the netlink request needs 4 bytes`);
    return value.readUInt32LE();
  }

  text(type: Attr): string {
    const value = this.required(type);
    if (!value.includes(0)) throw invalid(`attribute ${type} of the netlink request does not end with a zero`);
    return value.toString('utf8', 0, value.indexOf(0));
  }

  private required(type: Attr): Buffer {
    const value = this.values.get(type);
    if (!value) throw invalid(`the netlink request lacks attribute ${type}`);
    return value;
  }
}

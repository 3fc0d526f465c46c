/** The attributes that follow the fixed part of a message, in every family of netlink. */

import { alignUp, Struct, u16 } from './struct.js';

export const ATTRIBUTE = new Struct('nlattr', { nla_len: u16, nla_type: u16 });
export const ALIGNMENT = 4;
/** The two bits above these are flags. */
const TYPE_BITS = 0x3fff;

/** The value is filled up with zeros to `length`. */
export function encodeAttribute(type: number, value: Uint8Array, length = value.length): Buffer {
  const nla_len = ATTRIBUTE.size + length;
  const attribute = Buffer.allocUnsafe(alignUp(nla_len, ALIGNMENT)).fill(0);
  ATTRIBUTE.write(attribute, 0, { nla_len, nla_type: type });
  attribute.set(value, ATTRIBUTE.size);
  return attribute;
}

/** By type. As in Linux, the last of a type counts, and they end at one whose length is wrong. */
export function attributesOf(data: Buffer, start = 0): Map<number, Buffer> {
  const values = new Map<number, Buffer>();
  for (let at = start; at + ATTRIBUTE.size <= data.length; ) {
    const { nla_len, nla_type } = ATTRIBUTE.read(data, at);
    if (nla_len < ATTRIBUTE.size || at + nla_len > data.length) break;
    values.set(nla_type & TYPE_BITS, data.subarray(at + ATTRIBUTE.size, at + nla_len));
    at += alignUp(nla_len, ALIGNMENT);
  }
  return values;
}
